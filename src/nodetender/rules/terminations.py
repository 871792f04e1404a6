"""Terminating the instance behind a node, once that node is drained or powered down and runs no job."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.actions import Actions, ActionType
from nodetender.model.calls import Drain, Retire, Terminate
from nodetender.model.decisions import Action, Decision, Inference, LookAgain, Target, note
from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Cause, DrainReason, Node, Power, Purpose
from nodetender.model.records import Forget, InstanceRecord, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import RemovedInstance, Topic
from nodetender.rules.drain_reasons import kept_reason
from nodetender.rules.interruptions import interrupt_jobs
from nodetender.rules.machines import is_left_over
from nodetender.rules.stopped_instances import must_be_spared, would_be_kept
from nodetender.settings.tables import Settings

_RETRY_DELAY = 15
_KEEN_SECONDS = 20
_DONE_WITH = (Purpose.RETIRING, Purpose.LOST, Purpose.PARKED)  # a parked node is on only if it booted unasked
_SLOWEST_READ = 600

_SLOWEST_NODE_READ = 60  # until then, a reading that shows the node undrained may be older than the request


def terminate_powered_down(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        why = node and _why(snapshot.scheduler, node, record)
        if not node or not why or must_be_spared(snapshot, settings, record):
            continue
        if snapshot.scheduler.wakes_nodes and _could_come_back(snapshot, node, record):
            ours = _our_drain(node, record)
            retiring = ours and ours.purpose is Purpose.RETIRING
            reason = ours.text if ours and retiring else Purpose.RETIRING.reason(why)
            why = f"{record.id} has outlived its power-down, and must take no job before it is terminated"
            target = Target.of_node(name, record)
            yield Action(Actions.RETIRE, target, why, Drain(node, reason))
            continue
        at_stake = record.alive and record.terminate_at is None and would_be_kept(snapshot, settings, record)
        if at_stake and (waiting := list(_await_listing(snapshot, record))):
            yield from waiting
            continue
        # A node that never booted has had its job requeued by the scheduler, with the usual delay.
        first = record.up_at is None and record.terminate_at is None and node.drain is not None
        jobs = interrupt_jobs(snapshot, name, record) if first else ()
        for decision in terminate(snapshot, record, why):
            if isinstance(decision, Action):
                decision = replace(decision, before=(*decision.before, *jobs), asked_for=not node.powered)
            yield decision


def terminate(
    snapshot: Snapshot,
    record: InstanceRecord,
    why: str,
    what: ActionType = Actions.TERMINATE,
    inference: Inference | None = None,
) -> Iterator[Decision]:
    """Propose the end of an instance. Whether that is safe is for the guard to say."""
    if not _can_terminate(snapshot, record):
        return
    again = record.terminate_at is not None
    asked = (
        record if again else replace(record, terminate_at=snapshot.now, end_reason=record.end_reason or why)
    )
    yield Action(
        what,
        Target.of_instance(record),
        why,
        Terminate(asked),
        before=() if again else (asked,),
        continues=again,
        inference=None if again else inference,
        retry_delay=_RETRY_DELAY,
    )
    if record.terminate_at is not None and snapshot.now - record.terminate_at < _KEEN_SECONDS:
        yield LookAgain(1, record.provider)  # its name and its place under the cap are waited for


def _await_listing(snapshot: Snapshot, record: InstanceRecord) -> Iterator[Decision]:
    """Wait for a fresh listing, since the instance may have been stopped meanwhile and be one to keep."""
    now, memo = snapshot.now, snapshot.memo(Topic.POWERED_DOWN_WHILE_KEEPABLE, record.id)
    if memo is None:
        yield note(Memo(Topic.POWERED_DOWN_WHILE_KEEPABLE, record.id, now, now + _SLOWEST_READ))
    if memo is None or all(each.began_at < memo.at for each in snapshot.provider(record.provider).readings):
        yield LookAgain(1, record.provider)


def _can_terminate(snapshot: Snapshot, record: InstanceRecord) -> bool:
    listed = bool(snapshot.provider(record.provider).readings) and record.missing_since is None
    return record.exists and listed and record.state is not InstanceState.UNKNOWN


def _could_come_back(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """True if the powered-down node could register and take jobs, as it can once SuspendTimeout is over."""
    if not record.alive or node.powered or node.busy or node.drain:
        return False
    if node.in_maintenance or node.rebooting:
        return False  # it takes no job as it is
    late = node.power is Power.OFF or (record.terminate_at is None and not _can_terminate(snapshot, record))
    return late and kept_reason(node.erased_drain) is None


def _why(scheduler: SchedulerView, node: Node, record: InstanceRecord) -> str | None:
    if node.power is Power.ON:
        done = node.drained_for(*_DONE_WITH) or (node.down and not record.alive)
        if not done or not scheduler.is_idle(node):
            return None
    elif node.completing or any(job.phase is not Phase.CONFIGURING for job in scheduler.jobs_on(node.name)):
        return None
    if node.power is Power.POWERING_UP and (record.alive or not node.down) and not is_left_over(node, record):
        return None
    if not record.alive:
        return "it has stopped, and would never be started again"
    if node.drained_because(Cause.BOOT_TIMEOUT):
        return "it never booted"
    ours = _our_drain(node, record)
    return ours.unsigned if ours else "the scheduler powered its node down"


def _our_drain(node: Node, record: InstanceRecord) -> DrainReason | None:
    """The drain with which we ended this instance's service, even if the scheduler has erased it since."""
    drain = node.drain or node.erased_drain
    ours = drain and drain.purpose in _DONE_WITH and (drain.since or 0) >= record.launched_at - 1
    return drain if ours else None


# Nodes whose instance should take no further job.


def retire_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, record in snapshot.ledger.backing.items():
        node, pool = snapshot.node(name), settings.pools.get(record.pool or "")
        if node is None or node.power is not Power.ON or not record.alive:
            continue
        # An impaired machine is often silent, and the scheduler may notice that before the provider does.
        if node.drain and not (record.trouble and node.drained_because(Cause.UNRESPONSIVE)):
            continue
        # The prolog drains a single-use node before its job starts. This is for when it did not.
        used = pool and pool.single_use and record.key in snapshot.ledger.runs
        if why := record.trouble or ("single use" if used else None):
            call = Retire(node, Purpose.RETIRING.reason(why))
            yield Action(Actions.RETIRE, Target.of_node(name, record), why, call)


# An instance that `nodetender remove` has named is terminated once its node is drained and idle.
#
# The request is in the ledger rather than in the node's reason, which may be a person's and must stay so.


def removal(node: str, record: InstanceRecord, why: str, now: float) -> Memo:
    return Topic.REMOVED.memo(node, now, RemovedInstance(record.id), text=why)


def terminate_removed(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, memo in snapshot.ledger.memos.get(Topic.REMOVED, {}).items():
        record, node = snapshot.ledger.backing.get(name), snapshot.node(name)
        if record is None or not snapshot.is_removed(record):
            yield note(Forget(memo))
        elif snapshot.scheduler is None or node is None:
            continue
        elif node.drain and snapshot.scheduler.is_idle(node):
            yield from terminate(snapshot, record, memo.text)
        elif node.drain is None and snapshot.now - memo.at > _SLOWEST_NODE_READ:
            yield note(Forget(memo))  # somebody has resumed it, and so wants it after all
