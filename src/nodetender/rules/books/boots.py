"""Which instances came up, which never did, and when a pool has had too many of those."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import NO_CAPACITY, PREEMPTED
from nodetender.model.nodes import Cause, Closer, Node, Power
from nodetender.model.records import InstanceRecord, Memo, Topic, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.pools import supply
from nodetender.settings.root import Settings
from nodetender.text import duration

_BOOTS = "boots"  # for a pool: when its last good launch was, and the launches that have failed since
_COUNTED = "boot failed"  # for an instance: it has been counted
_MOST_FAILED_LAUNCHES = 3
_REST_SECONDS = 60


def record_boots(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    if snapshot.scheduler is None:
        return
    up, failed = defaultdict(list), defaultdict(list)
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if node is None or record.up_at is not None or record.pool is None:
            continue
        if _has_come_up(node, record):
            up[record.pool].append(record)
            why = f"{record.id} came up {duration(snapshot.now - record.launched_at)} after its launch"
            event = Target.of_node(name, record).event(snapshot.now, "up", why)
            yield note(replace(record, up_at=snapshot.now), event)
        elif _has_failed(snapshot.scheduler, node, record, snapshot.now) and not snapshot.memo(
            _COUNTED, record.id
        ):
            failed[record.pool].append(record)
            yield note(*_failure(snapshot, name, record))
    for pool in sorted(up.keys() | failed.keys()):
        yield note(*_tally(snapshot, pool, up[pool], failed[pool]))


def _has_come_up(node: Node, record: InstanceRecord) -> bool:
    registered = node.power is Power.ON and not node.closed_because(Cause.INVALID_REGISTRATION)
    too_late = node.down and (record.alive or record.terminate_at is not None)
    return registered and not too_late


def _has_failed(scheduler: SchedulerView, node: Node, record: InstanceRecord, now: float) -> bool:
    if record.terminate_at is not None:
        return False
    if node.power is Power.WANTED:
        return not record.alive
    given_up = node.power is not Power.ON and node.closure is not None and node.closure.by is Closer.SCHEDULER
    # One that waited for room in its pool was launched too late to stand a chance.
    return given_up and now - record.launched_at >= scheduler.boot_timeout / 2


def _failure(snapshot: Snapshot, name: str, record: InstanceRecord) -> Iterator[Write]:
    now = snapshot.now
    why = f"{record.id} never came up" + (f" ({record.end_reason})" if record.end_reason else "")
    yield Target.of_node(name, record).event(now, "boot-failed", why)
    yield Memo(_COUNTED, record.id, now, now + 86400)
    if record.alive:
        yield Memo(supply.RESTING, name, now, now + _REST_SECONDS)  # so that its job goes to another


def _tally(
    snapshot: Snapshot, pool: str, up: Sequence[InstanceRecord], failed: Sequence[InstanceRecord]
) -> Iterator[Write]:
    """Launches are counted, not instances: one hiccup can take a whole batch."""
    memo = snapshot.memo(_BOOTS, pool)
    good = max([memo.data.get("good", 0) if memo else 0, *(record.launched_at for record in up)])
    bad = {*(memo.data.get("bad", ()) if memo else ()), *(record.launched_at for record in failed)}
    bad = {launched_at for launched_at in bad if launched_at > good}
    last = failed[-1] if failed else None
    too_many = len(bad) >= _MOST_FAILED_LAUNCHES
    if last and (last.end_reason == NO_CAPACITY or (too_many and last.end_reason == PREEMPTED)):
        yield from supply.avoid(snapshot, pool, [last.offering], "its instances end before they come up")
        bad.clear()
    elif last and too_many and not snapshot.memo(Topic.POOL_STOPPED, pool):
        yield supply.stop(
            snapshot, pool, f"{len(bad)} launches in a row never booted, the last being {last.id}"
        )
        bad.clear()
    yield Memo(_BOOTS, pool, snapshot.now, data={"good": good, "bad": sorted(bad)})
