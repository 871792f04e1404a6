"""An instance that no launch of ours accounts for is either a node's, and adopted, or an orphan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.nodes import Node, Power
from nodetender.model.records import InstanceRecord
from nodetender.model.snapshot import Snapshot
from nodetender.rules.machines import is_at
from nodetender.rules.pools.stopped import is_kept
from nodetender.settings.root import Settings


def adopt(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    if snapshot.scheduler is None:
        return
    strangers: dict[str | None, list[InstanceRecord]] = defaultdict(list)
    for record in snapshot.ledger.instances.values():
        if record.exists and not record.backs_node and record.terminate_at is None:
            strangers[record.node].append(record)
    for name, records in strangers.items():
        node, pool = snapshot.node(name), settings.pool_of.get(name or "")
        backer = snapshot.ledger.backing.get(name or "")
        chosen = None
        if node and backer is None:
            chosen = _instance_of(node, [r for r in records if _may_back(settings, node, r)])
            chosen = chosen or _kept(snapshot, settings, records)
        elif node and backer:
            chosen = _successor(node, backer, records)
        if node and chosen:
            up_at = chosen.up_at or (snapshot.now if node.power is Power.ON else None)
            adopted = replace(
                chosen, backs_node=True, orphan_since=None, pool=pool or chosen.pool, up_at=up_at
            )
            why = f"it carries the cluster's tag and is node {name}, but the ledger had no launch for it"
            replaced = [replace(backer, backs_node=False)] if backer else []
            yield note(*replaced, adopted, Target.of_instance(adopted).event(snapshot.now, "adopted", why))
        if node or not pool:  # a pool node that the scheduler hides may yet be in use
            for record in records:
                sighting = snapshot.provider(record.provider).sighting(record.id)
                if sighting and record is not chosen and record.orphan_since is None:
                    yield note(replace(record, orphan_since=sighting[1]))


def _may_back(settings: Settings, node: Node, record: InstanceRecord) -> bool:
    """A node that has left the pool of this provider keeps the instance that it runs on."""
    pool = settings.pools.get(settings.pool_of.get(node.name, ""))
    return (pool is not None and pool.provider == record.provider) or is_at(record, node)


def _instance_of(node: Node, candidates: Sequence[InstanceRecord]) -> InstanceRecord | None:
    """The tag names the node. The address only chooses among instances that bear the same name."""
    if node.power is Power.WANTED:
        return next((r for r in candidates if r.alive and r.orphan_since is None), None)
    if node.power is not Power.ON:
        return None
    if node.address is not None:
        candidates = [record for record in candidates if record.address == node.address]
    # A stopped namesake may have left its address to an instance that the listing does not show yet.
    candidates = [record for record in candidates if record.alive]
    return candidates[0] if len(candidates) == 1 else None


def _kept(
    snapshot: Snapshot, settings: Settings, candidates: Sequence[InstanceRecord]
) -> InstanceRecord | None:
    """A stopped instance that is kept goes on holding its node's name."""
    record, *others = candidates
    return (
        record if not others and record.orphan_since is None and is_kept(snapshot, settings, record) else None
    )


def _successor(
    node: Node, backer: InstanceRecord, candidates: Sequence[InstanceRecord]
) -> InstanceRecord | None:
    """An old ledger names an instance that is gone, while the node runs, or boots, on a later one."""
    if backer.alive and backer.missing_since is None:
        return None
    if backer.exists and node.power is not Power.ON:
        return None  # a new instance may be missing from the listing, and a stopped one may be kept
    if node.power is Power.ON:
        candidates = [record for record in candidates if is_at(record, node)]
    return _instance_of(node, [record for record in candidates if record.missing_since is None])
