"""A pool keeps its first `min_instances` nodes running."""

from collections.abc import Iterator
from itertools import islice

from nodetender.model.decisions import Action, Decision, Target
from nodetender.model.node_calls import PowerUp
from nodetender.model.nodes import Power, Purpose
from nodetender.model.snapshot import Snapshot
from nodetender.rules.pools.supply import nodes_of, obstacle
from nodetender.settings.root import Settings


def keep_minimum(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, pool in settings.pools.items():
        if obstacle(snapshot, name):
            continue
        nodes = nodes_of(snapshot, settings, name)
        usable = (
            node for node in nodes if not node.closed_by_others and not node.closed_for(Purpose.SET_ASIDE)
        )
        for node in islice(usable, pool.min_instances):
            free = (
                not (node.busy or node.leaving or node.closure) and node.name not in snapshot.ledger.backing
            )
            if node.power is Power.OFF and free:
                why = f"pool {name} keeps at least {pool.min_instances} running"
                yield Action("power-up", Target.of_node(node.name, pool=name), why, "launches", PowerUp(node))
