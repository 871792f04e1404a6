"""Changing nodes with `scontrol update`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nodetender.batches import batches
from nodetender.model import node_calls as calls
from nodetender.model.node_calls import NodeCall
from nodetender.model.nodes import Node, Power
from nodetender.model.ports import OVERTAKEN, SchedulerError
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.extra import with_report
from nodetender.schedulers.slurm.nodes import read_node_states
from nodetender.schedulers.slurm.reasons import as_reason
from nodetender.schedulers.slurm.tools import SlurmTools

_BATCH = 1000  # names in one command; the kernel limits an argument to 128 KiB

Updates = tuple[tuple[str, ...], ...]  # the arguments of one `scontrol update` after another


def change_nodes(tools: SlurmTools, wanted: Sequence[NodeCall]) -> Mapping[NodeCall, str]:
    """The error of each call that failed."""
    if not wanted:
        return {}
    # Slurm has no compare-and-set. A last look narrows the race with a person's drain to milliseconds.
    try:
        current = read_node_states(tools, [call.node.name for call in wanted])
    except SchedulerError as error:
        return dict.fromkeys(wanted, str(error))
    errors: dict[NodeCall, str] = {}
    alike: dict[Updates, list[NodeCall]] = defaultdict(list)
    for call in wanted:
        node = current.get(call.node.name)
        if isinstance(call, calls.PostReport) and node is None:
            errors[call] = f"Slurm shows no node {call.node.name}"
        elif node is None or _is_overtaken(call, node):
            errors[call] = OVERTAKEN
        else:
            alike[_updates(call, node)].append(call)
    for updates, group in alike.items():
        for batch in batches(group, _BATCH):
            try:
                _update(tools, batch, updates)
            except SchedulerError as error:
                errors.update(dict.fromkeys(batch, str(error)))
    return errors


def _is_overtaken(call: NodeCall, now: Node) -> bool:
    seen = call.node
    if isinstance(call, calls.PostReport):
        return False
    if isinstance(call, calls.GiveAddress | calls.MarkSingleUse) and seen.powered and now.powered:
        return False  # it often registers just then, and needs these all the more
    if (seen.closure, seen.power, seen.rebooting) != (now.closure, now.power, now.rebooting):
        return True
    if now.in_maintenance and not seen.in_maintenance:
        return True
    return now.power is not Power.ON and now.busy and not seen.busy  # draining it now would requeue that job


def _update(tools: SlurmTools, batch: Sequence[NodeCall], updates: Updates) -> None:
    names = ",".join(call.node.name for call in batch)
    if isinstance(batch[0], calls.Reboot):
        tools.run("scontrol", "reboot", names)  # with ASAP, 22.05 would reopen the node unchecked
    addresses = [call.address for call in batch if isinstance(call, calls.GiveAddress)]
    for arguments in updates:
        tools.run(
            "scontrol", "update", f"nodename={names}", *(arguments or ["nodeaddr=" + ",".join(addresses)])
        )


def _updates(call: NodeCall, node: Node) -> Updates:
    match call:
        case calls.Close(reason=reason):
            return (_state("drain", reason),)
        case calls.Park(reason=reason):
            # Only a resume clears DOWN. It starts no scheduling pass, so the drain is in time.
            return (*([("state=resume",)] if node.closure else []), _state("drain", reason))
        case calls.Retire(reason=reason):
            return (_state("power_down_asap", reason),)
        case calls.MarkDown(reason=reason):
            return (_state("down", reason),)
        case calls.PowerDown():
            # Plain power_down would wait for a node that is still powering up. Forcing one that is not DOWN
            # leaves its jobs COMPLETING for minutes, and on 22.05 can wedge them as BadConstraints.
            return (_state("power_down_force", node.closure.text if node.closure else ""),)
        case calls.PowerUp():
            return (("state=power_up",),)
        case calls.Reboot():
            return ()  # it has a command of its own
        case calls.Reopen():
            return (("state=resume", *(_mark(node, marks.QUESTION, None) if node.question else ())),)
        case calls.GiveAddress():
            return ((),)  # the addresses differ, yet go into one command
    return (_text_update(call, node),)


def _text_update(call: NodeCall, node: Node) -> tuple[str, ...]:
    """The controller writes Comment and the agent Extra, so neither can undo what the other just wrote."""
    match call:
        case calls.MarkSingleUse(single_use=wanted):
            return _mark(node, marks.SINGLE_USE, "" if wanted else None)
        case calls.Ask(question=question):
            return _mark(node, marks.QUESTION, question.encode() if question else None)
        case calls.PostReport():
            return (f"extra={with_report(node.extra, call.over(node))}",)
    raise TypeError(f"Slurm has no {type(call).__name__}")


def _mark(node: Node, name: str, value: str | None) -> tuple[str, ...]:
    return (f"comment={marks.with_mark(node.comment, name, value)}",)


def _state(state: str, reason: str) -> tuple[str, ...]:
    # scontrol strips one pair of quotes, and would otherwise strip a reason's own.
    return (f"state={state}", f'reason="{as_reason(reason)}"') if reason else (f"state={state}",)
