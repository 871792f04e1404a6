"""`add`: have the scheduler want pool nodes. The controller then launches them as it does any other."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from nodetender.commands.guarded import Overtaken, carry_out, look_in_full, refusal_of
from nodetender.errors import NodetenderError, UsageError
from nodetender.model.actions import Actions
from nodetender.model.calls import PowerUp
from nodetender.model.decisions import Action, Target
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import TAKING_DOWN
from nodetender.rules.supply import nodes_of, obstacle, supply_of
from nodetender.settings.mistakes import suggestion
from nodetender.settings.tables import Settings
from nodetender.text import counted

_PATIENCE = 60  # for a name whose last instance is still being cleared away


@dataclass(frozen=True)
class Added:
    started: Sequence[str] = ()
    already: Sequence[str] = ()  # up, or on their way


def add_nodes(settings: Settings, pool: str, count: int, name: str | None, who: str, *, waits: bool) -> Added:
    """All or none. `waits` if a controller is there to free a name meanwhile."""
    try:
        return _add(settings, pool, count, name, who, waits=waits)
    except Overtaken:
        if name is None:
            raise  # some of the others may have been started
        # Most likely the scheduler has just powered it up for a job, which a second look shows.
        return _add(settings, pool, count, name, who, waits=waits)


def _add(settings: Settings, pool: str, count: int, name: str | None, who: str, *, waits: bool) -> Added:
    if pool not in settings.pools:
        raise UsageError(f"there is no pool {pool!r}{suggestion(pool, settings.pools)}")
    if name is not None and settings.pool_of.get(name) != pool:
        raise UsageError(f"pool {pool} has no node {name!r}")
    deadline = time.monotonic() + (_PATIENCE if waits else 0)
    snapshot, _ = look_in_full(settings)
    while name and _is_being_cleared(snapshot, settings, name) and time.monotonic() < deadline:
        time.sleep(1)
        snapshot, _ = look_in_full(settings)
    named = snapshot.node(name)
    # One that is off and holds a job is about to be powered up for that job.
    coming = named and (named.powered or named.busy) and not named.drain
    if named and coming and not _is_being_cleared(snapshot, settings, named.name):
        return Added(already=[named.name])

    _check_room(snapshot, settings, pool, count)
    candidates = [node for node in nodes_of(snapshot, settings, pool) if name in (None, node.name)]
    actions = [
        Action(Actions.ADD, Target.of_node(n.name, pool=pool), f"{who} asked", PowerUp(n), retry_delay=None)
        for n in candidates
    ]
    hindrances = {node.name: why for node in candidates if (why := _hindrance(snapshot, node))}
    hindrances = refusal_of(actions, snapshot, settings) | hindrances
    chosen = [action for action in actions if action.target.name not in hindrances][:count]
    if len(chosen) < count:
        raise NodetenderError(_shortage(pool, name, len(chosen), hindrances))
    carry_out(chosen, snapshot, settings)
    return Added(started=[action.target.name for action in chosen])


def _check_room(snapshot: Snapshot, settings: Settings, pool: str, count: int) -> None:
    supply = supply_of(snapshot, settings, pool)
    room = max(supply.room - len(supply.unserved), 0)
    if supply.obstacle:
        raise NodetenderError(f"nothing was added: {supply.obstacle}; see `nodetender status`")
    if count > room:
        cap = counted(settings.pools[pool].cap, "instance")
        raise NodetenderError(f"nothing was added: pool {pool} holds at most {cap}, and has room for {room}")


def _is_being_cleared(snapshot: Snapshot, settings: Settings, name: str) -> bool:
    """True if the controller is about to free this name."""
    node, record = snapshot.node(name), snapshot.ledger.backing.get(name)
    if node is None or node.drained_by_others or node.drained_for(Purpose.SET_ASIDE):
        return False
    if name in snapshot.ledger.repairs_of(TAKING_DOWN):
        return True
    if record:
        return not record.alive or record.terminate_at is not None or not node.powered
    if node.power is Power.ON or obstacle(snapshot, settings.pool_of[name]):
        return False
    return node.power is Power.POWERING_DOWN or node.leaving or node.drain is not None


def _hindrance(snapshot: Snapshot, node: Node) -> str | None:
    if node.drain:
        return f"it is drained: {node.drain.text}"
    if node.powered:
        return "it is in use"
    ledger = snapshot.ledger
    lingers = node.name in ledger.backing or node.name in ledger.repairs_of(TAKING_DOWN)
    free = node.power is Power.OFF and not (lingers or node.busy or node.leaving)
    return None if free else "its last instance is still being cleared away"


def _shortage(pool: str, name: str | None, free: int, hindrances: dict[str, str]) -> str:
    if name:
        return f"cannot add {name}: {hindrances.get(name, 'the scheduler does not list it')}"
    some = "".join(f"; {node}: {why}" for node, why in list(hindrances.items())[:3])
    return f"nothing was added: pool {pool} has {counted(free, 'free name')}{some}"
