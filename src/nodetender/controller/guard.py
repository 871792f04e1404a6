"""The one place that may refuse an action. Pure, like the rules."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nodetender.controller import breaker
from nodetender.model.decisions import Action, Kind, Report, Target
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


@dataclass(frozen=True, slots=True)
class Refused:
    action: Action
    ground: Ground
    detail: str = ""


@dataclass
class Verdict:
    allowed: list[Action] = field(default_factory=list)  # with the guard's own books added to their writes
    refused: list[Refused] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    retry_in: float | None = None


def review(
    actions: Iterable[Action], reports: Iterable[Report], snapshot: Snapshot, settings: Settings
) -> Verdict:
    scope = _Scope(snapshot, settings)
    verdict = Verdict(
        reports=[report for report in reports if not _hands_off(report.target, snapshot, scope)]
    )
    chosen: dict[Target, Action] = {}
    proposed = set()
    for action in actions:
        proposed.add((action.name, str(action.target)))
        if settings.repairs.mode(action.repair) == "off" or action.target in chosen:
            continue
        if refused := _refusal(action, snapshot, settings, scope):
            verdict.refused.append(refused)
        else:
            chosen[action.target] = action
    ready = [action for action in chosen.values() if _is_due(action, snapshot, verdict)]
    ruling = breaker.review(ready, snapshot, settings)
    verdict.allowed = [_with_books(action, snapshot) for action in ruling.allowed]
    verdict.refused += [Refused(action, Ground.BREAKER) for action in ruling.held]
    verdict.reports += ruling.reports
    verdict.writes += ruling.writes
    if snapshot.scheduler is not None:  # otherwise most rules had nothing to say
        verdict.writes += [Forget(a) for key, a in snapshot.ledger.attempts.items() if key not in proposed]
    return verdict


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


def _refusal(action: Action, snapshot: Snapshot, settings: Settings, scope: _Scope) -> Refused | None:
    if ground := _hands_off(action.target, snapshot, scope) or _left_alone(action, snapshot):
        return Refused(action, ground)
    if snapshot.memo(Topic.PAUSED) and not action.continues:
        return Refused(action, Ground.PAUSED)
    if settings.repairs.mode(action.repair) == "report":
        return Refused(action, Ground.REPORT_ONLY, f"[repairs] {action.repair}")
    if (budget := action.budget) and len(_spent(action, snapshot)) >= budget.limit:
        return Refused(action, Ground.BUDGET, f"{budget.limit} {budget.name} in {duration(budget.window)}")
    return None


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


def _spent(action: Action, snapshot: Snapshot) -> list[float]:
    spending = snapshot.ledger.spendings.get(action.budget.name) if action.budget else None
    if action.budget is None or spending is None:
        return []
    return [at for at in spending.times if at > snapshot.now - action.budget.window]


def _with_books(action: Action, snapshot: Snapshot) -> Action:
    books: list[Write] = []
    now = snapshot.now
    if action.patience is not None:
        attempt = _attempt(action, snapshot)
        books.append(Attempt(action.name, str(action.target), attempt.count + 1 if attempt else 1, now))
    if budget := action.budget:
        spending = Spending(budget.name, (*_spent(action, snapshot), now), now + budget.window)
        if budget.failures_count:
            books.append(spending)
        else:
            action = replace(action, after=(*action.after, spending))
    return replace(action, before=(*action.before, *books))
