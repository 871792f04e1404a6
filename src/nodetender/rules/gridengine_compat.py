"""Steps that Slurm takes by itself and Grid Engine does not."""

from collections.abc import Iterator

from nodetender.model.actions import Actions
from nodetender.model.calls import PowerDown, Resume
from nodetender.model.decisions import Action, Decision, Target
from nodetender.model.nodes import Power
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import TAKING_DOWN
from nodetender.settings.tables import Settings

_DRAINING_SECONDS = 15  # a drain is noted a moment before it is in force


def give_up_on_late_boots(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or snapshot.scheduler.wakes_nodes:
        return
    under_way = snapshot.ledger.repairs_of(TAKING_DOWN)
    for name, pool in settings.pool_of.items():
        node = snapshot.node(name)
        if node and node.power is Power.POWERING_UP and node.down and name not in under_way:
            target = Target.of_node(name, snapshot.ledger.backing.get(name), pool)
            yield Action(Actions.POWER_DOWN, target, "it has not come up in time", PowerDown(node))


def forget_lifted_drains(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Drop our note of a drain that a person has lifted, or their next drain would pass for ours."""
    if snapshot.scheduler is None or snapshot.scheduler.keeps_reasons:
        return
    for node in snapshot.scheduler.nodes.values():
        lifted = node.erased_drain
        if lifted and node.understood and snapshot.now - (lifted.since or 0) > _DRAINING_SECONDS:
            target = Target.of_node(node.name, snapshot.ledger.backing.get(node.name))
            why = f"somebody has reopened it, which ends the closure: {lifted.text}"
            yield Action(Actions.CLEAR_REASON, target, why, Resume(node), continues=True)
