"""What follows an action that is only the first step of a repair."""

from collections.abc import Iterator

from nodetender.model.actions import Actions
from nodetender.model.calls import Ask
from nodetender.model.decisions import Action
from nodetender.model.snapshot import Snapshot
from nodetender.rules.node_faults import fault_of
from nodetender.settings.tables import Settings
from nodetender.text import duration

_INSPECTED = (
    Actions.ASK,
    Actions.DRAIN,
    Actions.EVACUATE,
    Actions.CLAIM,
    Actions.RESET_GPUS,
    Actions.BURN_IN,
)
_BOOTED = (Actions.REBOOT, Actions.SWITCH_OFF, Actions.SWITCH_ON)
_BACK_TO_POOL = "terminate what is left of its instance, and give the node back to its pool"
_FIXED = {
    Actions.LAUNCH.name: "give it its instance's address, so that its jobs start once it has booted",
    Actions.REPLACE.name: "terminate its instance, and launch another when a job needs the node",
    Actions.RETIRE.name: "terminate its instance once it is idle",
    Actions.CLEAR_JOBS.name: "leave the scheduler to requeue those jobs that allow it",
    Actions.PREPARE_REQUEUE.name: "hold the jobs that wait for it, cancel and requeue it, and release them",
}


def sequel(action: Action, snapshot: Snapshot, settings: Settings) -> Iterator[str]:
    """Each step completes "then nodetender would ..."."""
    pooled = action.target.name in settings.pool_of
    in_repair = action.type.key != "lost_nodes"
    if action.name in _FIXED:
        yield _FIXED[action.name]
    elif action.name in (each.name for each in _INSPECTED) and in_repair:
        yield from _node_repair(action, snapshot, settings)
    elif action.name in (each.name for each in _BOOTED):
        yield f"wait for it to boot, and {_return(settings)}"
        yield "set it aside for a person if it does not come back"
    elif action.name == Actions.FENCE.name:
        yield f"wait until its {'provider' if pooled else 'BMC'} confirms that it is off, and mark it down"
        yield _restart(settings)
        yield _BACK_TO_POOL if pooled else f"switch it on, and {_return(settings)}"
    elif action.name in (Actions.DOWN.name, Actions.PRESUME_LOST.name) and not action.fault:
        yield _restart(settings)
        yield from [_BACK_TO_POOL] * pooled


def _node_repair(action: Action, snapshot: Snapshot, settings: Settings) -> Iterator[str]:
    name, call = action.target.name, action.call
    node = snapshot.node(name)
    fault = node and fault_of(snapshot, settings, node, None)
    if isinstance(call, Ask) and call.question and call.question.kill:
        yield "have its agent kill what ended jobs left behind"
    yield _return(settings)
    if fault and fault.policy != "repair":
        remedy = "leave it to a person"
    elif name in settings.pool_of:
        remedy = "replace its instance once it is idle"
    elif name in settings.drains.rebootable:
        remedy = "reboot it once it is idle" + ", or switch it off and on" * (name in settings.power_of)
    else:
        remedy = "leave it to a person, since it is not in [drains] reboot_nodes"
    yield f"if it stays faulty, {remedy}"


def _return(settings: Settings) -> str:
    checked = " and passes the site's check" * bool(settings.drains.check)
    return f"return it to service once it has been clean for {duration(settings.drains.settle)}{checked}"


def _restart(settings: Settings) -> str:
    soon = ", and let them start without its delay" * (settings.repairs.restarts != "off")
    return f"leave the scheduler to requeue its jobs{soon}"
