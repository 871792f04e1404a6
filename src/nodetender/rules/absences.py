"""Whether a node is out of service, why, and since when, going by all that one snapshot shows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nodetender.model.evacuations import Occasion
from nodetender.model.heartbeats import NOTICE_SECONDS, Contact, ProbeAnswer
from nodetender.model.incidents import IncidentCause as Why
from nodetender.model.instances import PREEMPTED
from nodetender.model.nodes import BOOT_TIME_JITTER, Cause, DrainedBy, DrainReason, Node, Power, Purpose
from nodetender.model.records import InstanceRecord, SeenRun
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import NODE_REPAIR, Topic
from nodetender.rules.interruptions import was_lost_with
from nodetender.rules.silence import LOST_POWER

_OF_PURPOSE: Mapping[Purpose | None, Why] = {
    Purpose.LOST: Why.INSTANCE_ENDED,
    Purpose.STOPPED: Why.INSTANCE_ENDED,
    Purpose.BY_HAND: Why.BY_HAND,
    Purpose.REPAIRING: Why.STUCK,
    Purpose.FENCED: Why.NOT_RESPONDING,
    Purpose.MOUNT: Why.MOUNT,
    Purpose.HEALTH: Why.HEALTH,
    Purpose.BLACK_HOLE: Why.BLACK_HOLE,
    Purpose.ROLLING: Why.ROLL,
    Purpose.SET_ASIDE: Why.SET_ASIDE,
}
_OF_CAUSE: Mapping[Cause | None, Why] = {
    Cause.KILL_FAILED: Why.STUCK,
    Cause.UNRESPONSIVE: Why.NOT_RESPONDING,
    Cause.BOOT_TIMEOUT: Why.FAILED_BOOT,
    Cause.REBOOTED: Why.REBOOTED,
    Cause.INVALID_REGISTRATION: Why.REGISTRATION,
    Cause.SCRIPT_FAILED: Why.SCRIPT,
    Cause.LAUNCH_FAILED: Why.LAUNCH,
    Cause.VM_STOPPED: Why.INSTANCE_ENDED,
}
_OF_OCCASION: Mapping[str, Why] = {
    Occasion.PREEMPTION: Why.RECLAIMED,
    Occasion.REBALANCE: Why.RECLAIMED,
    Occasion.MAINTENANCE: Why.CLOUD_MAINTENANCE,
    Occasion.SHUTDOWN: Why.SHUTDOWN,
    Occasion.BY_HAND: Why.BY_HAND,
    Occasion.FAULT: Why.HEALTH,
}
_FOR_A_NOTICE = (Purpose.NOTICE, Purpose.EVACUATING, Purpose.RETIRING)
_FOUND_IN_SERVICE = (Purpose.REPAIRING, Purpose.MOUNT, Purpose.HEALTH, Purpose.BLACK_HOLE)


@dataclass(frozen=True, slots=True)
class Absence:
    cause: Why
    detail: str
    failed_at: float
    noticed_at: float
    out_at: float  # from then on it took no job, or did no work
    lost_at: float | None = None  # when its machine stopped, or was last heard
    estimated: bool = False


def absence_of(snapshot: Snapshot, node: Node) -> Absence | None:
    """Of two grounds, the earlier is the cause."""
    loss, drain = loss_of(snapshot, node), drain_of(snapshot, node)
    if loss and drain and drain.cause is not Why.NOT_RESPONDING and drain.failed_at < loss.failed_at:
        return replace(drain, lost_at=loss.lost_at)
    return loss or drain


def loss_of(snapshot: Snapshot, node: Node) -> Absence | None:
    """Its machine has ended, gone silent or rebooted, and not because we meant it to."""
    record, now = snapshot.ledger.backing.get(node.name), snapshot.now
    if record and record.up_at is None:
        if failed := snapshot.memo(Topic.BOOT_FAILED, record.id):
            at = min(record.ended_at or failed.at, failed.at)
            return Absence(Why.FAILED_BOOT, record.end_reason or "", at, failed.at, at)
        return None
    if record and _is_ended_by_us(record) and not snapshot.memo(Topic.FENCED, record.id):
        return None
    silence = _silence(snapshot, node)
    if record and not record.alive and _was_in_use(snapshot, node, record):
        return _end_of(snapshot, record, silence)
    if node.drained_because(Cause.REBOOTED):
        return _reboot(snapshot, node, now)
    fenced = record is not None and record.terminate_at is not None
    return silence if fenced or node.drain or node.leaving or not node.reachable else None


def _is_ended_by_us(record: InstanceRecord) -> bool:
    return record.terminate_at is not None and record.end_reason != PREEMPTED


def _was_in_use(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """False for an instance that ended after its node's power-down. Another tool may have hurried that."""
    if node.power is Power.ON or node.drain or node.erased_drain or record.end_reason == PREEMPTED:
        return True
    ends = (run.ended_at or snapshot.now for run in snapshot.ledger.runs.get(record.key, ()))
    return any(end >= (record.ended_at or snapshot.now) - 1 for end in ends)


def _end_of(snapshot: Snapshot, record: InstanceRecord, silence: Absence | None) -> Absence:
    if silence and _is_ended_by_us(record):
        return silence
    at, contact = min(record.ended_at or snapshot.now, snapshot.now), _contact(snapshot, record.node or "")
    # Where the provider gives no time, the row has that of the pass, which is later than its listing.
    estimated = at > record.recorded_at
    if silence and (estimated or silence.noticed_at < at):
        at, estimated = min(silence.failed_at, at), silence.estimated
    elif estimated and contact and contact.heard_at:
        at, estimated = min(contact.heard_at, at), False
    reason = record.end_reason or ""
    cause = Why.RECLAIMED if reason == PREEMPTED else Why.INSTANCE_ENDED
    noticed_at = silence.noticed_at if silence else snapshot.now
    return Absence(cause, reason, at, noticed_at, at, at, estimated)


def _silence(snapshot: Snapshot, node: Node) -> Absence | None:
    """What probes show of it, or else the scheduler's time-out."""
    memo, contact, now = snapshot.memo(Topic.SILENT, node.name), _contact(snapshot, node.name), snapshot.now
    known, drain = Topic.SILENT.read_if_whole(memo), node.drain or node.erased_drain
    timed_out = drain is not None and (node.timed_out or drain.cause is Cause.UNRESPONSIVE)
    latest = _last_heard_by_scheduler(snapshot, node, (drain and drain.since) or now) if timed_out else now
    if memo and known and not (contact and contact.answer.heard):
        at = known.heard_at or min(memo.at, latest)
        off = _has_lost_power(snapshot, node, fenced=known.fencings > 0)
        cause, noticed_at = Why.POWER_LOST if off else Why.NOT_RESPONDING, min(memo.at + NOTICE_SECONDS, now)
        return Absence(cause, "", at, noticed_at, at, at, estimated=known.heard_at is None)
    refused = contact is not None and contact.answer is ProbeAnswer.REFUSED and contact.accepted
    if contact and refused and contact.lapsed_at and (timed_out or contact.lasted >= NOTICE_SECONDS):
        at, noticed_at = contact.lapsed_at, min(contact.since + NOTICE_SECONDS, now)
        detail = "its host answered, but the scheduler's daemon did not"
        return None if node.reachable else Absence(Why.NOT_RESPONDING, detail, at, noticed_at, at)
    if timed_out and node.down:
        if contact and contact.answer.heard:  # so its jobs were at work until they were taken off it
            return Absence(
                Why.NOT_RESPONDING, "", latest, now, (drain and drain.since) or now, estimated=True
            )
        return Absence(Why.NOT_RESPONDING, "", latest, now, latest, latest, estimated=True)
    return None


def _last_heard_by_scheduler(snapshot: Snapshot, node: Node, given_up_at: float) -> float:
    """At the latest. A tool may write the scheduler's words for a time-out without having waited for one."""
    assert snapshot.scheduler
    waited = 2 * snapshot.scheduler.hearing_time if node.power is Power.ON and not node.reachable else 0
    record = snapshot.ledger.backing.get(node.name)
    return min(max(given_up_at - waited, node.booted_at or 0, (record and record.up_at) or 0), given_up_at)


def _has_lost_power(snapshot: Snapshot, node: Node, *, fenced: bool) -> bool:
    """Its BMC says that it is off, and we did not switch it off."""
    if node.drain and node.drained_for(Purpose.FENCED):
        return node.drain.text == Purpose.FENCED.reason(LOST_POWER)
    power = snapshot.power.get(node.name)
    return power is not None and power.value is False and not (fenced or node.down)


def _reboot(snapshot: Snapshot, node: Node, latest: float) -> Absence:
    contact, booted_at = _contact(snapshot, node.name), min(node.booted_at or latest, latest)
    seen = contact and contact.lapsed_at and contact.since >= booted_at - BOOT_TIME_JITTER
    at = min(contact.lapsed_at or latest, latest) if contact and seen else booted_at
    return Absence(Why.REBOOTED, "", at, snapshot.now, at, at, estimated=not seen)


def drain_of(snapshot: Snapshot, node: Node) -> Absence | None:
    """Somebody has taken it out, be it the scheduler, a person, its agent or we."""
    record, now = snapshot.ledger.backing.get(node.name), snapshot.now
    drain = node.drain or (node.erased_drain if record else None)
    if drain and (cause := _cause_of(snapshot, node, drain, erased=node.drain is None)):
        # A reason can keep the time of an earlier one.
        out_at = min(max(drain.since or now, snapshot.read_before_at), now)
        failed_at, noticed_at = _first_signs(snapshot, node, out_at)
        detail = drain.unsigned.removeprefix(f"{drain.purpose}: ") if drain.purpose else drain.text
        return Absence(cause, detail, failed_at, noticed_at, out_at, estimated=drain.since is None)
    if node.in_maintenance:
        assert snapshot.scheduler
        windows = (each for each in snapshot.scheduler.maintenance if node.name in each.nodes)
        window = next((each for each in windows if each.since <= now), None)
        at = max(window.since, snapshot.read_before_at) if window else now
        return Absence(Why.MAINTENANCE, window.name if window else "", at, now, at)
    return None


def _cause_of(snapshot: Snapshot, node: Node, drain: DrainReason, *, erased: bool) -> Why | None:
    """None for what is part of a cloud node's ordinary life."""
    record = snapshot.ledger.backing.get(node.name)
    if drain.purpose in _FOR_A_NOTICE:
        # The reason outlives the agent's report, and begins with the occasion.
        announced = _OF_OCCASION.get(drain.text.removeprefix(drain.purpose.reason("")).partition(":")[0])
        return announced or {Purpose.NOTICE: Why.CLOUD_MAINTENANCE, Purpose.EVACUATING: Why.UNKNOWN}.get(
            drain.purpose
        )
    if erased:
        return None
    if drain.purpose is Purpose.LOST and (
        node.power is not Power.ON or (record and (record.terminate_at is not None or record.up_at is None))
    ):
        return None
    if drain.by is DrainedBy.OTHER and drain.cause is None:
        if node.in_maintenance or (node.leaving and not drain.text):
            return None
        return Why.REQUESTED_REBOOT if node.rebooted_by_others else Why.OTHERS
    return _OF_PURPOSE.get(drain.purpose) or _OF_CAUSE.get(drain.cause)


def _first_signs(snapshot: Snapshot, node: Node, drained_at: float) -> tuple[float, float]:
    """When it failed and when we noticed. We drain a node only after its fault has shown."""
    if not node.drained_for(*_FOUND_IN_SERVICE):
        return drained_at, snapshot.now
    row = snapshot.ledger.repairs_of(NODE_REPAIR).get(node.name)
    noticed_at = min(row.started_at if row else snapshot.now, snapshot.now)
    fault = Topic.CONFIRMED_FAULT.read_if_whole(snapshot.memo(Topic.CONFIRMED_FAULT, node.name))
    began_at = None
    if fault and node.drained_for(Purpose.BLACK_HOLE):
        began_at = fault.since
    elif fault and node.drained_for(Purpose.HEALTH):
        began_at = fault.report_at
    return min(began_at or drained_at, noticed_at, drained_at), noticed_at


def absence_shown_by(snapshot: Snapshot, node: Node, run: SeenRun) -> Absence | None:
    """What only the end of a run gives away, since the node shows no trouble, or none any more."""
    assert snapshot.scheduler
    assert run.ended_at is not None
    job, now, record = (
        snapshot.scheduler.jobs.get(run.job),
        snapshot.now,
        snapshot.ledger.backing.get(node.name),
    )
    if job and job.eviction and (job.eviction.run, job.eviction.node) == (run.run, node.name):
        at = min(job.eviction.since, run.ended_at)
        return Absence(_OF_OCCASION[job.eviction.occasion], "", at, now, at)
    if record and node.down and snapshot.is_removed(record):
        return Absence(Why.BY_HAND, "nodetender remove", run.ended_at, now, run.ended_at)
    if record and not record.alive and record.terminate_at is None:
        return _end_of(snapshot, record, None)
    booted_since = run.started_at + BOOT_TIME_JITTER < (node.booted_at or 0) <= (run.noticed_at or now)
    if booted_since and not node.elastic:
        return _reboot(snapshot, node, run.ended_at)
    given_up = node.given_up_by_provisioner or (job is not None and was_lost_with(job, node))
    if given_up and not record and not (node.drain and node.drain.by is DrainedBy.US):
        return _silence(snapshot, node) or Absence(
            Why.OTHERS, "", run.ended_at, now, run.ended_at, run.ended_at
        )
    if run.state == "NODE_FAIL" and len(run.nodes) == 1:
        return Absence(Why.UNKNOWN, "", run.ended_at, now, run.ended_at, estimated=True)
    return None


def is_in_service(snapshot: Snapshot, node: Node) -> bool:
    """For a node that has no absence. A pool's name is back once it is off, even if it is parked."""
    if node.drain and not node.drained_for(Purpose.PARKED):
        return False
    if node.power is not Power.ON:
        return node.power is not Power.POWERING_DOWN or node.drained_for(Purpose.PARKED)
    record, contact = snapshot.ledger.backing.get(node.name), _contact(snapshot, node.name)
    if node.leaving or (record and (not record.alive or record.terminate_at is not None)):
        return False
    # After a resume the scheduler doubts a node until its next ping, or trusts it until then.
    if contact and (contact.accepted or contact.heard_at):
        return contact.answer is ProbeAnswer.ACCEPTED
    return node.reachable


def _contact(snapshot: Snapshot, node: str) -> Contact | None:
    return snapshot.heartbeats.contacts.get(node) if snapshot.heartbeats else None
