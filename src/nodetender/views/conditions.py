"""What holds now and deserves a line: what needs a person, what is being repaired, what is left alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nodetender.controller.concerns import UNREADABLE
from nodetender.hostlists import natural
from nodetender.model.decisions import Kind
from nodetender.model.nodes import OUR_PREFIX, Node
from nodetender.model.records import Concern, Memo, Topic
from nodetender.rules.jobs.restarts import RESTART
from nodetender.rules.jobs.unplaceable import CURE
from nodetender.rules.nodes.cases import CARE
from nodetender.rules.pools.lost_nodes import TAKING_DOWN
from nodetender.text import local_time
from nodetender.views.names import subject
from nodetender.views.node_states import State
from nodetender.views.present import Present
from nodetender.views.sentences import to_do

_MOST_WORDINGS = 4  # of one condition, before they share a line
_NOT_DONE = re.compile(r"(.*) \[not done: (.*)\]", re.DOTALL)
_STANDSTILLS = ("left-out", "no-evidence")
_REPAIRS = {
    CARE: (Kind.NODE, "it is in trouble, and is being watched"),
    TAKING_DOWN: (Kind.NODE, "no instance is behind it, so it is being powered down"),
    RESTART: (Kind.JOB, "it was interrupted, and has yet to start again"),
    CURE: (Kind.JOB, "the scheduler found no place for it; it is watched until it has nodes"),
}


@dataclass(frozen=True, slots=True)
class Condition:
    name: str
    kind: str
    subject: str  # the targets, folded
    why: str
    since: float | None
    targets: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Finding:
    """A condition of one target."""

    name: str
    kind: str
    target: str
    why: str
    since: float | None


def needing_a_person(present: Present) -> Iterator[Finding]:
    concerns = [concern for concern in present.standing.concerns if concern.needs_person]
    yield from map(_of_concern, concerns)
    yield from _closed_nodes(present, concerns, State.NEEDS_PERSON)


def being_repaired(present: Present) -> Iterator[Finding]:
    """A rule's own report says best how a repair stands; then the node's reason; then the bare fact."""
    in_hand = _in_hand(present)
    said = [c for c in present.standing.concerns if (c.kind, c.target) in in_hand]
    yield from (_of_concern(concern) for concern in said if _tells_of_progress(concern))
    unexplained = in_hand - {(concern.kind, concern.target) for concern in said}
    for finding in _closed_nodes(present, (), State.REPAIRING, State.DOWN):
        if (finding.kind, finding.target) in unexplained:
            unexplained.remove((finding.kind, finding.target))
            yield finding
    for repair in present.standing.repairs:
        kind, why = _REPAIRS.get(repair.kind, (Kind.NODE, f"{repair.kind} is under way"))
        if (kind, repair.subject) in unexplained:
            yield Finding(repair.kind, kind, repair.subject, why, repair.started_at)


def left_alone(present: Present) -> Iterator[Finding]:
    concerns, in_hand = present.standing.concerns, _in_hand(present)
    for concern in concerns:
        elsewhere = (concern.kind, concern.target) in in_hand and _tells_of_progress(concern)
        if not (concern.needs_person or concern.name == UNREADABLE or elsewhere):
            yield _of_concern(concern)
    for name, memo in present.standing.memos_of(Topic.IGNORED).items():
        yield Finding("ignored", Kind.NODE, name, _held("ignored", memo, "unignore"), memo.at)
    closed = _closed_nodes(present, concerns, State.DOWN, State.DRAINED, State.UNKNOWN)
    yield from (finding for finding in closed if (finding.kind, finding.target) not in in_hand)


def _in_hand(present: Present) -> set[tuple[str, str]]:
    standing = present.standing
    targets = {(_REPAIRS.get(r.kind, (Kind.NODE,))[0].value, r.subject) for r in standing.repairs}
    targets |= {(Kind.NODE, name) for name, state in present.states.items() if state is State.REPAIRING}
    return targets - {(Kind.NODE, name) for name in standing.memos_of(Topic.IGNORED)}


def _tells_of_progress(concern: Concern) -> bool:
    return not (concern.needs_person or concern.name in _STANDSTILLS or _NOT_DONE.fullmatch(concern.why))


def warnings(present: Present) -> Iterator[str]:
    """Why nodetender as a whole is not at work."""
    yield from (trouble[0].upper() + trouble[1:] for trouble in present.troubles)
    for concern in present.standing.concerns:
        if concern.name == UNREADABLE:
            source = "" if concern.kind == Kind.CLUSTER else f"{subject(concern.kind, [concern.target])}: "
            yield f"Since {local_time(concern.since)}: {source}{concern.why}"
    if present.controller_running is False:
        yield "No controller is running, so nothing is repaired. `nodetender plan` shows what one would do"
    for memo in present.standing.memos_of(Topic.PAUSED).values():
        yield _held(f"Paused since {local_time(memo.at)}", memo, "unpause")


def all_in_sight(present: Present) -> bool:
    """Whether a controller runs, can use its ledger, and reads the scheduler and every provider."""
    blind = any(concern.name == UNREADABLE for concern in present.standing.concerns)
    return bool(present.controller_running) and not present.troubles and not blind


def grouped(findings: Iterable[Finding]) -> tuple[Condition, ...]:
    """Those that say the same share a line, and so do many that say it each in its own words."""
    families: dict[tuple[str, str], dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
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
            example = f"{rest[0].target}, for one: " if len(groups) - own > 1 else ""
            conditions.append(_condition(rest, example + rest[0].why))
    # What concerns the whole cluster or a pool comes before single nodes and jobs.
    return tuple(sorted(conditions, key=lambda c: c.kind in (Kind.NODE, Kind.JOB, Kind.INSTANCE)))


def apart(findings: Iterable[Finding]) -> tuple[Condition, ...]:
    """A line for each wording."""
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.name, finding.kind, finding.why].append(finding)
    return tuple(_condition(group, group[0].why) for group in alike.values())


def _condition(findings: Sequence[Finding], why: str) -> Condition:
    first, targets = findings[0], tuple(sorted({finding.target for finding in findings}, key=natural))
    since = min((finding.since for finding in findings if finding.since), default=None)
    return Condition(first.name, first.kind, subject(first.kind, targets), why, since, targets)


def _of_concern(concern: Concern) -> Finding:
    why = concern.why
    if refused := _NOT_DONE.fullmatch(why):
        why = f"would {to_do(concern.name, 'it')} ({refused[1]}), but {refused[2]}"
    return Finding(concern.name, concern.kind, concern.target, why, concern.since)


def _closed_nodes(present: Present, concerns: Iterable[Concern], *states: State) -> Iterator[Finding]:
    """The nodes in these states that none of the concerns explains."""
    explained = {concern.target for concern in concerns if concern.kind == Kind.NODE}
    for name, state in present.states.items():
        if state in states and name not in explained:
            node = present.nodes[name]
            since = node.closure.since if node.closure else None
            yield Finding(state.key, Kind.NODE, name, _closed_because(node, state), since)


def _closed_because(node: Node, state: State) -> str:
    if state is State.UNKNOWN:
        return "it is in a state that this release of nodetender does not know"
    if node.closure is None:
        return "the scheduler does not hear from it"
    if state is State.DRAINED:
        return f'drained by a person or another tool: "{node.closure.text}"'
    if state is State.DOWN:
        return f'closed by the scheduler: "{node.closure.text}"'
    return node.closure.text.removeprefix(OUR_PREFIX)


def _held(how: str, memo: Memo, command: str) -> str:
    end = local_time(memo.until) if memo.until else f"`nodetender {command}`"
    return f"{how}{f' ({memo.text})' if memo.text else ''}, until {end}"
