"""A tagged instance that backs no node is terminated, once seen so twice, a grace period apart."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nodetender.model.decisions import Decision, Inference, LookAgain, Report, Target
from nodetender.model.nodes import Node, Power
from nodetender.model.records import InstanceRecord
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.pools.power_down import terminate
from nodetender.settings.pools import ORPHAN_GRACE
from nodetender.settings.root import Settings
from nodetender.text import duration


def reap_orphans(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    strays = [
        record for record in snapshot.ledger.instances.values() if record.exists and not record.backs_node
    ]
    if snapshot.scheduler is None or not strays:
        return
    by_address = defaultdict(list)
    for node in snapshot.scheduler.nodes.values():
        by_address[node.address].append(node)
    for record in strays:
        target = Target.of_instance(record)
        sighting = snapshot.provider(record.provider).sighting(record.id)
        if sighting is None:
            continue
        if doubt := _doubt(snapshot, snapshot.scheduler, settings, record, by_address):
            yield Report("stray", target, f"it backs no node that we know of, but {doubt}; left alone")
        elif record.orphan_since is not None:
            pool = settings.pools.get(record.pool or settings.pool_of.get(record.node or "", ""))
            grace = pool.orphan_grace if pool else ORPHAN_GRACE
            # Time that this controller did not witness may have been a jump of the clock.
            due = max(record.orphan_since, snapshot.provider(record.provider).counted_at) + grace
            if sighting[1] >= due and sighting[1] > record.orphan_since:
                why = f"orphan: it has backed no node for {duration(grace)}"
                yield from terminate(snapshot, record, why, "orphans", Inference.ORPHANED)
            else:
                yield Report("orphan", target, f"it backs no node, and is terminated after {duration(grace)}")
                if due > snapshot.now:
                    yield LookAgain(due - snapshot.now, record.provider)


def _doubt(
    snapshot: Snapshot,
    scheduler: SchedulerView,
    settings: Settings,
    record: InstanceRecord,
    by_address: Mapping[str | None, Sequence[Node]],
) -> str | None:
    """Names and addresses prove nothing, but either is ground enough to spare an instance."""
    named = scheduler.nodes.get(record.node or "")
    if named is None and record.node in settings.pool_of:
        return f"the scheduler does not list {record.node}"
    for node in filter(None, (named, *(by_address.get(record.address, ()) if record.address else ()))):
        if not node.understood:
            return f"{node.name} is in a state that nodetender does not know"
        backer = snapshot.ledger.backing.get(node.name)
        served = backer and backer.alive and backer.address and backer.address == node.address
        in_use = node.power is Power.ON or (node.powered and node.name not in settings.pool_of)
        if record.alive and in_use and not served:
            return f"it may be what runs {node.name}"
    return None
