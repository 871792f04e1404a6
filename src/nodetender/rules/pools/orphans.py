"""A tagged instance that backs no node is terminated, once seen so twice, a grace period apart."""

from collections.abc import Iterator

from nodetender.model.decisions import Decision, Inference, LookAgain, Report, Target
from nodetender.model.installation import installation_of
from nodetender.model.nodes import Power
from nodetender.model.records import InstanceRecord, Topic
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.books.sightings import doubted_end
from nodetender.rules.machines import is_at
from nodetender.rules.pools.power_down import terminate
from nodetender.rules.pools.stopped import is_kept
from nodetender.settings.pools import ORPHAN_GRACE
from nodetender.settings.root import Settings
from nodetender.text import duration


def reap_orphans(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    yield from filter(None, (doubted_end(snapshot, closed) for closed in snapshot.ledger.closed.values()))
    for record in snapshot.ledger.instances.values():
        if record.backs_node or not record.exists:
            continue
        target, sighting = Target.of_instance(record), snapshot.provider(record.provider).sighting(record.id)
        if sighting is None:
            continue
        if doubt := _doubt(snapshot, snapshot.scheduler, settings, record):
            yield Report("stray", target, f"it backs no node that we know of, but {doubt}; left alone")
        elif snapshot.memo(Topic.GIVEN_UP, record.id):
            why = "it was given up for lost, and may still run jobs that have started again elsewhere"
            yield from terminate(snapshot, record, why, "lost_nodes")
        elif record.orphan_since is not None:
            grace = grace_of(settings, record)
            # Time that this controller did not witness may have been a jump of the clock.
            due = max(record.orphan_since, snapshot.provider(record.provider).counted_at) + grace
            if sighting[1] >= due and sighting[1] > record.orphan_since:
                why = f"orphan: it has backed no node for {duration(grace)}"
                yield from terminate(snapshot, record, why, "orphans", Inference.ORPHANED)
            else:
                yield Report("orphan", target, f"it backs no node, and is terminated after {duration(grace)}")
                if due > snapshot.now:
                    yield LookAgain(due - snapshot.now, record.provider)


def grace_of(settings: Settings, record: InstanceRecord) -> float:
    pool = settings.pools.get(record.pool or settings.pool_of.get(record.node or "", ""))
    return pool.orphan_grace if pool else ORPHAN_GRACE


def _doubt(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, record: InstanceRecord
) -> str | None:
    """Names and addresses prove nothing, but either is ground enough to spare an instance."""
    if is_kept(snapshot, settings, record):
        return "it is stopped, and is kept"
    named = scheduler.nodes.get(record.node or "")
    if named is None and record.node in settings.pool_of:
        return f"the scheduler does not list {record.node}"
    known = record.up_at is not None or installation_of(record.token) == snapshot.installation
    if named is None and record.pool and record.pool not in settings.pools and not known:
        return f"neither its pool {record.pool} nor its node is this cluster's, so it may be another's"
    for node in filter(None, (named, *scheduler.nodes_at(record.address))):
        if not node.understood:
            return f"{node.name} is in a state that nodetender does not know"
        backer = snapshot.ledger.backing.get(node.name)
        served = backer and backer.alive and is_at(backer, node)
        if node.name in settings.pool_of:
            in_use = node.power is Power.ON and not (
                node.down and scheduler.is_idle(node) and record.orphan_since
            )
        else:
            in_use = node.powered
        if record.alive and in_use and not served:
            return f"it may be what runs {node.name}"
    return None
