"""Opening an incident for each node that leaves service, and closing it at the node's return.

This goes by what is seen, not by what we did, so it is the same whoever acts and whatever [repairs] says.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from nodetender.model.decisions import Note, Report, Target, note
from nodetender.model.incidents import ANNOUNCED, PLANNED, Ending
from nodetender.model.incidents import IncidentCause as Why
from nodetender.model.instances import Offering
from nodetender.model.jobs import Phase
from nodetender.model.nodes import DrainedBy, Node, Power, Purpose
from nodetender.model.records import FleetSize, Forget, Incident, SeenRun, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import NODE_REPAIR, NodeRepairStep
from nodetender.rules.absences import (
    Absence,
    absence_of,
    absence_shown_by,
    drain_of,
    is_in_service,
    loss_of,
)
from nodetender.rules.isolation import each
from nodetender.rules.lost_runs import had_work_lately, was_taken_off
from nodetender.settings.tables import Settings

# The least telling first. One that tells more takes the place of another, within one incident.
_LOSSES = (Why.UNKNOWN, Why.NOT_RESPONDING, Why.REBOOTED, Why.POWER_LOST, Why.INSTANCE_ENDED, Why.RECLAIMED)
_FLEET_SECONDS = 60  # another provisioner's nodes come and go all the time


def track_incidents(snapshot: Snapshot, settings: Settings) -> Iterator[Note | Report]:
    scheduler, ledger = snapshot.scheduler, snapshot.ledger
    if scheduler is None:
        return
    under_way = ledger.incidents_under_way
    unexplained = _unexplained_ends(snapshot)
    names = {name for name, node in scheduler.nodes.items() if _may_be_out(node)}
    names |= {name for name, record in ledger.backing.items() if not record.alive or record.terminate_at}
    tracker = _Tracker(snapshot, settings, scheduler)

    def track(name: str) -> Iterator[Note]:
        node, incident = scheduler.nodes.get(name), under_way.get(name)
        if node is None and incident:
            yield note(tracker.closed(incident, snapshot.now, Ending.REMOVED))
        elif node and node.understood:
            writes = (
                tracker.follow(node, incident) if incident else tracker.begin(node, unexplained.get(name))
            )
            yield note(*writes)

    yield from each(sorted({*names, *under_way, *unexplained}), track, Target.of_node)


def _may_be_out(node: Node) -> bool:
    """A quick test, which few nodes pass."""
    return bool(node.drain or node.erased_drain or node.in_maintenance or node.leaving or not node.reachable)


def _unexplained_ends(snapshot: Snapshot) -> Mapping[str, SeenRun]:
    """By node, the runs that have just been taken off nodes of which none has an incident."""
    incidents, found = snapshot.ledger.incidents_on, {}
    for run in snapshot.ledger.seen_runs.values():
        if (
            run.noticed_at is None
            or run.noticed_at < snapshot.read_before_at
            or not was_taken_off(snapshot, run)
        ):
            continue
        known = (incident for name in run.nodes for incident in incidents.get(name, ()))
        if not any((incident.returned_at or snapshot.now) > run.started_at for incident in known):
            found.update(dict.fromkeys(run.nodes, run))
    return found


class _Tracker:
    def __init__(self, snapshot: Snapshot, settings: Settings, scheduler: SchedulerView) -> None:
        self._snapshot, self._settings, self._scheduler = snapshot, settings, scheduler
        self._ids = count(snapshot.ledger.last_incident + 1)

    def begin(self, node: Node, ended: SeenRun | None) -> Iterator[Write]:
        snapshot, earlier = self._snapshot, self._snapshot.ledger.incidents_on.get(node.name)
        absence = absence_of(snapshot, node) or (ended and absence_shown_by(snapshot, node, ended))
        if absence:
            incident = self._opened(node, absence, (earlier[-1].returned_at or 0) if earlier else 0)
            yield self._returned(node, incident) or incident

    def follow(self, node: Node, incident: Incident) -> Iterator[Write]:
        loss = loss_of(self._snapshot, node)
        if self._was_no_end(node, incident):
            yield Forget(incident)
        elif returned := self._returned(node, incident):
            yield returned
        elif further := self._further_failure(node, incident, loss):
            at = max(further.failed_at, incident.failed_at)
            yield self.closed(incident, at, Ending.OVERTAKEN)
            yield self._opened(node, further, at)
        else:
            updated = _learnt(incident, loss) if loss else incident
            if updated.idle_at is None and (updated.lost_at or not self._is_at_work(node)):
                idle_at = updated.lost_at or self._moment(node.last_busy_at, incident.failed_at)
                updated = replace(updated, idle_at=max(idle_at, incident.failed_at))
            if updated != incident:
                yield updated

    def closed(self, incident: Incident, at: float, ending: Ending) -> Incident:
        at = max(at, incident.failed_at)
        idle_at = at if incident.idle_at is None else min(incident.idle_at, at)
        return replace(incident, idle_at=idle_at, returned_at=at, closed_at=self._snapshot.now, ending=ending)

    def _opened(self, node: Node, absence: Absence, not_before: float) -> Incident:
        record, failed_at = self._snapshot.ledger.backing.get(node.name), max(absence.failed_at, not_before)
        idle_at: float | None = absence.lost_at
        if idle_at is None and not self._is_at_work(node):
            idle_at = min(max(absence.out_at, node.last_busy_at or 0), self._snapshot.now)
        return Incident(
            id=next(self._ids),
            node=node.name,
            cause=absence.cause,
            detail=absence.detail,
            failed_at=failed_at,
            noticed_at=max(absence.noticed_at, failed_at),
            pool=record.pool if record else self._settings.pool_of.get(node.name),
            instance=record.id if record else None,
            offering=record.offering if record else Offering(),
            gpus=node.gpus,
            idle_at=idle_at and max(idle_at, failed_at),
            lost_at=absence.lost_at and max(absence.lost_at, failed_at),
            failure_estimated=absence.estimated,
        )

    def _returned(self, node: Node, incident: Incident) -> Incident | None:
        snapshot, record = self._snapshot, self._snapshot.ledger.backing.get(node.name)
        succeeded = record is not None and incident.instance not in (None, record.id)
        if not succeeded and (absence_of(snapshot, node) or not is_in_service(snapshot, node)):
            return None
        # Each of these shows that it was back by then. A resume counts as the end of being busy.
        signs = [job.started_at for job in self._scheduler.jobs_seen_on(node.name)]
        signs += [record.launched_at] if record and succeeded else []
        if not node.busy and incident.cause != Why.MAINTENANCE and incident.lost_at is None:
            signs.append(node.last_busy_at)
        at = min((self._moment(each, incident.noticed_at) for each in signs), default=snapshot.now)
        unwatched = snapshot.now - snapshot.read_before_at > 3 * self._settings.interval + 5
        return replace(self.closed(incident, at, Ending.RETURNED), return_estimated=unwatched)

    def _moment(self, sign: float | None, after: float) -> float:
        """The time of a change since the last reading: that of its sign if that fits, and otherwise now."""
        earliest = max(self._snapshot.read_before_at, after)
        fits = sign is not None and earliest - 1 < sign  # the scheduler rounds its times down
        return min(max(sign, earliest), self._snapshot.now) if sign and fits else self._snapshot.now

    def _is_at_work(self, node: Node) -> bool:
        return any(job.phase is Phase.RUNNING for job in self._scheduler.jobs_on(node.name))

    def _was_no_end(self, node: Node, incident: Incident) -> bool:
        """True if its provider has taken back the end of its instance, and nothing came of that."""
        ledger, record = self._snapshot.ledger, self._snapshot.ledger.backing.get(node.name)
        if (
            incident.cause not in (Why.RECLAIMED, Why.INSTANCE_ENDED)
            or incident.lost_at != incident.failed_at
        ):
            return False
        lives_on = record is not None and record.id == incident.instance and record.alive
        untouched = (
            node.drain is None and node.power is Power.ON and (node.booted_at or 0) < incident.failed_at
        )
        return lives_on and untouched and not any(key[0] == incident.id for key in ledger.lost_runs)

    def _further_failure(self, node: Node, incident: Incident, loss: Absence | None) -> Absence | None:
        """One that the incident's cause does not account for."""
        if incident.lost_at is not None or incident.cause in (*_LOSSES, *ANNOUNCED, Why.FAILED_BOOT):
            return None
        if loss and not self._is_meant_to_be_silent(node, incident, loss):
            return loss
        drain = drain_of(self._snapshot, node) if incident.cause in PLANNED else None
        # The reason of somebody's reboot stands for a moment after the reboot's own flags have gone.
        same = drain and drain.cause is Why.OTHERS and incident.cause == Why.REQUESTED_REBOOT
        return drain if drain and drain.cause not in PLANNED and (not same or node.reboot_timed_out) else None

    def _is_meant_to_be_silent(self, node: Node, incident: Incident, loss: Absence) -> bool:
        """True while it is rebooted, or is idle in the hands of a person, who may well switch it off."""
        row = self._snapshot.ledger.repairs_of(NODE_REPAIR).get(node.name)
        if loss.cause is Why.RECLAIMED or node.drained_for(Purpose.FENCED):
            return False
        if node.rebooting or node.reboot_timed_out or (row and row.step != NodeRepairStep.WATCH):
            return True
        repair = NODE_REPAIR.read_if_whole(row)
        rebooted = incident.cause in (Why.ROLL, Why.REQUESTED_REBOOT) or (repair and repair.booted_at)
        if rebooted and node.reachable and (node.booted_at or 0) > loss.failed_at:
            return True  # it is back from that reboot, and has yet to be probed
        theirs = node.drain is None or node.drain.by is DrainedBy.OTHER
        in_hand = theirs or node.drained_for(Purpose.BY_HAND, Purpose.SET_ASIDE)
        return in_hand and not had_work_lately(self._snapshot, node.name)


def _learnt(incident: Incident, loss: Absence) -> Incident:
    """With what has come to be known of the loss of its machine."""
    if incident.cause in ANNOUNCED and incident.lost_at is None and loss.lost_at:
        return replace(incident, lost_at=max(loss.lost_at, incident.failed_at))
    if incident.cause not in _LOSSES or loss.cause not in _LOSSES:
        return incident
    if _LOSSES.index(loss.cause) > _LOSSES.index(Why(incident.cause)):
        incident = replace(incident, cause=loss.cause, detail=loss.detail)
    return (
        replace(incident, lost_at=incident.failed_at) if loss.lost_at and not incident.lost_at else incident
    )


def count_fleet(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    """Availability needs to know how many nodes there were. A pool's own time is that of its instances."""
    if snapshot.scheduler is None:
        return
    out = snapshot.ledger.incidents_under_way
    size = sum(
        name not in settings.pool_of and (not node.elastic or node.powered or name in out)
        for name, node in snapshot.scheduler.nodes.items()
    )
    known = list(snapshot.ledger.fleet.values())
    if not known or (known[-1].nodes != size and abs(snapshot.now - known[-1].since) >= _FLEET_SECONDS):
        yield note(*(replace(row, open=False) for row in known), FleetSize(snapshot.now, size))
