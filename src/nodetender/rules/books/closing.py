"""Closing the rows that need no more watching, and forgetting what has expired."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import InstanceState
from nodetender.model.nodes import Power
from nodetender.model.records import Forget, InstanceRecord
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings


def close_books(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    ledger, now = snapshot.ledger, snapshot.now
    for record in ledger.instances.values():
        if record.provider not in settings.providers:
            why = f"its provider {record.provider} is no longer in the settings, so nobody watches it"
            event = Target.of_instance(record).event(now, "dropped", why, needs_person=record.exists)
            state = InstanceState.UNKNOWN if record.exists else record.state
            # Marked as missing, it is taken up again should the provider come back.
            yield note(replace(record, state=state, missing_since=now, open=False), event)
        elif not record.exists and _node_is_dealt_with(snapshot, settings, record):
            yield note(replace(record, open=False))
    for launch in ledger.launches.values():
        if launch.pool not in settings.pools or launch.provider not in settings.providers:
            yield note(replace(launch, open=False))
    memos = (memo for by_subject in ledger.memos.values() for memo in by_subject.values())
    yield from (note(Forget(memo)) for memo in memos if memo.until is not None and memo.until <= now)
    yield from (note(Forget(spending)) for spending in ledger.spendings.values() if spending.until <= now)


def _node_is_dealt_with(snapshot: Snapshot, settings: Settings, record: InstanceRecord) -> bool:
    if not record.backs_node or record.node is None or record.node not in settings.pool_of:
        return True
    if snapshot.scheduler is None:
        return False
    node = snapshot.scheduler.nodes.get(record.node)
    return node is None or (node.understood and node.power is not Power.ON)
