"""The guard's one check of every terminate, power-off, mark-down, reboot, kill, evacuation and GPU reset.

It goes by what the scheduler, the providers, a power control and a probe say now, and trusts no rule. The
ledger can forbid an action here, but never suffices to allow one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodetender.model.calls import (
    Ask,
    Call,
    MarkDown,
    NodeCall,
    PowerDown,
    PowerDownAgain,
    Reboot,
    Requeue,
    SwitchPower,
    Terminate,
)
from nodetender.model.decisions import Action, Probe
from nodetender.model.instances import Instance
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import REBOOTABLE, Node, Power, Purpose
from nodetender.model.records import InstanceRecord
from nodetender.model.reports import Question, Task
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.machines import is_anothers, is_at, is_left_over, liveness
from nodetender.rules.node_faults import health_of
from nodetender.rules.silence import Silences
from nodetender.rules.stopped_instances import must_be_spared
from nodetender.settings.tables import Settings

_AT_WORK = (Phase.RUNNING, Phase.UNKNOWN)
_IN_REPAIR = (*REBOOTABLE, Purpose.FENCED)
_GivingUp = MarkDown | PowerDown | PowerDownAgain


@dataclass(frozen=True, slots=True)
class Clearance:
    passes: bool
    objection: str = ""  # it has none while it waits for a probe
    probes: Sequence[Probe] = ()  # those that this rests on, or waits for


def check(action: Action, snapshot: Snapshot, settings: Settings) -> Clearance:
    node = snapshot.node(action.call.node.name) if isinstance(action.call, _GivingUp) else None
    if node and snapshot.scheduler and not _has_nothing_to_lose(snapshot.scheduler, node, action.consent):
        if node.name in settings.power_of and Silences(snapshot, settings).is_switched_off(node):
            return Clearance(True)
        if _would_run_twice(snapshot, snapshot.scheduler, settings, node):
            return Clearance(False, "nothing confirms that its machine is off")
        machine = liveness(snapshot, settings, node)
        return Clearance(machine.gone, machine.why, machine.probes)
    objection = _objection(action.call, snapshot, settings)
    return Clearance(objection is None, objection or "")


def _objection(call: Call | None, snapshot: Snapshot, settings: Settings) -> str | None:
    scheduler = snapshot.scheduler
    order = call.question if isinstance(call, Ask) and call.question and call.question.is_an_order else None
    if not (order or isinstance(call, Terminate | SwitchPower | _GivingUp | Reboot | Requeue)):
        return None
    if scheduler is None:
        return "the scheduler cannot be read"
    if isinstance(call, Terminate):
        return next(_against_terminating(call, snapshot, scheduler, settings), None)
    if isinstance(call, Requeue):
        return _against_requeueing(call.job, snapshot, scheduler)
    assert isinstance(call, NodeCall | SwitchPower)
    node = snapshot.node(call.node.name)
    if node is None:
        return f"the state of {call.node.name} is not known"
    if order:
        return _against_ordering(order, scheduler, node)
    if isinstance(call, Reboot) and not (node.drain and scheduler.is_idle(node)):
        return "it is not drained and idle"
    if isinstance(call, SwitchPower) and not (node.drained_for(*_IN_REPAIR) and scheduler.is_idle(node)):
        return (
            "it is not drained for a repair"
            if call.on
            else Silences(snapshot, settings).against_fencing(node)
        )
    return None


def _against_ordering(order: Question, scheduler: SchedulerView, node: Node) -> str | None:
    health = health_of(node)
    if order.kill and not node.may_kill_leftovers:
        return "it is not drained for a repair"
    if order.task is Task.EVACUATE:
        fatal = node.allows(order.task) and health is not None and health.is_fatal
        return None if fatal else "it is not drained for a fatal fault"
    idle = order.task is None or (node.allows(order.task) and scheduler.is_idle(node))
    return None if idle else "it is not drained and idle"


def _would_run_twice(snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, node: Node) -> bool:
    """True if a job would start elsewhere for no more than silence, which a partition explains too."""
    notice = node.current_report.notice if node.current_report else None
    if node.name in settings.pool_of or node.name in snapshot.ledger.backing or node.given_up_by_provisioner:
        return False
    if node.power is not Power.ON or (notice and notice.deadline and notice.deadline <= snapshot.now):
        return False
    return any(job.phase in _AT_WORK or job.may_be_requeueing for job in scheduler.jobs_on(node.name))


def _has_nothing_to_lose(scheduler: SchedulerView, node: Node, consent: frozenset[str]) -> bool:
    """True if marking the node down would end no work, whether or not its machine lives."""
    listed = scheduler.jobs_on(node.name)
    phases = {job.phase for job in listed if job.id not in consent}
    if node.power is not Power.ON or node.down:
        return phases.isdisjoint(_AT_WORK)
    if node.drain is None or (node.busy and not listed):
        return False
    # A job that is completing may be writing its checkpoint, unless the agent has seen it outlive SIGKILL.
    health = health_of(node)
    return phases <= {Phase.CONFIGURING, *([Phase.COMPLETING] if health and health.unkillable else [])}


def _against_terminating(
    call: Terminate, snapshot: Snapshot, scheduler: SchedulerView, settings: Settings
) -> Iterator[str]:
    record = snapshot.ledger.instances.get(call.record.key, call.record)
    view = snapshot.provider(record.provider)
    if not view.readable:
        yield f"provider {record.provider} cannot be read"
    seen = sighting[0] if (sighting := view.sighting(record.id)) else record
    # After a lost ledger our own instances bear an id that is not ours, and those in use are adopted.
    if is_anothers(snapshot, seen) and record.up_at is None:
        yield "another installation launched it"
    if must_be_spared(snapshot, settings, record):
        yield "it was stopped, and is kept"
    names = {record.node, seen.node, *(node.name for node in scheduler.nodes_at(seen.address))}
    for name in sorted(filter(None, names)):
        node = scheduler.nodes.get(name)
        if node is None:
            if scheduler.jobs_on(name) or name in settings.pool_of:
                yield f"the scheduler does not list {name}"
        elif not node.understood:
            yield f"the state of {name} is not known"
        elif _has_another_machine(snapshot, node, seen) or _is_fencing(call, snapshot, settings, node, seen):
            continue
        elif node.power is Power.ON and not (node.drain and scheduler.is_idle(node)):
            yield f"it may be what runs {name}, which is not drained and idle"
        elif node.completing or any(job.phase in _AT_WORK for job in scheduler.jobs_on(name)):
            yield f"it may be what runs {name}, which holds a job"
        elif node.power is Power.POWERING_UP and not node.down and _is_booting_for(record, node):
            yield f"{name} may come up on it at any moment, and start a job"


def _is_booting_for(record: InstanceRecord, node: Node) -> bool:
    return record.backs_node and record.node == node.name and not is_left_over(node, record)


def _has_another_machine(snapshot: Snapshot, node: Node, seen: Instance | InstanceRecord) -> bool:
    others = (each for each in snapshot.live_by_node.get(node.name, ()) if each.id != seen.id)
    return (seen.state.ended or not is_at(seen, node)) and any(is_at(each, node) for each in others)


def _is_fencing(
    call: Terminate, snapshot: Snapshot, settings: Settings, node: Node, seen: Instance | InstanceRecord
) -> bool:
    return call.fence and is_at(seen, node) and Silences(snapshot, settings).against_fencing(node) is None


def _against_requeueing(job: Job, snapshot: Snapshot, scheduler: SchedulerView) -> str | None:
    nodes = (snapshot.node(name) for part in scheduler.components_of(job) for name in part.nodes)
    return None if any(node and node.drain for node in nodes) else "none of its nodes is drained"
