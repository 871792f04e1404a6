"""A drain that is not for these rules to undo stays so, even after the scheduler has written over its reason.

When a kill or an epilog fails, Slurm replaces an administrator's "bad DIMM" with its own words. That takes a
job, so it is enough to remember the reasons of busy nodes.
"""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision, Target, note
from nodetender.model.node_calls import Close
from nodetender.model.nodes import Cause, Closer, Node, Purpose
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings

_TOPIC = "closed while busy"
_OVERWRITING = (Cause.KILL_FAILED, Cause.SCRIPT_FAILED, Cause.LAUNCH_FAILED)


def was_overwritten(snapshot: Snapshot, node: Node) -> bool:
    return node.closed_because(*_OVERWRITING) and snapshot.memo(_TOPIC, node.name) is not None


def keep_others_reasons(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    memos = snapshot.ledger.memos.get(_TOPIC, {})
    for node in snapshot.scheduler.nodes.values():
        reason = _reason_to_keep(node)
        if reason is not None and (node.name not in memos or memos[node.name].text != reason):
            yield note(Memo(_TOPIC, node.name, snapshot.now, text=reason))
    for name, memo in memos.items():
        seen = snapshot.node(name)
        if seen and seen.closure and was_overwritten(snapshot, seen):
            why = f'the scheduler wrote "{seen.closure.text}" over the reason "{memo.text}"'
            yield Action("restore-drain", Target.of_node(name), why, "drains", Close(seen, memo.text))
        elif seen and _reason_to_keep(seen) is None:
            yield note(Forget(memo))


def _reason_to_keep(node: Node) -> str | None:
    closure = node.closure
    if closure is None or not node.busy or closure.by is Closer.SCHEDULER:
        return None
    return None if node.closed_for(Purpose.REPAIRING, Purpose.MOUNT) else closure.text
