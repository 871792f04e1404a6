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
from nodetender.ledger.running import controller_is_running, controller_trouble
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.decisions import Kind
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
        troubles.append(f"cannot read the scheduler: {error}. `nodetender doctor` checks the set-up")
    try:
        ledger = _readable(settings)
    except LedgerError as error:
        troubles.append(str(error))
        ledger = in_memory()
    if (trouble := controller_trouble(settings)) and trouble not in troubles:
        troubles.append(trouble)
    with ledger:
        now = time.time()
        standing = queries.standing(ledger, now)
        if scheduler is None:
            concerns = [concern for concern in standing.concerns if _outlasts_the_scheduler(concern, running)]
        else:
            concerns = list(standing.concerns) if running else _concerns(settings, scheduler, ledger, now)
        standing = replace(standing, concerns=tuple(concerns))
        yield Present(now, settings, scheduler, standing, running, tuple(troubles)), ledger


def _readable(settings: Settings) -> Ledger:
    """A damaged file may open, and fail only when its rows are read."""
    ledger = open_for_reading(settings)
    try:
        queries.standing(ledger, time.time())
        queries.latest_event(ledger)
    except LedgerError:
        ledger.close()
        raise
    return ledger


def _outlasts_the_scheduler(concern: Concern, running: bool | None) -> bool:
    if concern.name == UNREADABLE and concern.kind == Kind.CLUSTER:
        return False  # that has just been seen at first hand
    return bool(running) or concern.needs_person


def _concerns(settings: Settings, scheduler: SchedulerView, ledger: Ledger, now: float) -> list[Concern]:
    """With no controller the ledger's concerns are stale, so the rules are asked, on a copy in memory."""
    with in_memory() as scratch:
        scratch.write(ledger.open_records())
        offerings = dict.fromkeys(settings.pools, (Offering(),))
        snapshot = Snapshot(now, scratch.view(), scheduler, offerings=offerings)
        decided = decide(snapshot, [], settings, Journal(scratch), scratch.view)
        scratch.write(announce(decided.snapshot, decided.verdict))
        # Nobody knows since when those have held that are found only now.
        concerns = [
            c if c.since < now else replace(c, since=0) for c in queries.standing(scratch, now).concerns
        ]
    for action in decided.verdict.allowed:
        why = f"{action.why} [not done: no controller runs]"
        concerns.append(Concern(action.name, action.target.kind, action.target.name, why, 0, False))
    return concerns
