"""The ledger follows the settings when pools and providers are renamed, reshaped or removed."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import SLOWEST_LISTING, Instance, InstanceState, Offering
from nodetender.model.nodes import Power
from nodetender.model.records import InstanceRecord, Memo, Topic, known_fields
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


def taken_up(snapshot: Snapshot, provider: str, instance: Instance) -> InstanceRecord | None:
    """The row that an instance had before its provider was renamed, or left the settings for a while."""
    memo = snapshot.memo(Topic.UNWATCHED, instance.id)
    if memo is None or instance.node not in (None, memo.data.get("node")):
        return None
    offering = Offering(**known_fields(Offering, memo.data["offering"]))
    now = {"provider": provider, "state": instance.state, "offering": offering, "recorded_at": snapshot.now}
    record = InstanceRecord(**known_fields(InstanceRecord, {**memo.data, **now}))
    launch = snapshot.ledger.launching.get(record.node or "")
    taken = record.node in snapshot.ledger.backing or (launch is not None and launch.token != record.token)
    # An instance that was missed when the provider came back may have been given a successor since.
    succeeded = any(
        other.at > memo.at and other.data.get("node") == record.node and other.data.get("backs_node")
        for other in snapshot.ledger.memos[Topic.UNWATCHED].values()
    )
    return replace(record, backs_node=record.backs_node and not (taken or succeeded))


def _has_lost_its_node(scheduler: SchedulerView, record: InstanceRecord) -> bool:
    node = scheduler.nodes.get(record.node or "")
    if node is None:
        return record.exists
    return node.power is Power.ON and record.up_at is not None and node.address not in (None, record.address)


def _drop(now: float, record: InstanceRecord) -> Note:
    """The memo keeps the row, for whichever provider lists the instance next."""
    if not record.exists:
        return note(replace(record, open=False))
    why = f"its provider {record.provider} is no longer in the settings"
    return note(
        replace(record, state=InstanceState.UNKNOWN, missing_since=now, open=False),
        Memo(Topic.UNWATCHED, record.id, now, text=why, data=asdict(record)),
        Target.of_instance(record).event(now, "dropped", why),
    )
