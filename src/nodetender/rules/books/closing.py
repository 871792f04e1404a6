"""Closing the rows that need no more watching, and forgetting what has expired."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import InstanceState
from nodetender.model.nodes import Power
from nodetender.model.records import Forget, InstanceRecord
from nodetender.model.snapshot import Snapshot
from nodetender.rules.pools.stopped import is_stopped_for_keeping
from nodetender.settings.root import Settings

_TERMINATING_SECONDS = 120  # by then a termination that was accepted shows in the listing


def close_books(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    ledger, now = snapshot.ledger, snapshot.now
    for record in ledger.instances.values():
        if not record.exists and _node_is_dealt_with(snapshot, record):
            yield note(replace(record, open=False))
        elif record.terminate_at is not None and _is_wanted_after_all(snapshot, settings, record):
            why = (
                "its termination never took effect, and it is in service again, or is stopped and to be kept"
            )
            event = Target.of_instance(record).event(now, "spared", why)
            yield note(replace(record, terminate_at=None, end_reason=None), event)
    memos = (memo for by_subject in ledger.memos.values() for memo in by_subject.values())
    yield from (note(Forget(memo)) for memo in memos if memo.until is not None and memo.until <= now)
    yield from (note(Forget(spending)) for spending in ledger.spendings.values() if spending.until <= now)


def _is_wanted_after_all(snapshot: Snapshot, settings: Settings, record: InstanceRecord) -> bool:
    node, sighting = snapshot.node(record.node), snapshot.provider(record.provider).sighting(record.id)
    if node is None or sighting is None or Target.of_instance(record) in snapshot.in_flight:
        return False
    lives_on = sighting[1] > (record.terminate_at or 0) + _TERMINATING_SECONDS
    serving = record.backs_node and node.power is Power.ON and node.closure is None and node.reachable
    running = record.state is InstanceState.RUNNING
    return lives_on and ((running and serving) or is_stopped_for_keeping(snapshot, settings, record))


def _node_is_dealt_with(snapshot: Snapshot, record: InstanceRecord) -> bool:
    if not record.backs_node or record.node is None:
        return True
    if snapshot.scheduler is None:
        return False
    node = snapshot.scheduler.nodes.get(record.node)
    return node is None or (node.understood and node.power is not Power.ON)
