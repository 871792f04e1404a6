"""Putting back what Slurm wipes from a pool node in the course of power saving.

An instance that boots after its node was powered down costs the node its reason. It stays closed, and would
pass for a person's, or for a crash. So the reason is remembered: ours while an instance of that name may
still turn up, and a person's always, since even an instance that was taken for gone can come back.
"""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision, Target, note
from nodetender.model.node_calls import Close
from nodetender.model.nodes import Cause, Node, Power, Purpose
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import Snapshot
from nodetender.rules.pools.lost_nodes import kept_reason
from nodetender.settings.root import Settings

_TOPIC = "closed while off"
_ASIDE = "set aside while on"
_LATE = Purpose.LOST.reason("its instance booted after it had been given up")
_UNKNOWN = Purpose.SET_ASIDE.reason("it was closed, and the scheduler has lost the reason")


def restore_wiped_reasons(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or not snapshot.scheduler.keeps_reasons:
        return
    memos = snapshot.ledger.memos.get(_TOPIC, {})
    haunted = {record.node for record in snapshot.ledger.instances.values() if record.exists}
    for name in {**settings.pool_of, **snapshot.ledger.backing, **memos}:  # some may have left their pool
        node, memo = snapshot.node(name), memos.get(name)
        if node is None:
            continue
        overwritten = node.closed_because(Cause.REBOOTED) and (memo or node.drain_to_keep)
        if overwritten or (_was_wiped(node) and (node.powered or memo)):
            why = "the scheduler wiped its reason when an instance booted unasked"
            call = Close(node, memo.text if memo else node.drain_to_keep or _UNKNOWN)
            yield Action("restore-reason", Target.of_node(name), why, "lost_nodes", call, continues=True)
        elif node.closure and not node.powered and (name in haunted or kept_reason(node.closure)):
            reason = kept_reason(node.closure) or _LATE
            if memo is None or memo.text != reason:
                yield note(Memo(_TOPIC, name, snapshot.now, text=reason))
        elif memo:
            yield note(Forget(memo))


def keep_nodes_set_aside(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """With idle_on_node_suspend, powering a node down opens it.

    A reason that is left over proves nothing, since a resume can leave one too. So the node must have been
    seen closed just before.
    """
    if snapshot.scheduler is None or not snapshot.scheduler.keeps_reasons:
        return
    memos = snapshot.ledger.memos.get(_ASIDE, {})
    for name in settings.pool_of:
        node, memo = snapshot.node(name), memos.get(name)
        if node and node.closure and node.power is Power.ON and node.closed_for(Purpose.SET_ASIDE):
            if memo is None:
                yield note(Memo(_ASIDE, name, snapshot.now, text=node.closure.text))
        elif node and memo and node.power is Power.RELEASED and node.erased_closure:
            why = "powering it down opened it, and only a person may do that"
            yield Action("keep-drain", Target.of_node(name), why, "drains", Close(node, memo.text))
        elif node and memo:
            yield note(Forget(memo))


def _was_wiped(node: Node) -> bool:
    """Nobody can close a node without a reason, except by asking for it to be powered down."""
    return node.closure is not None and not node.closure.text and not node.leaving
