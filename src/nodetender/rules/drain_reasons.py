"""Putting back drains and reasons that Slurm has erased or written over."""

from collections.abc import Iterator

from nodetender.model.actions import Actions
from nodetender.model.calls import Drain, UnmarkDrain
from nodetender.model.decisions import Action, Decision, Target, note
from nodetender.model.nodes import Cause, DrainedBy, DrainReason, Node, Power, Purpose
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import TAKING_DOWN, Topic
from nodetender.settings.tables import Settings

_KEPT = (Purpose.SET_ASIDE, Purpose.STOPPED)
NOT_OURS = "powering it down clears a drain, and this one is not ours to undo"
_LATE = Purpose.LOST.reason("its instance booted after it had been given up")
_UNKNOWN = Purpose.SET_ASIDE.reason("it was drained, and the scheduler has lost the reason")

_OVERWRITING = (Cause.KILL_FAILED, Cause.SCRIPT_FAILED, Cause.LAUNCH_FAILED, Cause.VM_STOPPED)


# Putting back what Slurm wipes from a pool node in the course of power saving.
#
# An instance that boots after its node was powered down costs the node its reason. It stays drained, and
# would pass for a person's, or for a crash. So the reason is remembered: ours while an instance of that name
# may still turn up, and a person's always, since even an instance that was taken for gone can come back.


def restore_wiped_reasons(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or not snapshot.scheduler.keeps_reasons:
        return
    memos = snapshot.ledger.memos.get(Topic.DRAINED_WHILE_OFF, {})
    haunted = {record.node for record in snapshot.ledger.instances.values() if record.exists}
    for name in {**settings.pool_of, **snapshot.ledger.backing, **memos}:  # some may have left their pool
        node, memo = snapshot.node(name), memos.get(name)
        if node is None:
            continue
        overwritten = node.drained_because(Cause.REBOOTED) and (memo or node.drain_to_keep)
        if overwritten or (_was_wiped(node) and (node.powered or memo)):
            why = "the scheduler wiped its reason when an instance booted unasked"
            call = Drain(node, memo.text if memo else node.drain_to_keep or _UNKNOWN)
            yield Action(Actions.RESTORE_REASON, Target.of_node(name), why, call, continues=True)
        elif node.drain and not node.powered and (name in haunted or kept_reason(node.drain)):
            reason = kept_reason(node.drain) or _LATE
            if memo is None or memo.text != reason:
                yield note(Memo(Topic.DRAINED_WHILE_OFF, name, snapshot.now, text=reason))
        elif memo:
            yield note(Forget(memo))


def keep_nodes_set_aside(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Drain a set-aside node again: with idle_on_node_suspend, a power-down clears its drain.

    A reason that is left over proves nothing, since a resume can leave one too. So the node must have been
    seen drained just before.
    """
    if snapshot.scheduler is None or not snapshot.scheduler.keeps_reasons:
        return
    memos = snapshot.ledger.memos.get(Topic.SET_ASIDE_WHILE_ON, {})
    for name in settings.pool_of:
        node, memo = snapshot.node(name), memos.get(name)
        if node and node.drain and node.power is Power.ON and node.drained_for(Purpose.SET_ASIDE):
            if memo is None:
                yield note(Memo(Topic.SET_ASIDE_WHILE_ON, name, snapshot.now, text=node.drain.text))
        elif node and memo and node.power is Power.POWERING_DOWN and node.erased_drain:
            why = "powering it down opened it, and only a person may do that"
            yield Action(Actions.KEEP_SET_ASIDE, Target.of_node(name), why, Drain(node, memo.text))
        elif node and memo:
            yield note(Forget(memo))


def _was_wiped(node: Node) -> bool:
    """True if the node is drained with no reason, which only Slurm itself can bring about."""
    return node.drain is not None and not node.drain.text and not node.leaving


def keep_marked_drains(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """A drain that we powered down is put back from our mark on the node, should the ledger be lost.

    The mark stays while an instance of that name could boot, since that wipes the reason.
    """
    nodes = snapshot.scheduler.nodes.values() if snapshot.scheduler else ()
    marked = [node for node in nodes if node.drain_to_keep and node.understood and not node.leaving]
    if not marked:
        return
    counted = all(view.counted for view in snapshot.providers.values())
    could_boot = {record.node for record in snapshot.ledger.instances.values() if record.exists}
    for node in marked:
        target, drain = Target.of_node(node.name), node.drain
        if node.name in snapshot.ledger.repairs_of(TAKING_DOWN) or (drain and not drain.text):
            continue
        if not node.powered and (erased := kept_reason(node.erased_drain)):
            yield Action(Actions.RESTORE_ERASED_DRAIN, target, NOT_OURS, Drain(node, erased))
        elif node.powered or drain is None or (counted and node.name not in could_boot):
            yield Action(Actions.UNMARK, target, "its drain needs no restoring", UnmarkDrain(node))


def kept_reason(drain: DrainReason | None) -> str | None:
    """The drain's text, if the drain must outlive the node's instance."""
    theirs = drain and (drain.by is DrainedBy.OTHER or drain.purpose in _KEPT)
    return drain.text if drain and theirs else None


# A drain that is not for these rules to undo stays so, even after the scheduler has written over its reason.
#
# When a kill or an epilog fails, Slurm replaces an administrator's "bad DIMM" with its own words. That takes
# a job, so it is enough to remember the reasons of busy nodes, and of those under a notice: slurm-gcp writes
# over the reason of a preempted VM before it starts it again, and the drain would then pass for its own.


def was_overwritten(snapshot: Snapshot, node: Node) -> bool:
    return (
        node.drained_because(*_OVERWRITING) and snapshot.memo(Topic.DRAINED_WHILE_BUSY, node.name) is not None
    )


def keep_others_reasons(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    memos = snapshot.ledger.memos.get(Topic.DRAINED_WHILE_BUSY, {})
    for node in snapshot.scheduler.nodes.values():
        reason = _reason_to_keep(node)
        if reason is not None and (node.name not in memos or memos[node.name].text != reason):
            yield note(Memo(Topic.DRAINED_WHILE_BUSY, node.name, snapshot.now, text=reason))
    for name, memo in memos.items():
        seen = snapshot.node(name)
        if seen and seen.drain and was_overwritten(snapshot, seen):
            why = f'"{seen.drain.text}" was written over the reason "{memo.text}"'
            yield Action(Actions.RESTORE_DRAIN, Target.of_node(name), why, Drain(seen, memo.text))
        elif seen and _reason_to_keep(seen) is None:
            yield note(Forget(memo))


def _reason_to_keep(node: Node) -> str | None:
    drain = node.drain
    if drain is None or drain.cause is not None:
        return None
    if not (
        node.busy
        or node.drained_for(Purpose.NOTICE, Purpose.EVACUATING)
        or (node.report and node.report.notice)
    ):
        return None
    # Under these, the scheduler's own reason leads to the repair that the node needs.
    return None if node.drained_for(Purpose.REPAIRING, Purpose.MOUNT, Purpose.ROLLING) else drain.text
