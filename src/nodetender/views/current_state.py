"""How a command learns the current state. It asks no provider, so a slow cloud cannot keep it waiting."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nodetender.controller.deciding import UNREADABLE, announce, decide, not_done
from nodetender.controller.event_log import EventLog, log
from nodetender.ledger import queries
from nodetender.ledger.opening import absence, in_memory, open_for_reading
from nodetender.ledger.running import controller_is_running, controller_trouble
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.decisions import TargetKind
from nodetender.model.instances import Offering
from nodetender.model.ports import SchedulerError
from nodetender.model.records import Alert
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.tables import Settings
from nodetender.views.present import CurrentState

log.addHandler(logging.NullHandler())  # a pass in memory is not news


@contextmanager
def read_current_state(settings: Settings) -> Iterator[tuple[CurrentState, Ledger]]:
    """Whichever of the ledger and the scheduler cannot be read, the other still is."""
    troubles, scheduler = [], None
    running = controller_is_running(settings)
    try:
        scheduler = make_scheduler(settings).read()
    except SchedulerError as error:
        troubles.append(f"cannot read the scheduler: {error}. `nodetender doctor` checks the set-up")
    try:
        ledger, unseen = _readable(settings), absence(settings)
    except LedgerError as error:
        troubles.append(str(error))
        ledger, unseen = in_memory(), str(error)
    if (trouble := controller_trouble(settings)) and trouble not in troubles:
        troubles.append(trouble)
    with ledger:
        now = time.time()
        standing = queries.standing(ledger, now)
        if scheduler is None:
            alerts = [alert for alert in standing.alerts if _outlasts_the_scheduler(alert, running)]
        else:
            alerts = list(standing.alerts) if running else _alerts(settings, scheduler, ledger, now)
        standing = replace(standing, alerts=tuple(alerts))
        yield CurrentState(now, settings, scheduler, standing, running, tuple(troubles), unseen), ledger


def _readable(settings: Settings) -> Ledger:
    """Open the ledger and try it: a damaged file may open, and fail only when its rows are read."""
    ledger = open_for_reading(settings)
    try:
        queries.standing(ledger, time.time())
        queries.latest_event(ledger)
    except LedgerError:
        ledger.close()
        raise
    return ledger


def _outlasts_the_scheduler(alert: Alert, running: bool | None) -> bool:
    if alert.name == UNREADABLE and alert.kind == TargetKind.CLUSTER:
        return False  # that has just been seen at first hand
    return bool(running) or alert.needs_person


def _alerts(settings: Settings, scheduler: SchedulerView, ledger: Ledger, now: float) -> list[Alert]:
    """The alerts that hold now. With no controller the ledger's are stale, so the rules run on a copy."""
    with in_memory() as scratch:
        scratch.write(ledger.open_records())
        offerings = dict.fromkeys(settings.pools, (Offering(),))
        snapshot = Snapshot(now, scratch.view(), scheduler, offerings=offerings)
        decided = decide(snapshot, [], settings, EventLog(scratch), scratch.view)
        scratch.write(announce(decided.snapshot, decided.verdict))
        # Nobody knows since when those have held that are found only now.
        alerts = [c if c.since < now else replace(c, since=0) for c in queries.standing(scratch, now).alerts]
    for action in decided.verdict.allowed:
        why = not_done(action.type, action.why, "no controller runs")
        alerts.append(Alert(action.name, action.target.kind, action.target.name, why, 0, False))
    return alerts
