"""A stopped instance is kept if a person had drained its node, or if its pool says `keep_stopped`.

Its node stays drained, so that no job waits for it and no other instance takes its name. It is kept until it
has been started and its node has registered again, or a person terminates or removes it.
"""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.actions import Actions
from nodetender.model.calls import Drain, MarkDown, Resume
from nodetender.model.decisions import Action, Decision, Note, Report, Target, note
from nodetender.model.instances import InstanceState
from nodetender.model.nodes import BOOT_TIME_JITTER, DrainedBy, DrainReason, Node, Power, Purpose
from nodetender.model.records import Forget, InstanceRecord, Memo
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import TAKING_DOWN, KeptInstance, Topic
from nodetender.rules.drain_reasons import kept_reason
from nodetender.rules.interruptions import interrupt_jobs
from nodetender.rules.lost_nodes import may_have_been_started, take_down
from nodetender.settings.tables import Settings

_REASON = Purpose.STOPPED.reason("its instance is kept until it is started again")
_RESUMING_SECONDS = 300  # an instance that was hibernated comes back with its old boot time


def is_kept(snapshot: Snapshot, settings: Settings, record: InstanceRecord) -> bool:
    if not record.exists or record.terminate_at is not None or snapshot.is_removed(record):
        return False
    node = snapshot.node(record.node)
    if snapshot.memo(Topic.KEPT, record.id) or (
        record.backs_node and node and node.drained_for(Purpose.STOPPED)
    ):
        return True
    return is_stopped_for_keeping(snapshot, settings, record)


def must_be_spared(snapshot: Snapshot, settings: Settings, record: InstanceRecord) -> bool:
    """True if it is kept, or has stopped since we asked for its end and would otherwise be kept."""
    return is_kept(snapshot, settings, record) or is_stopped_for_keeping(snapshot, settings, record)


def is_stopped_for_keeping(snapshot: Snapshot, settings: Settings, record: InstanceRecord) -> bool:
    """True if it is stopped and is to be kept, even if we have asked for its end before."""
    stopped = record.state is InstanceState.STOPPED and not snapshot.is_removed(record)
    return stopped and would_be_kept(snapshot, settings, record)


def would_be_kept(snapshot: Snapshot, settings: Settings, record: InstanceRecord) -> bool:
    pool, node = settings.pools.get(record.pool or ""), snapshot.node(record.node)
    return bool(pool and pool.keep_stopped) or (node is not None and _asks_to_keep(node))


def _asks_to_keep(node: Node) -> bool:
    """True if a person has drained the node, or it is drained for a kept instance already."""
    drain = _drain_of(node)
    return drain is not None and (drain.by is DrainedBy.OTHER or drain.purpose is Purpose.STOPPED)


def _drain_of(node: Node) -> DrainReason | None:
    return node.drain if node.power is Power.ON else node.drain or node.erased_drain


def remember_kept(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    """Note each kept instance with its node's reason, which the scheduler may erase at a power-down."""
    memos = dict(snapshot.ledger.memos.get(Topic.KEPT, {}))
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if (record.id in memos or not record.alive or (node and node.drain)) and is_kept(
            snapshot, settings, record
        ):
            memo = memos.pop(record.id, None)
            if node is None:
                continue
            kept = KeptInstance(None if record.alive else node.booted_at)
            fresh = Topic.KEPT.memo(record.id, snapshot.now, kept, text=_REASON)
            resumed = node.drain is None and node.power is Power.ON
            reason = _REASON if resumed else kept_reason(_drain_of(node)) or (memo or fresh).text
            if memo is None or memo.text != reason:
                yield note(replace(memo or fresh, text=reason))
    yield from (
        note(Forget(memo)) for name, memo in memos.items() if not snapshot.memo(Topic.UNWATCHED, name)
    )


def keep_stopped_instances(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    memos, under_way = snapshot.ledger.memos.get(Topic.KEPT, {}), snapshot.ledger.repairs_of(TAKING_DOWN)
    for name, record in snapshot.ledger.backing.items() if memos else ():
        memo, node = memos.get(record.id), snapshot.node(name)
        if memo is None or node is None:
            continue
        if not record.alive:
            why = f"it is stopped, and is kept. Start it again, or run `nodetender remove {name}`"
            yield Report("kept", Target.of_instance(record), why)
            yield from _keep_drained(snapshot, node, record, memo.text) if name not in under_way else ()
        elif not _is_back(snapshot, node, record, memo):
            yield from () if node.powered else _keep_drained(snapshot, node, record, memo.text)
        elif node.drained_for(Purpose.STOPPED):
            why = f"{record.id} has been started again"
            yield Action(
                Actions.RETURN, Target.of_node(name, record), why, Resume(node), after=(Forget(memo),)
            )
        else:
            yield note(Forget(memo))


def _keep_drained(snapshot: Snapshot, node: Node, record: InstanceRecord, reason: str) -> Iterator[Action]:
    target, why = Target.of_node(node.name, record), f"its instance {record.id} was stopped"
    drained = kept_reason(node.drain) is not None
    if node.power is Power.POWERING_UP:
        yield take_down(snapshot, node, target, why, reason=reason)
    elif node.power is Power.ON and not node.down:
        if (node.busy or not drained) and not may_have_been_started(snapshot, node, record):
            jobs = interrupt_jobs(snapshot, node.name, record)
            yield Action(Actions.DOWN, target, why, MarkDown(node, reason), jobs)
    elif not drained:
        yield Action(Actions.DRAIN_STOPPED, target, why, Drain(node, reason))


def _is_back(snapshot: Snapshot, node: Node, record: InstanceRecord, memo: Memo) -> bool:
    if node.power is not Power.ON or not node.reachable or record.state is not InstanceState.RUNNING:
        return False
    before = Topic.KEPT.read(memo).booted_at
    booted = before is None or node.booted_at is None or abs(node.booted_at - before) > BOOT_TIME_JITTER
    return booted or snapshot.now - record.recorded_at > _RESUMING_SECONDS
