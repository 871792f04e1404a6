"""What a pool can launch now: its room, the offerings that still have capacity, and whether it is stopped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodetender.model.decisions import Target
from nodetender.model.instances import Offering
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Memo, Write
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import BackOff, Topic
from nodetender.settings.tables import Settings
from nodetender.text import duration

_LONGEST_BACKOFF = 600
_REMEMBERED = 600  # how long after a back-off the next one is still twice as long


@dataclass(frozen=True)
class Supply:
    pool: str
    room: int  # instances that may still be launched
    unserved: Sequence[Node]  # powering up, with neither an instance nor a launch
    offering: Offering | None
    obstacle: str | None  # why nothing can be launched, whatever the room


def supply_of(snapshot: Snapshot, settings: Settings, pool: str) -> Supply:
    ledger = snapshot.ledger
    pool_of = settings.pool_of  # a row may still bear its pool's old name
    existing = sum(pool_of.get(r.node or "", r.pool) == pool and r.exists for r in ledger.instances.values())
    launching = sum(
        pool_of.get(node, launch.pool) == pool and node not in ledger.backing
        for node, launch in ledger.launching.items()
    )
    unserved = [
        node
        for node in nodes_of(snapshot, settings, pool)
        if node.power is Power.POWERING_UP
        and not node.down
        and node.name not in ledger.backing
        and node.name not in ledger.launching
    ]
    return Supply(
        pool=pool,
        room=settings.pools[pool].cap - existing - launching,
        unserved=unserved,
        offering=_best_offering(snapshot, pool),
        obstacle=obstacle(snapshot, pool),
    )


def obstacle(snapshot: Snapshot, pool: str) -> str | None:
    if snapshot.memo(Topic.POOL_STOPPED, pool):
        return f"pool {pool} is stopped"
    return None if _best_offering(snapshot, pool) else f"pool {pool} has no capacity for now"


def nodes_of(snapshot: Snapshot, settings: Settings, pool: str) -> Iterator[Node]:
    """The pool's nodes whose state is known."""
    listed = snapshot.scheduler.nodes if snapshot.scheduler else {}
    return (node for name in settings.pools[pool].nodes if (node := listed.get(name)) and node.understood)


def avoid(
    snapshot: Snapshot, pool: str, offerings: Sequence[Offering], why: str, quota_seconds: float | None = None
) -> Iterator[Write]:
    """Leave these offerings alone for a while, and for twice as long if it happens again."""
    fresh = [offering for offering in offerings if quota_seconds or not _is_avoided(snapshot, pool, offering)]
    for offering in fresh:
        now, subject = snapshot.now, _subject(pool, offering)
        last = snapshot.recall(Topic.BACK_OFF, subject)
        seconds = quota_seconds or (min(2.0 * last.seconds, _LONGEST_BACKOFF) if last else BackOff().seconds)
        back_off = BackOff(seconds, bool(quota_seconds))
        yield Topic.BACK_OFF.memo(subject, now, back_off, until=now + seconds + _REMEMBERED, text=why)
        what = f"no capacity for {offering}" if str(offering) else "no capacity"
        yield Target.of_pool(pool).event(now, "back-off", f"{what} ({why}); next try in {duration(seconds)}")


def stop(snapshot: Snapshot, pool: str, why: str) -> Memo:
    return Memo(Topic.POOL_STOPPED, pool, snapshot.now, text=why)


def is_over_quota(snapshot: Snapshot, pool: str, offering: Offering) -> bool:
    memo = snapshot.memo(Topic.BACK_OFF, _subject(pool, offering))
    return memo is not None and Topic.BACK_OFF.read(memo).quota and _is_avoided(snapshot, pool, offering)


def _best_offering(snapshot: Snapshot, pool: str) -> Offering | None:
    return next((o for o in snapshot.offerings[pool] if not _is_avoided(snapshot, pool, o)), None)


def _is_avoided(snapshot: Snapshot, pool: str, offering: Offering) -> bool:
    memo = snapshot.memo(Topic.BACK_OFF, _subject(pool, offering))
    return memo is not None and snapshot.now < memo.at + Topic.BACK_OFF.read(memo).seconds


def _subject(pool: str, offering: Offering) -> str:
    return f"{pool} {offering}".rstrip()
