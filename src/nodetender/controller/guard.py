"""The one place that may refuse an action. Pure, like the rules."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nodetender.controller import breaker, door
from nodetender.model.decisions import Action, Kind, Probe, Report, Target
from nodetender.model.node_calls import Ask, Reopen
from nodetender.model.nodes import Power
from nodetender.model.records import Attempt, Forget, Spending, Topic, Write
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings
from nodetender.text import duration

_MOST_REPEATS = 8
_LONGEST_PATIENCE = 600


class Ground(StrEnum):
    SCOPE = "it is outside [scope]"
    IGNORED = "the node is ignored"
    PAUSED = "nodetender is paused"
    MAINTENANCE = "the node is in a maintenance reservation"
    REBOOT = "somebody is rebooting the node"
    REPORT_ONLY = 'this repair is set to "report"'
    BREAKER = "the breaker has tripped"
    BUDGET = "its budget is spent"
    UNSAFE = "it is not safe"
    PROBING = "its machine may be at work"
    TERMINATING = "its instance is being terminated"


@dataclass(frozen=True, slots=True)
class Refused:
    action: Action
    ground: Ground
    detail: str = ""

    @property
    def in_words(self) -> str:
        return f"{self.ground} ({self.detail})" if self.detail else self.ground


@dataclass
class Verdict:
    allowed: list[Action] = field(default_factory=list)  # with the guard's own books added to their writes
    refused: list[Refused] = field(default_factory=list)
    probing: list[Refused] = field(default_factory=list)  # they only wait for a probe
    reports: list[Report] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)  # that the door wants
    retry_in: float | None = None


def review(
    actions: Iterable[Action], reports: Iterable[Report], snapshot: Snapshot, settings: Settings
) -> Verdict:
    scope = _Scope(snapshot, settings)
    verdict = Verdict(reports=in_view(reports, snapshot, settings))
    chosen: dict[Target, Action] = {}
    proposed = set()
    for action in (*actions, *_withdrawals(snapshot, settings, scope)):
        proposed.add((action.name, str(action.target)))
        if settings.repairs.mode(action.repair) == "off" or action.target in chosen:
            continue
        clearance = door.check(action, snapshot, settings)
        refused = _refusal(action, clearance, snapshot, settings, scope)
        refused = refused or _contradiction(action, snapshot, chosen)
        if refused is None or refused.ground not in (Ground.SCOPE, Ground.IGNORED):
            verdict.probes += clearance.probes
        if refused is None:
            chosen[action.target] = action
        else:
            (verdict.probing if refused.ground is Ground.PROBING else verdict.refused).append(refused)
    ready = [action for action in chosen.values() if _is_due(action, snapshot, verdict)]
    ruling = breaker.review(ready, snapshot, settings)
    verdict.allowed = [_with_books(action, snapshot) for action in ruling.allowed]
    verdict.refused += [Refused(action, Ground.BREAKER) for action in ruling.held]
    verdict.reports += ruling.reports
    verdict.writes += ruling.writes
    if snapshot.scheduler is not None:  # otherwise most rules had nothing to say
        verdict.writes += [Forget(a) for key, a in snapshot.ledger.attempts.items() if key not in proposed]
    return verdict


def in_view(reports: Iterable[Report], snapshot: Snapshot, settings: Settings) -> list[Report]:
    """Those that concern neither an ignored node nor one outside [scope]."""
    scope = _Scope(snapshot, settings)
    return [report for report in reports if not _hands_off(report.target, snapshot, scope)]


class _Scope:
    """The nodes that [scope] names, together with those of its partitions."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot = snapshot
        self._whole = settings.scope.nodes is None and settings.scope.partitions is None
        self._nodes = frozenset(settings.scope.nodes or ())
        self._partitions = frozenset(settings.scope.partitions or ())

    def covers(self, target: Target) -> bool:
        if self._whole or target.kind not in (Kind.NODE, Kind.INSTANCE, Kind.JOB):
            return True
        if target.node is not None:
            return self._covers_node(target.node)
        scheduler = self._snapshot.scheduler
        job = scheduler.jobs.get(target.name) if scheduler and target.kind is Kind.JOB else None
        if scheduler is None or job is None:
            return False
        nodes = job.nodes or [
            n.name for n in scheduler.nodes.values() if set(n.partitions) & set(job.partitions)
        ]
        return self._partitions.issuperset(job.partitions) or (
            bool(nodes) and all(map(self._covers_node, nodes))
        )

    def _covers_node(self, name: str) -> bool:
        node = self._snapshot.node(name)
        return name in self._nodes or (node is not None and not self._partitions.isdisjoint(node.partitions))


def _hands_off(target: Target, snapshot: Snapshot, scope: _Scope) -> Ground | None:
    if not scope.covers(target):
        return Ground.SCOPE
    return (
        Ground.IGNORED if any(snapshot.memo(Topic.IGNORED, n) for n in _nodes_of(target, snapshot)) else None
    )


def _nodes_of(target: Target, snapshot: Snapshot) -> Iterator[str]:
    if target.node:
        yield target.node
    if target.kind is Kind.JOB and snapshot.scheduler and (job := snapshot.scheduler.jobs.get(target.name)):
        yield from job.nodes
    if target.kind is Kind.LAUNCH and (launch := snapshot.ledger.launches.get(target.name)):
        yield from launch.nodes


def _refusal(
    action: Action, clearance: door.Clearance, snapshot: Snapshot, settings: Settings, scope: _Scope
) -> Refused | None:
    if action.repair is None:
        return None  # a withdrawal always passes
    if ground := _hands_off(action.target, snapshot, scope) or _left_alone(action, snapshot):
        return Refused(action, ground)
    if not clearance.passes:
        return Refused(action, Ground.UNSAFE if clearance.objection else Ground.PROBING, clearance.objection)
    if snapshot.memo(Topic.PAUSED) and not action.continues:
        return Refused(action, Ground.PAUSED)
    if settings.repairs.mode(action.repair) == "report":
        return Refused(action, Ground.REPORT_ONLY, f"[repairs] {action.repair}")
    if (budget := action.budget) and len(snapshot.uses_of(budget.name, budget.window)) >= budget.limit:
        return Refused(action, Ground.BUDGET, f"{budget.limit} {budget.name} in {duration(budget.window)}")
    return None


def _withdrawals(snapshot: Snapshot, settings: Settings, scope: _Scope) -> Iterator[Action]:
    """An order to kill stands only for as long as it could be given again."""
    for node in snapshot.scheduler.nodes.values() if snapshot.scheduler else ():
        if node.question and node.question.kill and node.understood:
            target = Target.of_node(node.name)
            order = Action("ask", target, "", "drains", Ask(node, node.question), continues=True)
            if refused := _refusal(order, door.check(order, snapshot, settings), snapshot, settings, scope):
                why = f"its agent must kill nothing now: {refused.detail or refused.ground}"
                yield Action("withdraw", target, why, None, Ask(node, None))


def _contradiction(action: Action, snapshot: Snapshot, chosen: Container[Target]) -> Refused | None:
    """A node that was reopened while its instance goes would take a job to its end."""
    if not isinstance(action.call, Reopen) or action.call.node.power is not Power.ON:
        return None
    record = snapshot.ledger.backing.get(action.call.node.name)
    going = record is not None and (
        record.terminate_at is not None or snapshot.is_removed(record) or Target.of_instance(record) in chosen
    )
    return Refused(action, Ground.TERMINATING) if going else None


def _left_alone(action: Action, snapshot: Snapshot) -> Ground | None:
    node = snapshot.node(action.target.node) if action.target.kind is not Kind.JOB else None
    if node is None or action.asked_for:
        return None
    if node.in_maintenance:
        return Ground.MAINTENANCE
    return Ground.REBOOT if node.rebooted_by_others else None


def _is_due(action: Action, snapshot: Snapshot, verdict: Verdict) -> bool:
    """An action that failed or had no effect is repeated ever more slowly, and a person is told."""
    if action.target in snapshot.in_flight:
        return False
    attempt = _attempt(action, snapshot)
    if attempt is None or action.patience is None:
        return True
    patience = action.patience * 2 ** (min(attempt.count, _MOST_REPEATS) - 1)
    if attempt.count >= _MOST_REPEATS:
        patience = _LONGEST_PATIENCE
        why = (
            f"{_MOST_REPEATS} tries to {action.name} it had no effect ({action.why}); see `nodetender events`"
        )
        verdict.reports.append(Report("no-effect", action.target, why, needs_person=True))
    wait = attempt.at + min(patience, _LONGEST_PATIENCE) - snapshot.now
    if wait > 0:
        verdict.retry_in = min(wait, verdict.retry_in or wait)
    return wait <= 0


def _attempt(action: Action, snapshot: Snapshot) -> Attempt | None:
    return snapshot.ledger.attempts.get((action.name, str(action.target)))


def _with_books(action: Action, snapshot: Snapshot) -> Action:
    books: list[Write] = []
    now = snapshot.now
    if action.patience is not None:
        attempt = _attempt(action, snapshot)
        books.append(Attempt(action.name, str(action.target), attempt.count + 1 if attempt else 1, now))
    if budget := action.budget:
        uses = (*snapshot.uses_of(budget.name, budget.window), now)
        spending = Spending(budget.name, uses, now + budget.window)
        if budget.failures_count:
            books.append(spending)
        else:
            action = replace(action, after=(*action.after, spending))
    return replace(action, before=(*action.before, *books))
