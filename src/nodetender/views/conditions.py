"""What holds now and deserves a line: what needs a person, what is being repaired, what is left alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nodetender.controller.deciding import UNREADABLE
from nodetender.hostlists import natural
from nodetender.model.actions import BY_NAME
from nodetender.model.decisions import TargetKind
from nodetender.model.nodes import Node
from nodetender.model.records import Alert, Memo, Repair
from nodetender.model.state import REPAIR_KINDS, Topic
from nodetender.text import local_time
from nodetender.views.next_steps import as_argument, next_step, with_step
from nodetender.views.present import CurrentState, NodeState
from nodetender.views.sentences import capitalised, in_common, subject

_MOST_WORDINGS = 4  # of one condition, before they share a line
_STANDSTILLS = ("left-out", "no-evidence")


@dataclass(frozen=True, slots=True)
class Condition:
    name: str
    kind: str
    subject: str  # the targets, folded
    why: str
    since: float | None
    targets: tuple[str, ...]
    next_step: str = ""  # where a person is needed, and `why` names no command

    @property
    def in_full(self) -> str:
        return with_step(self.why, self.next_step)


@dataclass(frozen=True, slots=True)
class TargetCondition:
    """A condition of one target."""

    name: str
    kind: str
    target: str
    why: str
    since: float | None


def needing_a_person(present: CurrentState) -> Iterator[TargetCondition]:
    alerts = [alert for alert in present.standing.alerts if alert.needs_person]
    yield from map(_of_alert, alerts)
    yield from _drained_nodes(present, alerts, NodeState.NEEDS_PERSON)


def being_repaired(present: CurrentState) -> Iterator[TargetCondition]:
    """A rule's own report says best how a repair stands; then the node's reason; then the bare fact."""
    in_hand = _in_hand(present)
    said = [c for c in present.standing.alerts if (c.kind, c.target) in in_hand]
    yield from (_of_alert(alert) for alert in said if _tells_of_progress(alert))
    unexplained = in_hand - {(alert.kind, alert.target) for alert in said}
    for finding in _drained_nodes(present, (), NodeState.REPAIRING, NodeState.DOWN):
        if (finding.kind, finding.target) in unexplained:
            unexplained.remove((finding.kind, finding.target))
            yield finding
    for repair in present.standing.repairs:
        kind, why = _about(repair)
        if (kind, repair.subject) in unexplained:
            yield TargetCondition(repair.kind, kind, repair.subject, why, repair.started_at)


def left_alone(present: CurrentState) -> Iterator[TargetCondition]:
    alerts, in_hand = present.standing.alerts, _in_hand(present)
    for alert in alerts:
        elsewhere = (alert.kind, alert.target) in in_hand and _tells_of_progress(alert)
        if not (alert.needs_person or alert.name == UNREADABLE or elsewhere):
            yield _of_alert(alert)
    for name, memo in present.standing.memos_of(Topic.IGNORED).items():
        yield TargetCondition("ignored", TargetKind.NODE, name, _held("ignored", memo, "unignore"), memo.at)
    closed = _drained_nodes(present, alerts, NodeState.DOWN, NodeState.DRAINED, NodeState.UNKNOWN)
    yield from (finding for finding in closed if (finding.kind, finding.target) not in in_hand)


def _in_hand(present: CurrentState) -> set[tuple[str, str]]:
    standing = present.standing
    targets = {(_about(r)[0], r.subject) for r in standing.repairs}
    targets |= {(alert.kind, alert.target) for alert in standing.alerts if alert.name in ("silent", "roll")}
    targets |= {
        (TargetKind.NODE, name) for name, state in present.states.items() if state is NodeState.REPAIRING
    }
    return targets - {(TargetKind.NODE, name) for name in standing.memos_of(Topic.IGNORED)}


def _about(repair: Repair) -> tuple[str, str]:
    """The kind of its subject, and a summary. A later release may have written it."""
    known = REPAIR_KINDS.get(repair.kind)
    return (known.subject, known.summary) if known else (TargetKind.NODE, f"{repair.kind} is under way")


def _tells_of_progress(alert: Alert) -> bool:
    """An alert that bears an action's name says that the action was not taken."""
    return not (alert.needs_person or alert.name in _STANDSTILLS or alert.name in BY_NAME)


def warnings(present: CurrentState) -> Iterator[str]:
    """Why nodetender as a whole is not at work."""
    yield from map(capitalised, present.troubles)
    for alert in present.standing.alerts:
        if alert.name == UNREADABLE:
            source = "" if alert.kind == TargetKind.CLUSTER else f"{subject(alert.kind, [alert.target])}: "
            yield f"Since {local_time(alert.since)}: {source}{alert.why}"
    if present.controller_running is False:
        yield "No controller is running, so nothing is repaired. `nodetender plan` shows what one would do"
    for memo in present.standing.memos_of(Topic.PAUSED).values():
        yield _held(f"Paused since {local_time(memo.at)}", memo, "unpause")


def all_in_sight(present: CurrentState) -> bool:
    """Whether a controller runs, can use its ledger, and reads the scheduler and every provider."""
    blind = any(alert.name == UNREADABLE for alert in present.standing.alerts)
    return bool(present.controller_running) and not (present.troubles or blind or present.unseen)


def grouped(findings: Iterable[TargetCondition]) -> tuple[Condition, ...]:
    """Those that say the same share a line, and so do many that say it each in its own words."""
    families: dict[tuple[str, str], dict[str, list[TargetCondition]]] = defaultdict(lambda: defaultdict(list))
    for finding in findings:
        families[finding.name, finding.kind][finding.why].append(finding)
    conditions = []
    for wordings in families.values():
        groups = sorted(wordings.values(), key=len, reverse=True)
        own = (
            len(groups) if len(groups) <= _MOST_WORDINGS else sum(len(g) > 1 for g in groups[:_MOST_WORDINGS])
        )
        conditions += [_condition(group, group[0].why) for group in groups[:own]]
        if rest := [finding for group in groups[own:] for finding in group]:
            conditions.append(_condition(rest, _shared_wording([finding.why for finding in rest])))
    # What concerns the whole cluster or a pool comes before single nodes and jobs.
    return tuple(
        sorted(conditions, key=lambda c: c.kind in (TargetKind.NODE, TargetKind.JOB, TargetKind.INSTANCE))
    )


def _shared_wording(whys: Sequence[str]) -> str:
    shared = in_common(whys)
    if len(set(whys)) == 1:
        return shared
    differ = "details differ; `nodetender status --all` has each"
    return f"{shared}. The {differ}" if shared else f"the {differ}"


def apart(findings: Iterable[TargetCondition]) -> tuple[Condition, ...]:
    """A line for each wording."""
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.name, finding.kind, finding.why].append(finding)
    return tuple(_condition(group, group[0].why) for group in alike.values())


def with_steps(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    return tuple(
        replace(
            each, next_step=next_step(each.name, each.kind, each.why, as_argument(each.kind, each.targets))
        )
        for each in conditions
    )


def _condition(findings: Sequence[TargetCondition], why: str) -> Condition:
    first, targets = findings[0], tuple(sorted({finding.target for finding in findings}, key=natural))
    since = min((finding.since for finding in findings if finding.since), default=None)
    return Condition(first.name, first.kind, subject(first.kind, targets), why, since, targets)


def _of_alert(alert: Alert) -> TargetCondition:
    return TargetCondition(alert.name, alert.kind, alert.target, alert.why, alert.since)


def _drained_nodes(
    present: CurrentState, alerts: Iterable[Alert], *states: NodeState
) -> Iterator[TargetCondition]:
    """The nodes in these states that none of the alerts explains."""
    explained = {alert.target for alert in alerts if alert.kind == TargetKind.NODE}
    for name, state in present.states.items():
        if state in states and name not in explained:
            node = present.nodes[name]
            since = node.drain.since if node.drain else None
            yield TargetCondition(state.key, TargetKind.NODE, name, _drained_because(node, state), since)


def _drained_because(node: Node, state: NodeState) -> str:
    if state is NodeState.UNKNOWN:
        return "it is in a state that this release of nodetender does not know"
    if node.drain is None:
        return "the scheduler does not hear from it"
    if state is NodeState.DRAINED:
        return f'drained by a person or another tool: "{node.drain.text}"'
    if state is NodeState.DOWN:
        return f'taken out by the scheduler: "{node.drain.text}"'
    return node.drain.unsigned


def _held(how: str, memo: Memo, command: str) -> str:
    end = local_time(memo.until) if memo.until else f"`nodetender {command}`"
    return f"{how} until {end}" + (f": {memo.text}" if memo.text else "")
