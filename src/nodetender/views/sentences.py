"""Events in plain sentences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from nodetender.hostlists import fold
from nodetender.model.decisions import Kind
from nodetender.model.records import Event, Outcome
from nodetender.views.names import subject
from nodetender.views.verbs import ROUTINE, SIGHTS, VERBS

_LONGEST_LIST = 40
_MOST_APART = 3
_TOGETHER_SECONDS = 60

_GOOD = ("cured", "recovered", "reopen", "return", "up")
_BAD = ("boot-failed", "down", "drain", "drained", "interrupted", "presume-lost", "set-aside")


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


def moment(event: Event) -> Moment:
    name = subject(event.kind, [event.target])
    text = _telling(event, name)
    if event.kind != Kind.NODE or not text.startswith(name):  # a node's name must stay as it is typed
        text = text[0].upper() + text[1:]
    about = event.target if event.kind in (Kind.NODE, Kind.JOB, Kind.INSTANCE, Kind.POOL) else None
    return Moment(event.at, full_stop(text), _tone(event), event.action, event.outcome, about)


def in_turn(events: Iterable[Event]) -> Iterator[Moment]:
    """Each step of a repair begins by naming the trouble. Read in order, once is enough."""
    troubles: dict[str, str] = {}
    for event in events:
        trouble, colon, rest = event.why.partition(": ")
        if event.kind == Kind.NODE and colon and troubles.get(event.target) == trouble:
            event = replace(event, why=rest)
        troubles[event.target] = "" if event.action == "return" else trouble
        yield moment(event)


def gathered(events: Iterable[Event]) -> list[Moment]:
    """The gist: no routine steps, and like events as one moment, so that 500 reclaims are a few lines."""
    groups: list[list[Event]] = []
    latest: dict[tuple[str, str, str], list[Event]] = {}
    for event in events:
        if event.action in ROUTINE and event.outcome == Outcome.DONE:
            continue
        key = event.action, event.kind, event.outcome
        if key not in latest or event.at - latest[key][0].at > _TOGETHER_SECONDS:
            latest[key] = []
            groups.append(latest[key])
        latest[key].append(event)
    moments: list[Moment] = []
    for group in groups:
        moments += [_one_for_all(group)] if len(group) > _MOST_APART else map(moment, group)
    return sorted(moments, key=lambda each: each.at)


def _one_for_all(events: Sequence[Event]) -> Moment:
    last = moment(events[-1])
    text = f"(1 of {len(events):,}) {last.text}"
    if events[-1].kind == Kind.NODE and (others := {e.target for e in events} - {events[-1].target}):
        text += full_stop(f" Likewise {fold(others, _LONGEST_LIST)}")
    return replace(last, text=text)


def to_do(action: str, name: str) -> str:
    return VERBS[action][0].format(name) if action in VERBS else f"{action} {name}"


def full_stop(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _telling(event: Event, name: str) -> str:
    deed, why = to_do(event.action, name), event.why
    match event.outcome:
        case Outcome.DONE:
            done = VERBS[event.action][1].format(name) if event.action in VERBS else deed
            return f"{done}: {why}"
        case Outcome.FAILED:
            return f"Failed to {deed} ({why}): {event.detail}"
        case Outcome.UNKNOWN:
            return f"Tried to {deed} ({why}), with no clear answer: {event.detail}"
        case Outcome.REFUSED:
            return f"Did not {deed} ({why}), because {event.detail}"
        case Outcome.DRY_RUN:
            return f"Would {deed}: {why}"
        case Outcome.CLEARED:
            return f'{name}: "{event.action}" is over'
    if event.needs_person:
        return f"{name} needs a person: {why}"
    if event.outcome == Outcome.NOTED and event.action in SIGHTS:
        return f"{SIGHTS[event.action].format(name)}: {why}"
    return f"{name}{why.removeprefix('it')}" if why.startswith("it ") else f"{name}: {why}"


def _tone(event: Event) -> Tone:
    if event.needs_person or event.outcome in (Outcome.FAILED, Outcome.UNKNOWN):
        return Tone.URGENT
    if event.outcome in (Outcome.REFUSED, Outcome.REPORTED) or event.action in _BAD:
        return Tone.BAD
    return Tone.GOOD if event.outcome == Outcome.CLEARED or event.action in _GOOD else Tone.PLAIN
