"""Every instance that a provider lists has a row, and the row follows the listing."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import Instance, InstanceState
from nodetender.model.records import InstanceRecord, Launch
from nodetender.model.snapshot import ProviderView, Snapshot
from nodetender.settings.root import Settings


def record_sightings(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    for record in snapshot.ledger.instances.values():
        if record.exists and (updated := _follow(record, snapshot.provider(record.provider), snapshot.now)):
            yield updated
    for provider, view in snapshot.providers.items():
        claimed: set[str] = set()
        for instance, seen_at in view.sightings.values():
            if (provider, instance.id) in snapshot.ledger.instances:
                continue
            pool = settings.pools.get(instance.pool or "")
            # Two providers may be set up over one account, and so list each other's instances.
            if pool is None or pool.provider == provider:
                yield from _first_sight(snapshot, provider, instance, seen_at, claimed)


def launched(snapshot: Snapshot, launch: Launch, instance: Instance, claimed: set[str]) -> InstanceRecord:
    """The row of an instance that a launch made. `claimed` gathers the nodes given one in this pass."""
    node = instance.node or ""
    backs_node = node in launch.nodes and node not in snapshot.ledger.backing and node not in claimed
    claimed.add(node)
    record = InstanceRecord(
        provider=launch.provider,
        id=instance.id,
        state=InstanceState.PENDING,
        launched_at=launch.created_at,
        recorded_at=snapshot.now,
        node=instance.node,
        pool=launch.pool,
        token=launch.token,
        offering=launch.offering,
        backs_node=backs_node,
    )
    return _as_seen(record, instance, snapshot.now)


def _first_sight(
    snapshot: Snapshot, provider: str, instance: Instance, seen_at: float, claimed: set[str]
) -> Iterator[Note]:
    closed = snapshot.ledger.closed.get((provider, instance.id))
    launch = snapshot.ledger.launches.get(instance.token or "")
    if closed:
        # An end that the provider confirmed is final; a listing that says otherwise is stale.
        if closed.missing_since is not None and seen_at > (closed.ended_at or 0):
            back = replace(closed, open=True, backs_node=False, orphan_since=seen_at, terminate_at=None)
            back = _as_seen(replace(back, ended_at=None, end_reason=None), instance, snapshot.now)
            why = "it was taken for gone, and is listed again"
            yield note(back, Target.of_instance(back).event(snapshot.now, "reappeared", why))
    elif launch and launch.provider == provider:
        yield note(launched(snapshot, launch, instance, claimed))
    elif instance.state is not InstanceState.TERMINATED:
        stranger = InstanceRecord(
            provider=provider,
            id=instance.id,
            state=instance.state,
            launched_at=instance.launched_at or seen_at,
            recorded_at=snapshot.now,
            node=instance.node,
            pool=instance.pool,
            token=instance.token,
        )
        yield note(_as_seen(stranger, instance, snapshot.now))


def _follow(record: InstanceRecord, view: ProviderView, now: float) -> Note | None:
    sighting, census = view.sighting(record.id), view.census
    if sighting and sighting[1] >= record.recorded_at:
        updated = _as_seen(record, sighting[0], now)
        if updated is record:
            return None
        updated = replace(updated, recorded_at=sighting[1])  # so that an older census cannot take it back
        if record.alive and not updated.alive:
            return note(updated, Target.of_instance(record).event(now, "ended", updated.end_reason or ""))
        return note(updated)
    if census and census.complete and census.began_at > record.recorded_at and record.missing_since is None:
        return note(replace(record, missing_since=census.began_at, recorded_at=census.began_at))
    return None


def _as_seen(record: InstanceRecord, instance: Instance, now: float) -> InstanceRecord:
    ended_at, reason = record.ended_at, record.end_reason
    if instance.state.ended:
        ended_at = ended_at or instance.ended_at or now
        stopped = instance.state is InstanceState.STOPPED
        reason = reason or instance.reason or ("stopped" if stopped else "terminated by somebody else")
    elif instance.state is not InstanceState.UNKNOWN and record.terminate_at is None:
        ended_at = reason = None  # it may have been started again
    seen = (instance.state, instance.address or record.address, instance.trouble, None, ended_at, reason)
    kept = (
        record.state,
        record.address,
        record.trouble,
        record.missing_since,
        record.ended_at,
        record.end_reason,
    )
    if seen == kept:
        return record
    return replace(
        record,
        state=instance.state,
        address=instance.address or record.address,
        trouble=instance.trouble,
        missing_since=None,
        ended_at=ended_at,
        end_reason=reason,
    )
