"""Changing nodes with `scontrol update`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import quote

from nodetender.batches import batches
from nodetender.model import calls
from nodetender.model.calls import NodeCall
from nodetender.model.nodes import DrainedBy, Node, Power, Purpose
from nodetender.model.ports import OVERTAKEN, SchedulerError
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.marks import as_reason, with_report
from nodetender.schedulers.slurm.nodes import read_node_states
from nodetender.schedulers.slurm.tools import SlurmTools

_BATCH = 1000  # names in one command; the kernel limits an argument to 128 KiB
# Slurm ignores an empty reason, and from 23.11 to 25.11 a resume clears the old one only with accounting.
_NO_REASON = 'reason=" "'
_NOWHERE = "255.255.255.255"  # a connection to it fails at once, and sends nothing
_NO_INSTANCE = Purpose.LOST.reason("no instance is behind it")

Updates = tuple[tuple[str, ...], ...]  # the arguments of one `scontrol update` after another


def change_nodes(tools: SlurmTools, wanted: Sequence[NodeCall]) -> Mapping[NodeCall, str]:
    """The error of each call that failed."""
    errors = _look_and_update(tools, wanted, _updates)
    # These can be given no job from now on, so what the next look shows of their jobs stays true.
    withheld = [call for call in wanted if isinstance(call, calls.PowerDownAgain) and call not in errors]
    return errors | _look_and_update(tools, withheld, _power_down_again)


def _look_and_update(
    tools: SlurmTools, wanted: Sequence[NodeCall], updates_for: Callable[[NodeCall, Node], Updates]
) -> dict[NodeCall, str]:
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
            alike[updates_for(call, node)].append(call)
    for updates, group in alike.items():
        for batch in batches(group, _BATCH):
            try:
                _update(tools, batch, updates)
            except SchedulerError as error:
                errors.update(dict.fromkeys(batch, str(error)))
    return errors


def _is_overtaken(call: NodeCall, now: Node) -> bool:
    seen = call.node
    if seen.understood and not now.understood:
        return True  # a garbled row shows neither a person's drain nor the site's own text
    if isinstance(call, calls.PostReport):
        return False
    if isinstance(call, calls.GiveAddress | calls.MarkSingleUse) and seen.powered and now.powered:
        return False  # it often registers just then, and needs these all the more
    if (seen.drain, seen.power, seen.rebooting) != (now.drain, now.power, now.rebooting):
        return True
    if now.in_maintenance and not seen.in_maintenance:
        return True
    return now.power is not Power.ON and now.busy and not seen.busy  # draining it now would requeue that job


def _update(tools: SlurmTools, batch: Sequence[NodeCall], updates: Updates) -> None:
    names = ",".join(call.node.name for call in batch)
    if isinstance(batch[0], calls.Reboot):
        tools.run("scontrol", "reboot", names)  # with ASAP, 22.05 would resume the node unchecked
    addresses = [call.address if isinstance(call, calls.GiveAddress) else _NOWHERE for call in batch]
    for arguments in updates:
        tools.run(
            "scontrol", "update", f"nodename={names}", *(arguments or ["nodeaddr=" + ",".join(addresses)])
        )


def _updates(call: NodeCall, node: Node) -> Updates:
    match call:
        case calls.Drain(reason=reason):
            return (_state("drain", reason),)
        case calls.Park(reason=reason):
            # Clearing DOWN lets it take jobs. That starts no scheduling pass at once, so the drain is in
            # time.
            return (*([("state=idle",)] if node.down else []), _state("drain", reason))
        case calls.Retire(reason=reason):
            return (_state("power_down_asap", reason),)
        case calls.MarkDown(reason=reason, drain=drained):
            return (_state("down", reason), *([_state("drain", reason)] if drained else []))
        case calls.PowerDown(keep_drain=keep_drain):
            # Plain power_down would wait for a node that is still powering up. Forcing one that is not DOWN
            # leaves its jobs COMPLETING for minutes, and on 22.05 can wedge them as BadConstraints.
            drain = node.drain
            reason = drain.text if drain and drain.by is not DrainedBy.SCHEDULER else _NO_INSTANCE
            mark = _mark(node, marks.KEEP_DRAIN, quote(reason, safe="")) if keep_drain else ()
            # Until power saving gets to it, slurmctld may ping it. From 24.11 it then tries for 10 s to
            # resolve the name of each node that has no address, and answers nobody meanwhile.
            unplaced = node.elastic and node.power is Power.POWERING_UP and node.address is None
            return (*[()] * unplaced, (*_state("power_down_force", reason), *mark))
        case calls.PowerDownAgain():
            # The flag is set already. Setting it anew withholds the node from jobs, and unlike a drain
            # does nothing to one that has just got it.
            return (("state=noresp",),)
        case calls.PowerUp():
            return (("state=power_up",),)
        case calls.Reboot():
            return ()  # it has a command of its own
        case calls.Resume():
            *earlier, last = _resuming(node)
            return (*earlier, (*last, *(_mark(node, marks.QUESTION, None) if node.question else ())))
        case calls.GiveAddress():
            return ((),)  # the addresses differ, yet go into one command
    return (_text_update(call, node),)


def _resuming(node: Node) -> Updates:
    """The updates that resume a node. `state=resume` sets NOT_RESPONDING, which one that is off would keep.

    Slurm gives such a node jobs only until its next reconfigure or restart. `state=idle` sets no flag, and
    only a power-down clears it. A plain one waits for any job that has just got the node.
    """
    resume, idle, power_down = ("state=resume", _NO_REASON), ("state=idle", _NO_REASON), ("state=power_down",)
    if node.powered:
        return (resume,)
    if node.drain and (node.misregistered or node.rebooting):  # only a resume clears these
        return (resume, power_down)
    steps: Updates = (idle,) if node.drain else ()
    if node.power is Power.POWERING_DOWN:
        steps += (resume,)  # it is undrained by now, so this only ends SuspendTimeout
    if not node.reachable:
        steps += (power_down,)
    return steps or ((_NO_REASON,),)


def _power_down_again(call: NodeCall, node: Node) -> Updates:
    """Set it DOWN first: 22.05 shows it as on until power saving gets to it, just like a lost node."""
    assert isinstance(call, calls.PowerDownAgain)
    return (_state("down", call.reason), ("state=power_down",))


def _text_update(call: NodeCall, node: Node) -> tuple[str, ...]:
    """The controller writes Comment and the agent Extra, so neither can undo what the other just wrote."""
    match call:
        case calls.MarkSingleUse(single_use=wanted):
            return _mark(node, marks.SINGLE_USE, "" if wanted else None)
        case calls.UnmarkDrain():
            return _mark(node, marks.KEEP_DRAIN, None)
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
