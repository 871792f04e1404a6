"""A faulty node in one pass of its repair, and the questions to its agent on which every step rests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodetender.model.actions import Actions, ActionType
from nodetender.model.calls import Ask, Drain, NodeCall, SwitchPower
from nodetender.model.decisions import Action, Budget, Decision, LookAgain, Report, Target
from nodetender.model.findings import Finding
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Node, Purpose
from nodetender.model.records import Repair
from nodetender.model.reports import Health, Question, Task, Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import NODE_REPAIR, NodeRepair
from nodetender.model.state import NodeRepairStep as Step
from nodetender.rules.node_faults import (
    BLACK_HOLE,
    HEALTH,
    Fault,
    health_of,
    repair_budget,
    target_of,
)
from nodetender.settings.tables import Settings
from nodetender.text import duration

SLOWEST_AGENT = 120  # a quiet one looks for questions about once a minute
RECOVERY_SECONDS = 120  # mounts and services may come up some time after a boot
NO_VERDICT: Mapping[str, Any] = {"question": None, "verdict": None, "confirming": False}

_KEEN_SECONDS = 15
_RESET_SECONDS = 300
_ASKING = {
    Task.EVACUATE: Actions.EVACUATE,
    Task.RESET_GPUS: Actions.RESET_GPUS,
    Task.BURN_IN: Actions.BURN_IN,
}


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

    def out_for(self, faults: Sequence[Finding]) -> "NodeContext":
        names = dict.fromkeys([*self.repair.findings, *(each.name for each in faults)])
        subjects = dict.fromkeys([*self.repair.subjects, *(each.subject for each in faults)])
        return self.having(findings=list(names), subjects=list(subjects)) if faults else self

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
        return target_of(self.snapshot, self.settings, self.node.name)

    @property
    def answer(self) -> Health | None:
        """The agent's report, if it answers our latest question."""
        health, question = health_of(self.node), self.repair.question
        return health if health and question and health.answers == question else None

    @property
    def answer_seconds(self) -> float:
        return answer_seconds(self.settings, self.task)

    @property
    def task(self) -> Task | None:
        """The one in the question that stands."""
        return self.node.question.task if self.node.question else None

    @property
    def is_for_findings(self) -> bool:
        """True if its agent's findings are what it is out for, and so what the remedies go by."""
        return self.fault.cause in (HEALTH, BLACK_HOLE)

    @property
    def must_be_evacuated(self) -> bool:
        health, scheduler = health_of(self.node), self.snapshot.scheduler
        assert scheduler
        movable = (
            job.requeueable and job.phase is Phase.RUNNING for job in scheduler.jobs_on(self.node.name)
        )
        return bool(health and health.is_fatal) and self.node.allows(Task.EVACUATE) and any(movable)

    @property
    def awaits_evacuation(self) -> bool:
        """True if its fault has turned fatal since our question."""
        return self.task is not Task.EVACUATE and self.must_be_evacuated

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


def answer_seconds(settings: Settings, task: Task | None) -> float:
    """How long an agent may take over a question."""
    drains = settings.drains
    working = {Task.RESET_GPUS: _RESET_SECONDS, Task.BURN_IN: settings.health.burn_in_timeout}
    return (
        SLOWEST_AGENT + (drains.check_timeout if drains.check else 0) + (working.get(task, 0) if task else 0)
    )


def set_aside(context: NodeContext, why: str) -> Action:
    return context.action(Actions.SET_ASIDE, why, Drain(context.node, Purpose.SET_ASIDE.reason(why)))


def await_answer(context: NodeContext) -> Iterator[Decision]:
    node, waited = context.node, context.now - context.repair.asked_at
    if node.report is None:
        why = "no agent has reported from it, so nobody knows whether it is clean. Is nodetender-agent on it?"
        yield context.report(
            "no-evidence", why, needs_person=context.now - context.started_at > SLOWEST_AGENT
        )
    elif node.question is None or node.question.id != context.repair.question or context.awaits_evacuation:
        yield ask(context, _why_ask(context), confirming=False)
    elif waited > context.answer_seconds:
        span = duration(context.answer_seconds)
        why = f"its agent has not answered in {span}, so nobody knows whether it is clean"
        yield context.report("no-evidence", why, needs_person=True)
    elif context.task in (Task.RESET_GPUS, Task.BURN_IN):
        doing = "its burn-in is running" if context.task is Task.BURN_IN else "its GPUs are being reset"
        yield context.report("working", doing)
    elif waited < _KEEN_SECONDS:
        yield LookAgain(1)


def ask(
    context: NodeContext, why: str, task: Task | None = None, *, confirming: bool = True, **more: Any
) -> Action:
    """Where the policy allows it, the question is also the order to kill what ended jobs left behind."""
    if task is None and context.must_be_evacuated:
        task, why = Task.EVACUATE, "its fault is fatal, so its jobs are warned and requeued"
    kill = context.fault.policy == "repair" and context.node.may_kill_leftovers
    # Its id is the same for all, so that one command asks them.
    question = Question.at(context.now, kill=kill, task=task)
    asked = context.having(question=question.id, asked_at=context.now, confirming=confirming)
    what = _ASKING[task] if task else Actions.ASK
    return context.action(what, why, Ask(context.node, question), before=(asked.row,), **more)


def _why_ask(context: NodeContext) -> str:
    health = health_of(context.node)
    so_far = f". So far: {health.gist}" if health and health.verdict in (Verdict.DIRTY, Verdict.UNFIT) else ""
    if context.node.drain is None:
        return f"its agent is asked why{so_far}"
    settle = duration(context.settings.drains.settle)
    return f"its agent is asked to inspect it, and it returns once it has been clean for {settle}{so_far}"
