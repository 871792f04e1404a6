"""The ledger follows the settings when pools and providers are renamed, reshaped or removed."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import SLOWEST_LISTING, InstanceState
from nodetender.model.nodes import Power
from nodetender.model.records import InstanceRecord, Memo, Topic
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.settings.root import Settings


def follow_settings(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    for record in snapshot.ledger.instances.values():
        pool = settings.pool_of.get(record.node or "")
        if record.provider not in settings.providers:
            yield _drop(snapshot.now, record)
        elif not record.backs_node or pool == record.pool:
            continue
        elif pool is not None:
            yield note(replace(record, pool=pool))
        elif snapshot.scheduler and _has_lost_its_node(snapshot.scheduler, record):
            why = f"its node {record.node} is in no pool any more, and is gone or is another machine now"
            event = Target.of_instance(record).event(snapshot.now, "released", why)
            yield note(replace(record, backs_node=False), event)
    for launch in snapshot.ledger.launches.values():
        # Until then its instances may turn up under the provider's new name.
        if launch.provider not in settings.providers and snapshot.now - launch.sent_at >= SLOWEST_LISTING:
            yield note(replace(launch, open=False))


def _has_lost_its_node(scheduler: SchedulerView, record: InstanceRecord) -> bool:
    node = scheduler.nodes.get(record.node or "")
    if node is None:
        return record.exists
    return node.power is Power.ON and record.up_at is not None and node.address not in (None, record.address)


def _drop(now: float, record: InstanceRecord) -> Note:
    """Marked as missing, it is taken up again should its provider come back."""
    if not record.exists:
        return note(replace(record, open=False))
    why = f"its provider {record.provider} is no longer in the settings"
    return note(
        replace(record, state=InstanceState.UNKNOWN, missing_since=now, open=False),
        Memo(Topic.UNWATCHED, record.id, now, text=why, data={"node": record.node}),
        Target.of_instance(record).event(now, "dropped", why),
    )
