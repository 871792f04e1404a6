"""Nodes whose instance should take no further job."""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision, Target
from nodetender.model.node_calls import Retire
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings


def retire_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, record in snapshot.ledger.backing.items():
        node, pool = snapshot.node(name), settings.pools.get(record.pool or "")
        if node is None or node.power is not Power.ON or not record.alive:
            continue
        # An impaired machine is often silent, and the scheduler may notice that before the provider does.
        if node.closure and not (record.trouble and node.closed_because(Cause.UNRESPONSIVE)):
            continue
        # The prolog closes a single-use node before its job starts. This is for when it did not.
        used = pool and pool.single_use and record.key in snapshot.ledger.runs
        if why := record.trouble or ("single use" if used else None):
            call = Retire(node, Purpose.RETIRING.reason(why))
            yield Action("retire", Target.of_node(name, record), why, "power_downs", call)
