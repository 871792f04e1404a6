"""An instance that no launch of ours accounts for is either a node's, and adopted, or an orphan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.decisions import Note, Target, note
from nodetender.model.nodes import Node, Power
from nodetender.model.records import InstanceRecord
from nodetender.model.snapshot import Snapshot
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
        chosen = None
        if node and pool and node.name not in snapshot.ledger.backing:
            chosen = _instance_of(node, [r for r in records if r.provider == settings.pools[pool].provider])
        if node and chosen:
            up_at = chosen.up_at or (snapshot.now if node.power is Power.ON else None)
            adopted = replace(chosen, backs_node=True, orphan_since=None, pool=pool, up_at=up_at)
            why = f"it carries the cluster's tag and is node {name}, but the ledger had no launch for it"
            yield note(adopted, Target.of_instance(adopted).event(snapshot.now, "adopted", why))
        if node or not pool:  # a pool node that the scheduler hides may yet be in use
            for record in records:
                sighting = snapshot.provider(record.provider).sighting(record.id)
                if sighting and record is not chosen and record.orphan_since is None:
                    yield note(replace(record, orphan_since=sighting[1]))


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
