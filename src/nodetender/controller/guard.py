"""The one place that may refuse an action. Pure, like the rules."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nodetender.controller import door
from nodetender.model.actions import ORDER, Actions
from nodetender.model.calls import Ask, Resume
from nodetender.model.decisions import CLUSTER, Action, Inference, Probe, Report, Target, TargetKind
from nodetender.model.nodes import Power
from nodetender.model.records import Attempt, BudgetUse, Forget, Memo, Write
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import Topic
from nodetender.rules.node_faults import key_of
from nodetender.settings.tables import Settings
from nodetender.text import duration

_MOST_REPEATS = 8
_LONGEST_RETRY_DELAY = 600

_BREAKER_WINDOW = 300


class RefusalReason(StrEnum):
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
    ground: RefusalReason
    detail: str = ""

    @property
    def in_words(self) -> str:
        return f"{self.ground}: {self.detail}" if self.detail else self.ground


@dataclass
class Review:
    allowed: list[Action] = field(default_factory=list)  # their writes include attempts and budget uses
    refused: list[Refused] = field(default_factory=list)
    probing: list[Refused] = field(default_factory=list)  # they only wait for a probe
    reports: list[Report] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)  # that the door wants
    retry_in: float | None = None


def review(
    actions: Iterable[Action], reports: Iterable[Report], snapshot: Snapshot, settings: Settings
) -> Review:
    scope = _Scope(snapshot, settings)
    verdict = Review(reports=in_view(reports, snapshot, settings))
    chosen: dict[Target, Action] = {}
    proposed = set()
    for action in (*actions, *_withdrawals(snapshot, settings, scope)):
        proposed.add((action.name, str(action.target)))
        if settings.repairs.mode(action.repair) == "off" or action.target in chosen:
            continue
        clearance = door.check(action, snapshot, settings)
        refused = _refusal(action, clearance, snapshot, settings, scope)
        refused = refused or _contradiction(action, snapshot, chosen)
        if refused is None or refused.ground not in (RefusalReason.SCOPE, RefusalReason.IGNORED):
            verdict.probes += clearance.probes
        if refused is None:
            chosen[action.target] = action
        else:
            (verdict.probing if refused.ground is RefusalReason.PROBING else verdict.refused).append(refused)
    ready = [action for action in chosen.values() if _is_due(action, snapshot, verdict)]
    ruling = _review_breaker(ready, snapshot, settings)
    verdict.allowed = [_with_attempt_and_budget(action, snapshot) for action in ruling.allowed]
    verdict.refused += [Refused(action, RefusalReason.BREAKER) for action in ruling.held]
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
        if self._whole or target.kind not in (TargetKind.NODE, TargetKind.INSTANCE, TargetKind.JOB):
            return True
        if target.node is not None:
            return self._covers_node(target.node)
        scheduler = self._snapshot.scheduler
        job = scheduler.jobs.get(target.name) if scheduler and target.kind is TargetKind.JOB else None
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


def _hands_off(target: Target, snapshot: Snapshot, scope: _Scope) -> RefusalReason | None:
    if not scope.covers(target):
        return RefusalReason.SCOPE
    return (
        RefusalReason.IGNORED
        if any(snapshot.memo(Topic.IGNORED, n) for n in _nodes_of(target, snapshot))
        else None
    )


def _nodes_of(target: Target, snapshot: Snapshot) -> Iterator[str]:
    if target.node:
        yield target.node
    if (
        target.kind is TargetKind.JOB
        and snapshot.scheduler
        and (job := snapshot.scheduler.jobs.get(target.name))
    ):
        yield from job.nodes
    if target.kind is TargetKind.LAUNCH and (launch := snapshot.ledger.launches.get(target.name)):
        yield from launch.nodes


def _refusal(
    action: Action, clearance: door.Clearance, snapshot: Snapshot, settings: Settings, scope: _Scope
) -> Refused | None:
    if action.repair is None:
        return None  # a withdrawal always passes
    if ground := _hands_off(action.target, snapshot, scope) or _left_alone(action, snapshot):
        return Refused(action, ground)
    if not clearance.passes:
        return Refused(
            action,
            RefusalReason.UNSAFE if clearance.objection else RefusalReason.PROBING,
            clearance.objection,
        )
    if snapshot.memo(Topic.PAUSED) and not action.continues:
        return Refused(action, RefusalReason.PAUSED)
    if settings.repairs.mode(action.repair) == "report":
        return Refused(action, RefusalReason.REPORT_ONLY, f"[repairs] {action.repair}")
    if (budget := action.budget) and len(snapshot.uses_of(budget.name, budget.window)) >= budget.limit:
        return Refused(
            action, RefusalReason.BUDGET, f"{budget.limit} {budget.name} in {duration(budget.window)}"
        )
    return None


def _withdrawals(snapshot: Snapshot, settings: Settings, scope: _Scope) -> Iterator[Action]:
    """Withdraw each order to an agent that could not be given again now."""
    for node in snapshot.scheduler.nodes.values() if snapshot.scheduler else ():
        if node.question and node.question.is_an_order and node.understood:
            target = Target.of_node(node.name)
            key = ORDER if snapshot.memo(Topic.RETURNING, node.name) else key_of(node)
            order = Action(Actions.ASK.under(key), target, "", Ask(node, node.question), continues=True)
            if refused := _refusal(order, door.check(order, snapshot, settings), snapshot, settings, scope):
                why = f"its agent must do nothing now: {refused.detail or refused.ground}"
                yield Action(Actions.WITHDRAW, target, why, Ask(node, None))


def _contradiction(action: Action, snapshot: Snapshot, chosen: Container[Target]) -> Refused | None:
    """Refuse to resume a node whose instance is being terminated: it would take a job with it."""
    if not isinstance(action.call, Resume) or action.call.node.power is not Power.ON:
        return None
    record = snapshot.ledger.backing.get(action.call.node.name)
    going = record is not None and (
        record.terminate_at is not None or snapshot.is_removed(record) or Target.of_instance(record) in chosen
    )
    return Refused(action, RefusalReason.TERMINATING) if going else None


def _left_alone(action: Action, snapshot: Snapshot) -> RefusalReason | None:
    node = snapshot.node(action.target.node) if action.target.kind is not TargetKind.JOB else None
    if node is None or action.asked_for:
        return None
    if node.in_maintenance:
        return RefusalReason.MAINTENANCE
    return RefusalReason.REBOOT if node.rebooted_by_others else None


def _is_due(action: Action, snapshot: Snapshot, verdict: Review) -> bool:
    """False while an action that had no effect waits out its retry delay, which doubles each time."""
    if action.target in snapshot.in_flight:
        return False
    attempt = _attempt(action, snapshot)
    if attempt is None or action.retry_delay is None:
        return True
    retry_delay = action.retry_delay * 2 ** (min(attempt.count, _MOST_REPEATS) - 1)
    if attempt.count >= _MOST_REPEATS:
        retry_delay = _LONGEST_RETRY_DELAY
        deed = action.type.to_do.format("it")
        why = f"{action.why}. {_MOST_REPEATS} tries to {deed} had no effect; `nodetender events` shows them"
        verdict.reports.append(Report("no-effect", action.target, why, needs_person=True))
    wait = attempt.at + min(retry_delay, _LONGEST_RETRY_DELAY) - snapshot.now
    if wait > 0:
        verdict.retry_in = min(wait, verdict.retry_in or wait)
    return wait <= 0


def _attempt(action: Action, snapshot: Snapshot) -> Attempt | None:
    return snapshot.ledger.attempts.get((action.name, str(action.target)))


def _with_attempt_and_budget(action: Action, snapshot: Snapshot) -> Action:
    rows: list[Write] = []
    now = snapshot.now
    if action.retry_delay is not None:
        attempt = _attempt(action, snapshot)
        rows.append(Attempt(action.name, str(action.target), attempt.count + 1 if attempt else 1, now))
    if budget := action.budget:
        uses = (*snapshot.uses_of(budget.name, budget.window), now)
        use = BudgetUse(budget.name, uses, now + budget.window)
        if budget.failures_count:
            rows.append(use)
        else:
            action = replace(action, after=(*action.after, use))
    return replace(action, before=(*action.before, *rows))


# Many conclusions drawn from absence at once say more about our eyes than about the cluster.


@dataclass
class _BreakerRuling:
    allowed: list[Action]
    held: list[Action] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)


def _review_breaker(actions: Sequence[Action], snapshot: Snapshot, settings: Settings) -> _BreakerRuling:
    """Holds back only what was inferred. Whatever a provider has confirmed goes on at full speed."""
    tripped = snapshot.memo(Topic.BREAKER)
    if not tripped and snapshot.memo(Topic.BREAKER_RESET):
        return _BreakerRuling(list(actions))  # a person has just looked at these very conclusions
    # A call that failed and is tried again is still the one conclusion.
    fresh = [a for a in actions if a.inference and (a.name, str(a.target)) not in snapshot.ledger.attempts]
    tallies = []
    for inference in Inference:
        if tripped is None and (count := sum(action.inference is inference for action in fresh)):
            tallies.append(tally := _tally(snapshot, inference, count))
            tripped = _trip(snapshot, settings, inference, len(tally.times))
    if tripped is None:
        return _BreakerRuling(list(actions), writes=list(tallies))
    why = f"the breaker has tripped: {tripped.text}. If that is right, run `nodetender reset-breaker`"
    return _BreakerRuling(
        allowed=[action for action in actions if action.inference is None],
        held=[action for action in actions if action.inference is not None],
        reports=[Report("breaker", CLUSTER, why, needs_person=True)],
        writes=[] if snapshot.memo(Topic.BREAKER) else [tripped],
    )


def _tally(snapshot: Snapshot, inference: Inference, count: int) -> BudgetUse:
    name, now = f"instances {inference}", snapshot.now
    return BudgetUse(name, (*snapshot.uses_of(name, _BREAKER_WINDOW), *[now] * count), now + _BREAKER_WINDOW)


def _trip(snapshot: Snapshot, settings: Settings, inference: Inference, count: int) -> Memo | None:
    limits = settings.breaker
    most = limits.max_vanished if inference is Inference.VANISHED else limits.max_orphans
    if count <= max(most, limits.max_share * len(snapshot.ledger.instances)):
        return None
    text = f"{count} instances seem to have {'vanished' if inference is Inference.VANISHED else 'no node'}"
    return Memo(Topic.BREAKER, "", snapshot.now, text=f"{text} within {duration(_BREAKER_WINDOW)}")
