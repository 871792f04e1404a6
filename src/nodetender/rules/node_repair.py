"""Node repair: from a fault, such as "Kill task failed", until the node is back in service.

    MOUNT_FAILING ─▶ drain ─┐       ┌─▶ RECOVERING ─▶ clean for `settle` ─▶ resume
                            ▼       │       ▲
    any other fault ─▶ INSPECTING ──┤       │ the verdict changes
                            ▲       │       ▼
                            │       └─▶ DIRTY ─▶ wait until idle ─▶ a remedy ─┬─▶ replace
                            ├────────────────── it is back ◀─ REBOOTING ◀─────┘
                            │                                     │ it hangs
                            │                                     ▼
                            └────────────────── it is back ◀─ POWER_CYCLE ◀─ fenced, and off

HANDS_OFF, IN_OUTAGE and BLOCKED suspend a repair for as long as they hold. A node that has used up its
repairs for the day, or does not come back from its reboot, is set aside for a person.

The state is not stored. `state_of` derives it in every pass from the node and its ledger row, so a crash
loses nothing. Every step that changes the node rests on two answers from its agent: a verdict that has held
for `settle`, and then the same verdict again. A report that answers no question may be from a dead agent.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from typing import Any

from nodetender.model.actions import Actions, ActionType
from nodetender.model.calls import Ask, Drain, MarkDown, NodeCall, Reboot, Resume, Retire, SwitchPower
from nodetender.model.decisions import Action, Budget, Decision, LookAgain, QueryPower, Report, Target, note
from nodetender.model.nodes import BOOT_TIME_JITTER, Cause, DrainedBy, Node, Power, Purpose
from nodetender.model.records import Forget, Repair
from nodetender.model.reports import MOUNT_PERIOD, Health, Question, Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import NODE_REPAIR, NodeRepair
from nodetender.model.state import NodeRepairStep as Step
from nodetender.rules.isolation import each
from nodetender.rules.node_faults import (
    FENCED,
    MOUNT,
    SILENT_NODES,
    UNDER_REPAIR,
    Fault,
    fault_of,
    find_outages,
    health_of,
    repair_budget,
    stuck_jobs,
)
from nodetender.rules.silence import Silences
from nodetender.rules.unheard_nodes import diagnose
from nodetender.settings.tables import Settings
from nodetender.text import counted, duration

MOST_SWITCHINGS = 3  # tries to switch a server off, or on
SWITCH_RETRY_DELAY = 10

_KEEN_SECONDS = 15
_SLOWEST_AGENT = 120  # a quiet one looks for questions about once a minute
_MOUNT_SLACK = 10
_COLD_BOOT_SECONDS = 900
_POWER_STEPS = (Step.SWITCH_OFF, Step.SWITCH_ON, Step.BOOTING)
_REBOOT_SLACK = 15  # for the scheduler to send the request
_RECOVERY_SECONDS = 120  # mounts and services may come up some time after a boot
_DOWN_BY_NATURE = (Cause.UNRESPONSIVE, Cause.BOOT_TIMEOUT, Cause.REBOOTED)
_OVERDUE = Purpose.REPAIRING.reason("waiting for it to boot")
_BY_HAND = "resume it when it is mended"
_NO_VERDICT: Mapping[str, Any] = {"question": None, "verdict": None, "confirming": False}


class RepairState(Enum):
    HANDS_OFF = auto()  # it is in maintenance, or somebody else is rebooting it
    REBOOTING = auto()  # by us
    POWER_CYCLE = auto()  # it is being switched off, confirmed to be so, and switched on
    MOUNT_FAILING = auto()  # it is still in service
    IN_OUTAGE = auto()  # so many nodes have its fault that the cause is elsewhere
    BLOCKED = auto()  # nothing that its agent could say would return it
    INSPECTING = auto()  # its agent has yet to answer
    DIRTY = auto()  # processes have outlived their jobs on it
    RECOVERING = auto()  # none have


def state_of(context: "NodeContext") -> RepairState:
    """The first that holds."""
    node, answer = context.node, context.answer
    if node.in_maintenance or (node.rebooting and context.step == Step.WATCH):
        return RepairState.HANDS_OFF
    if context.step in _POWER_STEPS:
        return RepairState.POWER_CYCLE
    if context.step != Step.WATCH:
        return RepairState.REBOOTING
    if node.drain is None and context.fault.cause == MOUNT:
        return RepairState.MOUNT_FAILING
    if context.in_outage:
        return RepairState.IN_OUTAGE
    if _blocker(context):
        return RepairState.BLOCKED
    if answer is None:
        return RepairState.INSPECTING
    return RepairState.DIRTY if answer.verdict is Verdict.DIRTY else RepairState.RECOVERING


def _advance(context: "NodeContext") -> Iterator[Decision]:
    state = state_of(context)
    if state not in (
        RepairState.HANDS_OFF,
        RepairState.REBOOTING,
        RepairState.POWER_CYCLE,
        RepairState.MOUNT_FAILING,
    ):
        context = yield from _record_first_evidence(context)
    match state:
        case RepairState.HANDS_OFF | RepairState.IN_OUTAGE:
            return
        case RepairState.REBOOTING:
            yield from _follow_reboot(context)
        case RepairState.POWER_CYCLE:
            yield from _follow_power_cycle(context)
        case RepairState.MOUNT_FAILING:
            yield from _drain_for_mount(context)
        case RepairState.BLOCKED:
            yield from filter(None, [None if _is_diagnosed(context) else _blocker(context)])
        case RepairState.INSPECTING:
            yield from _await_answer(context)
        case RepairState.DIRTY:
            yield from _escalate((yield from _record_verdict(context)))
        case RepairState.RECOVERING:
            yield from _return_if_fit((yield from _record_verdict(context)))


def repair_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    nodes, rows = snapshot.scheduler.nodes, snapshot.ledger.repairs_of(NODE_REPAIR)
    faults = {name: found for name, node in nodes.items() if (found := fault_of(snapshot, settings, node))}
    outages = list(find_outages(snapshot.scheduler, faults, settings.drains))
    silences = Silences(snapshot, settings)
    for outage in outages:
        if outage.subject != SILENT_NODES.name or not any(
            silences.is_in_outage(nodes[n]) for n in outage.nodes
        ):
            yield outage.report()
    struck = {name for outage in outages for name in outage.nodes}
    # Nodes in service are left as they are, and after the outage they get their full time to recover.
    faults = {name: found for name, found in faults.items() if name not in struck or nodes[name].drain}

    def repair(name: str) -> Iterator[Decision]:
        stored = NodeContext.of(snapshot, settings, nodes[name], faults[name], in_outage=name in struck)
        context = _brought_up_to_date(stored)
        if name not in rows or (context.step, context.repair) != (stored.step, stored.repair):
            yield note(context.row)
        yield from _advance(context)

    yield from each(faults, repair, Target.of_node)
    for name, row in rows.items():
        if name not in faults and (name not in nodes or nodes[name].understood):
            yield note(Forget(row))
    for name, node in nodes.items():
        in_other_hands = node.in_maintenance or node.rebooting
        if node.question and name not in faults and node.understood and not in_other_hands:
            why = "the question to its agent needs no answer any more"
            yield Action(Actions.WITHDRAW, Target.of_node(name), why, Ask(node, None))


@dataclass(frozen=True, slots=True)
class NodeContext:
    """A faulty node in one pass, with its ledger row decoded."""

    snapshot: Snapshot
    settings: Settings
    node: Node
    fault: Fault
    in_outage: bool
    repair: NodeRepair
    step: str
    started_at: float
    stepped_at: float

    @classmethod
    def of(
        cls, snapshot: Snapshot, settings: Settings, node: Node, fault: Fault, *, in_outage: bool
    ) -> "NodeContext":
        now, row = snapshot.now, snapshot.ledger.repairs_of(NODE_REPAIR).get(node.name)
        row = row or NODE_REPAIR.row(node.name, Step.WATCH, now, now, NodeRepair(fault.cause))
        progress = NODE_REPAIR.read(row), row.step, row.started_at, row.stepped_at
        return cls(snapshot, settings, node, fault, in_outage, *progress)

    def having(self, **changes: Any) -> "NodeContext":
        return replace(self, repair=replace(self.repair, **changes))

    def stepped_to(self, step: Step) -> "NodeContext":
        return replace(self.having(switchings=0), step=step, stepped_at=self.now)

    @property
    def seconds_in_step(self) -> float:
        """Those for which the scheduler could have heard from the node."""
        scheduler = self.snapshot.scheduler
        assert scheduler
        return self.now - max(self.stepped_at, self.snapshot.scheduler_back_at, scheduler.started_at or 0)

    @property
    def row(self) -> Repair:
        return NODE_REPAIR.row(self.node.name, self.step, self.started_at, self.stepped_at, self.repair)

    @property
    def now(self) -> float:
        return self.snapshot.now

    @property
    def target(self) -> Target:
        name = self.node.name
        return Target.of_node(name, self.snapshot.ledger.backing.get(name), self.settings.pool_of.get(name))

    @property
    def answer(self) -> Health | None:
        """The agent's report, if it answers our latest question."""
        health, question = health_of(self.node), self.repair.question
        return health if health and question and health.answers == question else None

    @property
    def answer_seconds(self) -> float:
        drains = self.settings.drains
        return _SLOWEST_AGENT + (drains.check_timeout if drains.check else 0)

    @property
    def settling_seconds(self) -> float:
        """For how much longer its verdict must hold."""
        return self.repair.found_at + self.settings.drains.settle - self.now

    @property
    def confirmed(self) -> bool:
        """True if the agent has just confirmed its verdict in a second inspection."""
        return self.repair.confirming and self.now - self.repair.asked_at <= self.answer_seconds

    @property
    def budget(self) -> Budget:
        return repair_budget(self.settings, self.node.name)

    @property
    def budget_is_spent(self) -> bool:
        return len(self.snapshot.uses_of(self.budget.name, self.budget.window)) >= self.budget.limit

    def action(self, what: ActionType, why: str, call: NodeCall | SwitchPower, **more: Any) -> Action:
        # A new charge to its budget is a new repair.
        begun = self.repair.charged_boot_id is not None and not more.get("budget")
        what, fault = what.under(self.fault.key), self.fault.text
        return Action(what, self.target, f"{fault}: {why}", call, continues=begun, fault=fault, **more)

    def report(self, name: str, why: str, *, needs_person: bool = False) -> Report:
        return Report(name, self.target, f"{self.fault.text}: {why}", needs_person, self.fault.text)


def _brought_up_to_date(context: NodeContext) -> NodeContext:
    """What the agent has said counts no more once the fault changes or comes back, or in an outage."""
    cause, drain = context.fault.cause, context.node.drain
    if cause not in (context.repair.cause, UNDER_REPAIR):
        context = context.having(cause=cause, **_NO_VERDICT)
    if drain and drain.by is DrainedBy.SCHEDULER and drain.since != context.repair.drained_at:
        context = replace(context.having(drained_at=drain.since, **_NO_VERDICT), step=Step.WATCH)
    return context.having(verdict=None, confirming=False) if context.in_outage else context


def _record_first_evidence(context: NodeContext) -> Generator[Decision, None, NodeContext]:
    """Leftovers count even in a report that answers no question, since they may be gone by the answer."""
    health = health_of(context.node)
    telling = health and (health.verdict is Verdict.DIRTY or context.answer) and context.fault.cause != FENCED
    if health and telling and context.node.drain and not context.repair.recorded:
        context, fault = context.having(recorded=True), context.fault.text
        facts = {"cause": context.repair.cause, "culprits": [asdict(each) for each in health.culprits]}
        why = f"{fault}: {health.gist}"
        yield note(context.row, context.target.event(context.now, "drained", why, facts=facts, fault=fault))
    return context


def _record_verdict(context: NodeContext) -> Generator[Decision, None, NodeContext]:
    assert context.answer
    if context.answer.verdict != context.repair.verdict:
        context = context.having(verdict=context.answer.verdict, found_at=context.now, confirming=False)
        yield note(context.row)
    if context.settling_seconds > 0:
        yield LookAgain(context.settling_seconds)
    return context


# MOUNT_FAILING


def _drain_for_mount(context: NodeContext) -> Iterator[Decision]:
    """A node in service that has lost a required mount would fail every job that it is given."""
    node, health = context.node, health_of(context.node)
    assert health
    # Long enough for every other agent to have noticed too, if it is the server that has failed.
    grace = MOUNT_PERIOD + context.settings.drains.mount_timeout + _MOUNT_SLACK
    lasting = context.now - context.started_at >= grace
    if node.dies_if_drained and node.name not in context.settings.pool_of:
        why = f"{health.gist}. It is not drained, because another tool would then terminate it"
        yield context.report("mount", why, needs_person=lasting)
    elif not lasting:
        yield context.report("mount", f"{health.gist}. It will be drained if that lasts")
    elif not context.answer:
        yield from _await_answer(context)
    else:
        call = Drain(node, Purpose.MOUNT.reason(f"{', '.join(health.failed_mounts)} has failed"))
        yield context.action(Actions.DRAIN_FOR_MOUNT, health.gist, call)


# BLOCKED


def _is_diagnosed(context: NodeContext) -> bool:
    """True if another rule says why the scheduler does not hear the node."""
    snapshot, settings, node = context.snapshot, context.settings, context.node
    return not node.reachable and bool(
        Silences(snapshot, settings).is_reported(node) or diagnose(snapshot, settings, node)
    )


def _blocker(context: NodeContext) -> Action | Report | None:
    node, policy = context.node, context.fault.policy
    if node.elastic and node.power is Power.OFF and node.drained_for(Purpose.REPAIRING, Purpose.MOUNT):
        return context.action(
            Actions.RETURN_REPAIRED, "the machine that this was about is gone", Resume(node)
        )
    if node.power is not Power.ON:
        # A cloud node that is in no pool has another tool to look after its power.
        why = "it is not powered up, so it cannot be inspected"
        return context.report("left-out", why, needs_person=node.power is Power.OFF and not node.elastic)
    if node.misregistered or node.drained_because(Cause.INVALID_REGISTRATION):
        why = (
            "it has less than the scheduler's configuration promises, which no resume can mend. Mend the "
            "node or its line in slurm.conf (`slurmd -C` prints what it has), restart slurmd, then resume it"
        )
        return context.report("misregistered", why, needs_person=True)
    if not node.reachable:
        why = "it does not respond, and stays out until it does"
        return context.report("unresponsive", why, needs_person=context.snapshot.unreachable(node))
    if policy == "report":
        why = f"nodetender cannot tell whether the cause is gone; {_BY_HAND}, or see [drains.reasons]"
        return context.report("left-out", why, needs_person=True)
    # A node that is drained already keeps its reason when it crashes. Only its being down tells.
    crashed = node.down and not context.repair.down_by_us and not node.drained_because(*_DOWN_BY_NATURE)
    if (crashed or policy == "check") and not context.settings.drains.check:
        why = f"only a check of the site's own can vouch for it; set [drains] check, or {_BY_HAND}"
        return context.report("left-out", why, needs_person=True)
    return None


# INSPECTING


def _await_answer(context: NodeContext) -> Iterator[Decision]:
    node, waited = context.node, context.now - context.repair.asked_at
    if node.report is None:
        why = "no agent has reported from it, so nobody knows whether it is clean. Is nodetender-agent on it?"
        yield context.report(
            "no-evidence", why, needs_person=context.now - context.started_at > _SLOWEST_AGENT
        )
    elif node.question is None or node.question.id != context.repair.question:
        yield _ask(context, _why_ask(context), confirming=False)
    elif waited > context.answer_seconds:
        span = duration(context.answer_seconds)
        why = f"its agent has not answered in {span}, so nobody knows whether it is clean"
        yield context.report("no-evidence", why, needs_person=True)
    elif waited < _KEEN_SECONDS:
        yield LookAgain(1)


def _ask(context: NodeContext, why: str, *, confirming: bool = True) -> Action:
    """Where the policy allows it, the question is also the order to kill what ended jobs left behind."""
    # The same for all in one pass, so that one command asks them all.
    question = Question.at(context.now, kill=context.fault.policy == "repair")
    asked = context.having(question=question.id, asked_at=context.now, confirming=confirming)
    return context.action(Actions.ASK, why, Ask(context.node, question), before=(asked.row,))


def _why_ask(context: NodeContext) -> str:
    health = health_of(context.node)
    so_far = f" (so far: {health.gist})" if health and health.verdict is not Verdict.UNKNOWN else ""
    if context.node.drain is None:
        return f"its agent is asked why{so_far}"
    settle = duration(context.settings.drains.settle)
    return f"its agent is asked to inspect it{so_far}; it returns once it has been clean for {settle}"


# DIRTY


@dataclass(frozen=True, slots=True)
class Remedy:
    outcome: str  # completes "it will be ..."
    suits: Callable[[Settings, str], bool]  # the node of that name
    apply: Callable[[NodeContext, Health, Budget | None], Action]


def _replace(context: NodeContext, health: Health, budget: Budget | None) -> Action:
    call = Retire(context.node, Purpose.RETIRING.reason(_public_account(health)))
    charged = context.having(charged_boot_id=_boot_id(context))
    return context.action(Actions.REPLACE, health.gist, call, before=(charged.row,), budget=budget)


def _reboot(context: NodeContext, health: Health, budget: Budget | None) -> Action:
    node, reason = context.node, _reason(health)
    assert node.drain
    # The reason makes the reboot ours. And 22.05 would wipe one that tells of an earlier reboot.
    if node.drain.text != reason:
        return context.action(Actions.CLAIM, "it is about to be rebooted, and says so", Drain(node, reason))
    begun = context.having(charged_boot_id=_boot_id(context), down_by_us=True, booted_at=node.booted_at)
    before, after = (begun.stepped_to(Step.REBOOT).row,), (begun.stepped_to(Step.REBOOTING).row,)
    return context.action(
        Actions.REBOOT, health.gist, Reboot(node), before=before, after=after, budget=budget
    )


# For a node that killing did not clean. It gets the first that suits it.
REMEDIES = (
    Remedy("replaced", lambda settings, name: name in settings.pool_of, _replace),
    Remedy("rebooted", lambda settings, name: name in settings.drains.rebootable, _reboot),
)


def _escalate(context: NodeContext) -> Iterator[Decision]:
    node, health, settled = context.node, context.answer, context.settling_seconds <= 0
    assert health
    may_repair, charged = (
        context.fault.policy == "repair",
        context.repair.charged_boot_id == _boot_id(context),
    )
    remedy = next((each for each in REMEDIES if may_repair and each.suits(context.settings, node.name)), None)
    if node.drain is None:
        yield _drain_for_stuck_job(context, health)
    elif settled and not charged and context.budget_is_spent:
        yield _set_aside_for_budget(context, health)
    elif remedy is None:
        why = f"{health.gist}. It returns once that is gone"
        if may_repair:
            why += ", and is not rebooted because it is not in [drains] reboot_nodes"
        yield context.report("dirty", why, needs_person=settled)
    elif others := _other_jobs(context, health):
        why = f"It will be {remedy.outcome} when it is idle; it still has {counted(others, 'job')}"
        yield context.report("dirty", f"{health.gist}. {why}")
    elif not settled:
        yield context.report("dirty", f"{health.gist}. It will be {remedy.outcome} unless that goes")
    elif not context.confirmed:
        yield _ask(context, f"it is inspected once more before it is {remedy.outcome}")
    elif node.busy:
        why, call = (
            "the scheduler would wait for ever for a job that cannot be killed",
            MarkDown(node, _reason(health)),
        )
        yield context.action(
            Actions.DOWN_UNKILLABLE, why, call, before=(context.having(down_by_us=True).row,)
        )
    else:
        yield remedy.apply(context, health, None if charged else context.budget)


def _drain_for_stuck_job(context: NodeContext, health: Health) -> Decision:
    """Until the job has been sent SIGKILL, it may be writing its checkpoint."""
    settled = context.settling_seconds <= 0
    if not settled or not health.unkillable:
        return context.report("completing", health.gist, needs_person=settled)
    if not context.confirmed:
        return _ask(context, "it is inspected once more before it is drained")
    return context.action(Actions.DRAIN, health.gist, Drain(context.node, _reason(health)))


def _other_jobs(context: NodeContext, health: Health) -> int:
    """How many must end first. One that is stuck behind an unkillable process never will."""
    scheduler, node = context.snapshot.scheduler, context.node
    assert scheduler
    hopeless = stuck_jobs(context.snapshot, context.settings, node) if health.unkillable else []
    others = len(scheduler.jobs_on(node.name)) - len(hopeless)
    return others or int(node.busy and not hopeless)


def _boot_id(context: NodeContext) -> str:
    assert context.node.current_report
    return context.node.current_report.boot


def _reason(health: Health) -> str:
    return Purpose.REPAIRING.reason(_public_account(health))


def _public_account(health: Health) -> str:
    """For a node's reason, which every user sees and other tools parse. So it quotes no command line."""
    if not health.culprits:
        return "a job's processes outlived it"
    worst = health.culprits[0]
    return f"pid {worst.pid} of {worst.user} outlived {f'job {worst.job}' if worst.job else 'its job'}"


# REBOOTING


def _follow_reboot(context: NodeContext) -> Iterator[Decision]:
    node, snapshot, unsent = context.node, context.snapshot, context.step == Step.REBOOT
    assert snapshot.scheduler
    limit = context.settings.drains.reboot_timeout or snapshot.scheduler.boot_timeout
    overdue = context.seconds_in_step > limit + _REBOOT_SLACK
    if _has_rebooted(context) or not node.drained_for(Purpose.REPAIRING):
        yield note(context.having(**_NO_VERDICT).stepped_to(Step.WATCH).row)
        yield LookAgain(0)
    elif unsent and node.rebooting:
        yield note(replace(context, step=Step.REBOOTING).row)
    elif overdue and not unsent and node.name in context.settings.power_of:
        yield note(context.stepped_to(Step.SWITCH_OFF).row)
        yield LookAgain(0)
    elif overdue:
        late = f"it did not come back within {duration(limit)} of its reboot"
        yield _set_aside(context, "the scheduler refused to reboot it" if unsent else late)
    elif unsent:
        after = (context.stepped_to(Step.REBOOTING).row,)
        yield context.action(Actions.REBOOT, "the first request did not take", Reboot(node), after=after)
    elif again := _drain_again(context):
        yield again
    else:
        yield context.report("rebooting", "it is rebooting, and will be inspected before it returns")


def _drain_again(context: NodeContext) -> Action | None:
    """When its own wait for a reboot ends, 22.05 drops the drain. ReturnToService=2 would resume the node."""
    node = context.node
    if (
        node.down
        and not node.rebooting
        and node.drain
        and node.drained_for(Purpose.REPAIRING)
        and node.drain.text != _OVERDUE
    ):
        return context.action(Actions.DRAIN, "it must be inspected before it returns", Drain(node, _OVERDUE))
    return None


def _has_rebooted(context: NodeContext) -> bool:
    node, repair = context.node, context.repair
    if node.rebooting or not node.reachable:
        return False
    if node.report and node.report.boot != repair.charged_boot_id:
        return True
    return bool(node.booted_at and repair.booted_at and node.booted_at > repair.booted_at + BOOT_TIME_JITTER)


# POWER_CYCLE


def fenced_row(snapshot: Snapshot, node: Node) -> Repair:
    """The row of a server that is off and is being marked down."""
    repair = NodeRepair(FENCED, down_by_us=True, booted_at=node.booted_at)
    return NODE_REPAIR.row(node.name, Step.SWITCH_ON, snapshot.now, snapshot.now, repair)


def _follow_power_cycle(context: NodeContext) -> Iterator[Decision]:
    node, step = context.node, context.step
    ours = node.drained_for(Purpose.REPAIRING, Purpose.FENCED) and node.name in context.settings.power_of
    if not ours or _has_booted(context):
        yield note(context.having(**_NO_VERDICT).stepped_to(Step.WATCH).row)
        yield LookAgain(0)
    elif again := _drain_again(context):
        yield again
    elif step == Step.SWITCH_OFF:
        yield from _switch_off(context)
    elif step == Step.SWITCH_ON:
        yield _switch_on(context)
    elif context.seconds_in_step > (limit := context.settings.drains.reboot_timeout or _COLD_BOOT_SECONDS):
        yield _set_aside(context, f"it did not come back within {duration(limit)} of being switched on")
    else:
        yield context.report("rebooting", "it is booting, and will be inspected before it returns")


def _switch_off(context: NodeContext) -> Iterator[Decision]:
    power = context.snapshot.power.get(context.node.name)
    yield QueryPower(context.node.name)
    if power is None or context.target in context.snapshot.in_flight:
        yield context.report("rebooting", "its reboot hangs, so it is being switched off and on")
    elif power.value is False:
        yield note(context.stepped_to(Step.SWITCH_ON).row)
        yield LookAgain(0)
    elif context.repair.switchings >= MOST_SWITCHINGS:
        yield _set_aside(context, "its reboot hangs, and it could not be switched off")
    else:
        tried = context.having(switchings=context.repair.switchings + 1)
        call = SwitchPower(context.node, on=False)
        yield context.action(
            Actions.SWITCH_OFF, "its reboot hangs", call, before=(tried.row,), retry_delay=SWITCH_RETRY_DELAY
        )


def _switch_on(context: NodeContext) -> Decision:
    node, charged_in = context.node, context.repair.charged_boot_id
    if context.target in context.snapshot.in_flight:
        return LookAgain(1)
    if charged_in is None and context.budget_is_spent:
        return _set_aside(
            context, f"it has had its {counted(context.budget.limit, 'repair')} in a day, and is left off"
        )
    if context.repair.switchings >= MOST_SWITCHINGS:
        return _set_aside(context, "it is off, and could not be switched on")
    boot = charged_in or (node.report.boot if node.report else "unknown")
    tried = context.having(switchings=context.repair.switchings + 1, charged_boot_id=boot)
    return context.action(
        Actions.SWITCH_ON,
        "it is off, and will be inspected once it has booted",
        SwitchPower(node, on=True),
        before=(tried.row,),
        after=(tried.stepped_to(Step.BOOTING).row,),
        budget=None if charged_in else context.budget,
        retry_delay=SWITCH_RETRY_DELAY,
    )


def _has_booted(context: NodeContext) -> bool:
    """By slurmd's word. The scheduler may never have noticed that the node was unreachable."""
    node, before = context.node, context.repair.booted_at
    return node.reachable and not node.rebooting and (node.booted_at or 0) > (before or 0) + BOOT_TIME_JITTER


# RECOVERING


def _return_if_fit(context: NodeContext) -> Iterator[Decision]:
    node, health, report = context.node, context.answer, context.node.current_report
    assert health
    assert report
    settled, charged_in = context.settling_seconds <= 0, context.repair.charged_boot_id
    clean = f"it has been clean for {duration(context.settings.drains.settle)}"
    if stuck := stuck_jobs(context.snapshot, context.settings, node):
        why = (
            f"no process of job {stuck[0].id} was found ({health.gist}); look at the epilog and slurmd's log"
        )
        yield context.report("completing", why, needs_person=settled)
    elif health.verdict is not Verdict.CLEAN:
        lasting = context.now - context.repair.found_at > _RECOVERY_SECONDS
        yield context.report("unfit", f"it stays out while {health.gist}", needs_person=lasting)
    elif context.settings.drains.check and not health.checked:
        why = "its agent did not run the site's check; give the node the same [drains] check"
        yield context.report("unfit", why, needs_person=True)
    elif node.leaving or (report.notice and report.notice.deadline):
        return  # its machine is about to go
    elif charged_in is None and context.budget_is_spent:
        yield _set_aside_for_budget(context, health)
    elif not settled:
        yield context.report("settling", f"it is clean, and returns once {clean}")
    elif not context.confirmed:
        yield _ask(context, f"{clean}, and is inspected once more before it returns")
    else:
        yield context.action(
            Actions.RETURN_REPAIRED,
            f"{clean}, and passed the site's check" if health.checked else clean,
            Resume(node),
            before=(context.having(charged_boot_id=charged_in or report.boot).row,),
            after=(Forget(context.row),),
            budget=None if charged_in else context.budget,
        )


# Set aside: out of service until a person resumes it


def _set_aside(context: NodeContext, why: str) -> Action:
    return context.action(Actions.SET_ASIDE, why, Drain(context.node, Purpose.SET_ASIDE.reason(why)))


def _set_aside_for_budget(context: NodeContext, health: Health) -> Action:
    latest = _public_account(health) if health.verdict is Verdict.DIRTY else context.repair.cause
    repairs = counted(context.budget.limit, "repair")
    return _set_aside(context, f"it has had its {repairs} in a day; now {latest}")


def report_set_aside(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or settings.repairs.drains == "off":
        return
    for node in snapshot.scheduler.nodes.values():
        if node.drain and node.drain.purpose is Purpose.SET_ASIDE:
            health, target = health_of(node), Target.of_node(node.name)
            evidence = f" ({health.gist})" if health and health.verdict is not Verdict.UNKNOWN else ""
            why = f"{node.drain.unsigned}{evidence}. It stays out until you resume it"
            yield Report("quarantined", target, why, needs_person=True)
            # When its wait for a reboot ends, 22.05 adds to the reason and drops the drain.
            ours, added, _ = node.drain.text.partition(" : ")
            if added and node.down:
                why = "the scheduler has marked it down, and might return it by itself"
                yield Action(Actions.KEEP_SET_ASIDE, target, why, Drain(node, ours))
