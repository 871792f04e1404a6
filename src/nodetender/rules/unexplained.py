"""The catch-all: whatever stays amiss with nobody seeing to it is shown, even if no rule has a name for it.

So this lists what is well, and everything else is amiss. It runs after the guard, since a repair that is
refused explains nothing.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from nodetender.model.decisions import Decision, Report, Target, note
from nodetender.model.instances import SLOWEST_LISTING, InstanceState
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, InstanceRecord
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import NODE_REPAIR, Allowance, Topic
from nodetender.rules.node_faults import stuck_jobs
from nodetender.rules.orphans import grace_of
from nodetender.rules.stopped_instances import is_kept
from nodetender.settings.tables import Settings
from nodetender.text import duration


@dataclass(frozen=True, slots=True)
class _Anomaly:
    what: str
    allowance: float = 0  # how long that may take, before the grace begins


def report_unexplained(
    snapshot: Snapshot, settings: Settings, told: Collection[Target], refused: Collection[Target]
) -> Iterator[Decision]:
    """A person is `told` of some targets already, and the guard has `refused` actions on others."""
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    memos = dict(snapshot.ledger.memos.get(Topic.ANOMALY, {}))
    for target, anomaly in _anomalies(snapshot, scheduler, settings, refused):
        memo, limit = memos.pop(str(target), None), anomaly.allowance + settings.unexplained_after
        if memo is None or Topic.ANOMALY.read(memo).seconds != anomaly.allowance:
            yield note(Topic.ANOMALY.memo(str(target), snapshot.now, Allowance(anomaly.allowance)))
        elif snapshot.now - memo.at >= limit and target not in told:
            why = f"{anomaly.what}. That has lasted over {duration(limit)}, and nodetender is not mending it"
            yield Report("unexplained", target, why, needs_person=True)
    if memos:
        yield note(*map(Forget, memos.values()))


def _anomalies(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, refused: Collection[Target]
) -> Iterator[tuple[Target, _Anomaly]]:
    held_back = {target.node for target in refused}
    backing = snapshot.ledger.backing
    for name, node in scheduler.nodes.items():
        if _is_plainly_well(node, backing.get(name)):
            continue
        if anomaly := _of_node(snapshot, scheduler, settings, node, held_back=name in held_back):
            yield Target.of_node(name, backing.get(name), settings.pool_of.get(name)), anomaly
    for record in snapshot.ledger.instances.values():
        if record.exists and (anomaly := _of_instance(snapshot, scheduler, settings, record)):
            yield Target.of_instance(record), anomaly
    for launch in snapshot.ledger.launches.values():
        if launch.created_at < snapshot.now - SLOWEST_LISTING:
            yield Target.of_launch(launch), _Anomaly("it is not known what became of it", SLOWEST_LISTING)
    unknown = Phase.UNKNOWN
    for job in scheduler.jobs.values():
        if (job.claims or job.stall or job.phase is unknown) and (
            anomaly := _of_job(snapshot, settings, job, refused)
        ):
            yield Target.of_job(job.id), anomaly


def _is_plainly_well(node: Node, record: InstanceRecord | None) -> bool:
    """A quick test, which most nodes pass."""
    quiet = node.understood and node.reachable and not (node.drain or node.rebooting or node.completing)
    return quiet and (record.state is InstanceState.RUNNING if record else node.power is Power.OFF)


def _of_node(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, node: Node, *, held_back: bool
) -> _Anomaly | None:
    if not node.understood:
        return _Anomaly("it is in a state that nodetender does not know")
    if node.reboot_timed_out and node.drained_by_others and not node.in_maintenance:
        return _Anomaly("it is out of service since a reboot that somebody asked for")
    theirs = node.drained_by_others and node.drain and node.drain.text  # a person must give a reason
    if node.in_maintenance or theirs or node.drained_for(Purpose.BY_HAND, Purpose.SET_ASIDE):
        return None  # in a person's hands
    if node.power in (Power.POWERING_UP, Power.POWERING_DOWN) and not node.down:
        return None  # the scheduler puts a limit on both
    if node.rebooted_by_others:
        return None if node.busy else _Anomaly("it has not come back from its reboot", scheduler.boot_timeout)
    if node.power is Power.ON and not held_back and node.name in snapshot.ledger.repairs_of(NODE_REPAIR):
        return None  # those rules call a person themselves
    if node.completing and (stuck := stuck_jobs(snapshot, settings, node)):
        return _Anomaly(f"job {stuck[0].id} is stuck completing on it")
    if node.drain is None:
        return _of_undrained_node(snapshot, settings, node)
    if (node.leaving and node.busy) or (_is_drained_for_a_while(snapshot, settings, node) and not held_back):
        return None
    return _Anomaly(f"it takes no job: {node.drain.text or 'no reason is given'}")


def _of_undrained_node(snapshot: Snapshot, settings: Settings, node: Node) -> _Anomaly | None:
    if not node.reachable and node.power is Power.OFF:
        return _Anomaly("it is powered down and marked as not responding, so it may get no job")
    if snapshot.unreachable(node):
        return _Anomaly("it does not respond")
    record = snapshot.ledger.backing.get(node.name)
    if node.power is not Power.ON or (record and record.alive):
        return None
    if record:
        return _Anomaly(f"it is in service, although its instance {record.id} is said to have ended")
    if (pool := settings.pool_of.get(node.name)) and snapshot.provider(settings.pools[pool].provider).counted:
        return _Anomaly("it is in service, and no instance that its provider lists is known to be behind it")
    return None


def _is_drained_for_a_while(snapshot: Snapshot, settings: Settings, node: Node) -> bool:
    """True if we drained it, and what it waits for is still to come."""
    if node.drained_for(Purpose.PARKED):
        return not node.powered and node.name in settings.pool_of and settings.repairs.lost_nodes != "off"
    if node.drained_for(Purpose.STOPPED):
        record = snapshot.ledger.backing.get(node.name)
        return record is not None and is_kept(snapshot, settings, record)
    notice = node.current_report.notice if node.current_report else None
    waits = node.busy or (notice is not None and (notice.deadline or 0) > snapshot.now)
    purposes = Purpose.RETIRING, Purpose.NOTICE, Purpose.EVACUATING, Purpose.ROLLING
    return waits and node.reachable and node.drained_for(*purposes)


def _of_instance(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, record: InstanceRecord
) -> _Anomaly | None:
    if snapshot.ledger.backing.get(record.node or "") is not record:
        return _Anomaly("it backs no node, and has not been terminated", grace_of(settings, record))
    if record.state is InstanceState.UNKNOWN:
        return _Anomaly("its provider shows it in a state that nodetender does not know")
    if record.missing_since is not None:
        return _Anomaly("its provider does not list it", 0 if record.up_at else SLOWEST_LISTING)
    if record.terminate_at is not None:
        return _Anomaly("it has not ended since it was terminated")
    node = scheduler.nodes.get(record.node or "")
    if node is None:
        return _Anomaly(f"the scheduler does not list its node {record.node}")
    if not record.alive:
        return (
            None if is_kept(snapshot, settings, record) else _Anomaly("it is stopped, and was not terminated")
        )
    if node.powered or not node.understood:
        return None
    advice = (
        "; restart its slurmd, or `nodetender remove` the node" if is_kept(snapshot, settings, record) else ""
    )
    return _Anomaly(f"it runs, although its node {node.name} is powered down{advice}")


def _of_job(snapshot: Snapshot, settings: Settings, job: Job, refused: Collection[Target]) -> _Anomaly | None:
    if job.phase is Phase.UNKNOWN:
        return _Anomaly("it is in a state that nodetender does not know")
    if job.phase is not Phase.PENDING:
        return None
    if job.held_until is not None and job.held_until < snapshot.now:
        return _Anomaly("nodetender's hold on it has expired, and still stands")
    if job.stall and job.moved:
        return _Anomaly("the scheduler holds it since nodetender moved it to another partition")
    uncured = Target.of_job(job.id) in refused or (job.restarts and settings.repairs.held_jobs == "off")
    return _Anomaly("the scheduler holds it") if job.stall and uncured else None
