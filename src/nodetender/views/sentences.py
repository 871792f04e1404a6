"""Events in plain sentences."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import takewhile

from nodetender.controller.deciding import UNREADABLE
from nodetender.hostlists import fold
from nodetender.model.actions import BY_NAME, Actions
from nodetender.model.decisions import CLUSTER, TargetKind
from nodetender.model.records import Event, Outcome
from nodetender.rules.node_faults import FENCED, UNDER_REPAIR
from nodetender.text import first_few

_LONGEST_LIST = 40
_TOGETHER_SECONDS = 60

_GOOD = ("cured", "recovered", "reopen", "return", "up")
_BAD = (
    "boot-failed",
    "down",
    "drain",
    "drained",
    "fence",
    "interrupted",
    "left-behind",
    "presume-lost",
    "set-aside",
    "victim",
)

_MOST_NAMED = 4
_VARIOUS = "of causes that `nodetender events` lists"
_STAGES = (FENCED, UNDER_REPAIR)  # where a repair gives these as its fault, they tell a reader nothing
_LOWER_CASE_NAMES = ("slurm", "sge_", "nodetender", "munge", "max_")


# What was seen, where the event's own words do not make a sentence about its target.
SIGHTS = {
    "adopted": "Adopted {}",
    "boot-failed": "{} failed to boot",
    "drained": "{} was drained",
    "dropped": "{} is no longer watched",
    "ended": "{} ended",
    "finding": "A check on {} found something",
    "others-drain": "{} was drained by a person or another tool",
    "others-drain-ended": "{} is back in service",
    "roll-done": "{} has had its turn in the roll",
    "roll-ended": "The {} has ended",
    "roll-failed": "{} failed in the roll",
    "left-behind": "{} took its node out of service",
    "roll-skipped": "{} is left out of the roll",
    "interrupted": "{} was interrupted",
    "reappeared": "{} is back",
    "released": "{} has no node any more",
    "spared": "{} is spared",
    "up": "{} is up",
}


class Tone(StrEnum):
    URGENT = "urgent"  # needs a person, or failed
    BAD = "bad"
    PLAIN = "plain"
    GOOD = "good"


@dataclass(frozen=True, slots=True)
class Moment:
    at: float
    text: str
    tone: Tone = Tone.PLAIN
    action: str | None = None
    outcome: str | None = None
    about: str | None = None  # a name that `why` takes
    incident: int | None = None


def moment(event: Event) -> Moment:
    name = subject(event.kind, [event.target])
    if event.facts.get("fault") in _STAGES:
        event = without_fault(event)
    text = _telling(event, name)
    if event.kind != TargetKind.NODE or not text.startswith(name):  # a node's name must stay as it is typed
        text = capitalised(text)
    about = (
        event.target
        if event.kind in (TargetKind.NODE, TargetKind.JOB, TargetKind.INSTANCE, TargetKind.POOL)
        else None
    )
    return Moment(event.at, full_stop(text), _tone(event), event.action, event.outcome, about)


def without_fault(event: Event) -> Event:
    """For a reader who already knows the fault with which each step of a node's repair begins."""
    fault = event.facts.get("fault")
    return replace(event, why=event.why.removeprefix(f"{fault}: ")) if fault else event


def in_turn(events: Iterable[Event]) -> Iterator[Moment]:
    """Each step of a node's repair begins by naming its fault. Read in order, once is enough."""
    faults: dict[str, str | None] = {}
    for event in events:
        fault = event.facts.get("fault")
        if fault and faults.get(event.target) == fault:
            event = without_fault(event)
        faults[event.target] = None if event.action == Actions.RETURN.name else fault
        yield moment(event)


def gathered(events: Iterable[Event], most_apart: int = 3) -> list[Moment]:
    """The gist: no routine steps, and like events as one moment, so that 500 reclaims are a few lines."""
    groups: list[list[Event]] = []
    latest: dict[tuple[str, str, str], list[Event]] = {}
    for event in events:
        if event.action in BY_NAME and BY_NAME[event.action].routine and event.outcome == Outcome.DONE:
            continue
        key = event.action, event.kind, event.outcome
        if key not in latest or event.at - latest[key][0].at > _TOGETHER_SECONDS:
            latest[key] = []
            groups.append(latest[key])
        latest[key].append(event)
    moments: list[Moment] = []
    for group in groups:
        moments += [_one_for_all(group)] if len(group) > most_apart else map(moment, group)
    return sorted(moments, key=lambda each: each.at)


def _one_for_all(events: Sequence[Event]) -> Moment:
    """It says only what is true of them all."""
    last, targets = events[-1], list(dict.fromkeys(event.target for event in events))
    if len(targets) == 1:
        return moment(last)
    named = fold(targets, _LONGEST_LIST) if last.kind == TargetKind.NODE else subject(last.kind, targets)
    why, detail = in_common([each.why for each in events]), in_common([each.detail for each in events])
    text = full_stop(
        capitalised(_telling(replace(last, why=why, detail=detail or _VARIOUS), f"each of {named}"))
    )
    return replace(moment(last), text=text, about=None)


def in_common(texts: Sequence[str]) -> str:
    """The clauses with which they all begin."""
    columns = zip(*(re.split(r"(?=[:.;,] )", text) for text in set(texts)), strict=False)
    return "".join(clauses[0] for clauses in takewhile(lambda clauses: len(set(clauses)) == 1, columns))


def capitalised(text: str) -> str:
    """But for a daemon's name."""
    return text if text.startswith(_LOWER_CASE_NAMES) else text[:1].upper() + text[1:]


def full_stop(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _telling(event: Event, name: str) -> str:
    known, why = BY_NAME.get(event.action), event.why  # one of a later release is shown by its own name
    to_do = known.to_do if known else f"{event.action} {{}}"
    state = f"{name}{why.removeprefix('it')}" if why.startswith("it ") else f"{name}: {why}"
    lead, deed = (
        (f"{full_stop(state)} ", to_do.replace("{}", "it")) if why else ("", to_do.replace("{}", name))
    )
    because = f": {why}" if why else ""
    match event.outcome:
        case Outcome.DONE:
            return (known.done if known else to_do).replace("{}", name) + because
        case Outcome.FAILED:
            return f"{lead}nodetender failed to {deed}: {event.detail}"
        case Outcome.UNKNOWN:
            return f"{lead}nodetender tried to {deed}, and got no clear answer: {event.detail}"
        case Outcome.REFUSED:
            return f"{lead}nodetender did not {deed}, because {event.detail}"
        case Outcome.DRY_RUN:
            return f"Would {to_do.replace('{}', name)}{because}"
        case Outcome.CLEARED if event.action == UNREADABLE:
            return f"{'the scheduler' if event.kind == TargetKind.CLUSTER else name} can be read again"
        case Outcome.CLEARED:
            was = why.partition(": ")[2]
            many = event.kind in (TargetKind.CLUSTER, TargetKind.FILE)  # whose names may be plurals
            over = "a person is no longer needed" if many else f"{name} no longer needs a person"
            return over + (f" for this: {was}" if was else f" for {name}" * many)
    if event.needs_person:
        return f"{name} needs a person{because}"
    if event.outcome == Outcome.NOTED and event.action in SIGHTS:
        return SIGHTS[event.action].format(name) + because
    return state if why else f"{name} has news, which `nodetender events` lists"


def _tone(event: Event) -> Tone:
    if event.needs_person or event.outcome in (Outcome.FAILED, Outcome.UNKNOWN):
        return Tone.URGENT
    if event.outcome in (Outcome.REFUSED, Outcome.REPORTED) or event.action in _BAD:
        return Tone.BAD
    return Tone.GOOD if event.outcome == Outcome.CLEARED or event.action in _GOOD else Tone.PLAIN


# Targets, as a sentence names them.


def subject(kind: str, names: Collection[str]) -> str:
    """As in "gpu[01-04]", "job 7", or "jobs 7, 8, 9, 10 and 96 more"."""
    if kind == TargetKind.NODE:
        return fold(names)
    if kind == TargetKind.CLUSTER and list(names) == [CLUSTER.name]:
        return "the cluster"
    distinct = list(dict.fromkeys(names))
    listed = first_few(distinct, _MOST_NAMED)
    if kind in (TargetKind.FILE, TargetKind.CLUSTER):
        return listed
    plural = "es" if kind == TargetKind.LAUNCH else "s"
    return f"{kind}{plural if len(distinct) > 1 else ''} {listed}"
