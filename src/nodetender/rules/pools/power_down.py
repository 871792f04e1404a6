"""An instance is terminated once its node is closed to jobs and runs none."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.calls import Terminate
from nodetender.model.decisions import Action, Decision, Inference, LookAgain, Target, note
from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Phase
from nodetender.model.node_calls import Close
from nodetender.model.nodes import OUR_PREFIX, Cause, Node, Power, Purpose
from nodetender.model.records import InstanceRecord, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.jobs.restarts import interrupt_jobs
from nodetender.rules.pools.lost_nodes import kept_reason
from nodetender.rules.pools.stopped import must_be_spared, would_be_kept
from nodetender.settings.root import Settings

_PATIENCE = 15
_KEEN_SECONDS = 20
_DONE_WITH = (Purpose.RETIRING, Purpose.LOST, Purpose.PARKED)  # a parked node is on only if it booted unasked
_RELEASED = "released while keepable"  # an instance
_SLOWEST_READ = 600


def terminate_released(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        why = node and _why(snapshot.scheduler, node, record)
        if not node or not why or must_be_spared(snapshot, settings, record):
            continue
        if snapshot.scheduler.wakes_nodes and _could_come_back(snapshot, node, record):
            reason = Purpose.RETIRING.reason(why.removeprefix(f"{Purpose.RETIRING}: "))
            why = f"{record.id} has outlived its power-down, and must take no job before it is terminated"
            target = Target.of_node(name, record)
            yield Action("retire", target, why, "power_downs", Close(node, reason))
            continue
        at_stake = record.alive and record.terminate_at is None and would_be_kept(snapshot, settings, record)
        if at_stake and (waiting := list(_await_listing(snapshot, record))):
            yield from waiting
            continue
        # A node that never booted has had its job requeued by the scheduler, with the usual delay.
        first = record.up_at is None and record.terminate_at is None and node.closure is not None
        jobs = interrupt_jobs(snapshot, name, record, why) if first else ()
        for decision in terminate(snapshot, record, why, "power_downs"):
            if isinstance(decision, Action):
                decision = replace(decision, before=(*decision.before, *jobs), asked_for=not node.powered)
            yield decision


def terminate(
    snapshot: Snapshot, record: InstanceRecord, why: str, repair: str, inference: Inference | None = None
) -> Iterator[Decision]:
    """Propose the end of an instance. Whether that is safe is for the guard to say."""
    if not _can_terminate(snapshot, record):
        return
    again = record.terminate_at is not None
    asked = (
        record if again else replace(record, terminate_at=snapshot.now, end_reason=record.end_reason or why)
    )
    yield Action(
        "terminate",
        Target.of_instance(record),
        why,
        repair,
        Terminate(asked),
        before=() if again else (asked,),
        continues=again,
        inference=None if again else inference,
        patience=_PATIENCE,
    )
    if record.terminate_at is not None and snapshot.now - record.terminate_at < _KEEN_SECONDS:
        yield LookAgain(1, record.provider)  # its name and its place under the cap are waited for


def _await_listing(snapshot: Snapshot, record: InstanceRecord) -> Iterator[Decision]:
    """It may have been stopped since it was last listed, and so be one to keep."""
    now, memo = snapshot.now, snapshot.memo(_RELEASED, record.id)
    if memo is None:
        yield note(Memo(_RELEASED, record.id, now, now + _SLOWEST_READ))
    if memo is None or all(each.began_at < memo.at for each in snapshot.provider(record.provider).readings):
        yield LookAgain(1, record.provider)


def is_left_over(node: Node, record: InstanceRecord) -> bool:
    """The node was released and is wanted anew, and only a fresh boot will satisfy the scheduler."""
    used = record.up_at is not None or record.terminate_at is not None
    return node.power is Power.WANTED and used


def _can_terminate(snapshot: Snapshot, record: InstanceRecord) -> bool:
    listed = bool(snapshot.provider(record.provider).readings) and record.missing_since is None
    return record.exists and listed and record.state is not InstanceState.UNKNOWN


def _could_come_back(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """Slurm ignores a node's daemon only while it powers down. After that, one that registers takes jobs."""
    if not record.alive or node.powered or node.busy or node.closure:
        return False
    if node.in_maintenance or node.rebooting:
        return False  # it takes no job as it is
    late = node.power is Power.OFF or (record.terminate_at is None and not _can_terminate(snapshot, record))
    return late and kept_reason(node.erased_closure) is None


def _why(scheduler: SchedulerView, node: Node, record: InstanceRecord) -> str | None:
    if node.power is Power.ON:
        done = node.closed_for(*_DONE_WITH) or (node.down and not record.alive)
        if not done or not scheduler.is_idle(node):
            return None
    elif node.completing or any(job.phase is not Phase.CONFIGURING for job in scheduler.jobs_on(node.name)):
        return None
    if node.power is Power.WANTED and (record.alive or not node.down) and not is_left_over(node, record):
        return None
    if not record.alive:
        return "it has stopped, and would never be started again"
    if node.closed_because(Cause.BOOT_TIMEOUT):
        return "it never booted"
    closure = node.closure or node.erased_closure
    if closure and closure.purpose in _DONE_WITH and (closure.since or 0) >= record.launched_at - 1:
        return closure.text.removeprefix(OUR_PREFIX)
    return "the scheduler powered its node down"
