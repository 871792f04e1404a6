"""An instance that `nodetender remove` has named is terminated once its node is closed and idle.

The wish is in the ledger rather than in the node's reason, which may be a person's and must stay so.
"""

from collections.abc import Iterator

from nodetender.model.decisions import Decision, note
from nodetender.model.records import Forget, InstanceRecord, Memo, Topic
from nodetender.model.snapshot import Snapshot
from nodetender.rules.pools.power_down import terminate
from nodetender.settings.root import Settings

_SLOWEST_READ = 60  # until then, a reading that shows the node open may be older than the wish


def removal(node: str, record: InstanceRecord, why: str, now: float) -> Memo:
    return Memo(Topic.REMOVED, node, now, text=why, data={"instance": record.id})


def terminate_removed(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, memo in snapshot.ledger.memos.get(Topic.REMOVED, {}).items():
        record, node = snapshot.ledger.backing.get(name), snapshot.node(name)
        if record is None or not snapshot.is_removed(record):
            yield note(Forget(memo))
        elif snapshot.scheduler is None or node is None:
            continue
        elif node.closure and snapshot.scheduler.is_idle(node):
            yield from terminate(snapshot, record, memo.text, "power_downs")
        elif node.closure is None and snapshot.now - memo.at > _SLOWEST_READ:
            yield note(Forget(memo))  # somebody has reopened it, and so wants it after all
