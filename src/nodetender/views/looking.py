"""How a command learns the present. It asks no provider, so a slow cloud cannot keep it waiting."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nodetender.controller.concerns import UNREADABLE, announce
from nodetender.controller.deciding import decide
from nodetender.controller.journal import Journal, log
from nodetender.ledger import queries
from nodetender.ledger.opening import in_memory, open_for_reading
from nodetender.ledger.running import controller_is_running
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.instances import Offering
from nodetender.model.ports import SchedulerError
from nodetender.model.records import Concern
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.root import Settings
from nodetender.views.present import Present

log.addHandler(logging.NullHandler())  # a pass in memory is not news


@contextmanager
def looking(settings: Settings) -> Iterator[tuple[Present, Ledger]]:
    """Whichever of the ledger and the scheduler cannot be read, the other still is."""
    troubles, scheduler = [], None
    running = controller_is_running(settings)
    try:
        scheduler = make_scheduler(settings).read()
    except SchedulerError as error:
        troubles.append(f"cannot read the scheduler: {error}")
    try:
        ledger = open_for_reading(settings)
    except LedgerError as error:
        troubles.append(str(error))
        ledger = in_memory()
    with ledger:
        now = time.time()
        standing = queries.standing(ledger, now)
        if scheduler and not running:
            standing = replace(standing, concerns=_concerns(settings, scheduler, ledger, now))
        # Whether the scheduler answers has just been seen at first hand.
        said = (UNREADABLE, "cluster") if scheduler is None else None
        standing = replace(standing, concerns=tuple(c for c in standing.concerns if (c.name, c.kind) != said))
        yield Present(now, settings, scheduler, standing, running, tuple(troubles)), ledger


def _concerns(
    settings: Settings, scheduler: SchedulerView, ledger: Ledger, now: float
) -> tuple[Concern, ...]:
    """With no controller the ledger's concerns are stale, so the rules are asked, on a copy in memory."""
    with in_memory() as scratch:
        scratch.write(ledger.open_records())
        offerings = dict.fromkeys(settings.pools, (Offering(),))
        snapshot = Snapshot(now, scratch.view(), scheduler, offerings=offerings)
        decided = decide(snapshot, [], settings, Journal(scratch), scratch.view)
        rehearsed = [action for action in decided.verdict.allowed if action.call]
        scratch.write(announce(decided.snapshot, decided.verdict))
        waiting = (
            Concern(
                a.name, a.target.kind, a.target.name, f"{a.why} [not done: no controller runs]", now, False
            )
            for a in rehearsed
        )
        return (*queries.standing(scratch, now).concerns, *waiting)
