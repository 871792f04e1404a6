"""Events in plain sentences."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

from nodetender.model.decisions import Kind
from nodetender.model.records import Event, Outcome
from nodetender.views.names import clipped, subject
from nodetender.views.verbs import SIGHTS, VERBS

_LONGEST_SUBJECT = 60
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


def moment(event: Event, targets: Collection[str] = ()) -> Moment:
    """The event, standing for all of `targets` if there are several."""
    several = len(targets) > 1
    name = clipped(subject(event.kind, targets if several else [event.target]), _LONGEST_SUBJECT)
    known = event.kind in (Kind.NODE, Kind.JOB, Kind.INSTANCE, Kind.POOL) and not several
    text = _telling(event, name, several)
    if event.kind != Kind.NODE or not text.startswith(name):  # a node's name must stay as it is typed
        text = text[0].upper() + text[1:]
    about = event.target if known else None
    return Moment(event.at, full_stop(text), _tone(event), event.action, event.outcome, about)


def gathered(events: Iterable[Event]) -> list[Moment]:
    """Like events that came together make one moment, so that 500 reclaims read as a few lines."""
    groups: list[list[Event]] = []
    latest: dict[tuple[str, str, str], list[Event]] = {}
    for event in events:
        key = event.action, event.kind, event.outcome
        if key not in latest or event.at - latest[key][0].at > _TOGETHER_SECONDS:
            latest[key] = []
            groups.append(latest[key])
        latest[key].append(event)
    moments: list[Moment] = []
    for group in groups:
        targets = list(dict.fromkeys(event.target for event in group))
        moments += [moment(group[-1], targets)] if len(targets) > 3 else map(moment, group)
    return sorted(moments, key=lambda each: each.at)


def to_do(action: str, name: str) -> str:
    return VERBS[action][0].format(name) if action in VERBS else f"{action} {name}"


def full_stop(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _telling(event: Event, name: str, several: bool) -> str:
    deed = to_do(event.action, name)
    why = f"for {event.target}, {event.why}" if several else event.why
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
    if event.outcome == Outcome.NOTED and event.action in SIGHTS:
        sight = SIGHTS[event.action].format(name)
        if several:
            sight = sight.replace(" was ", " were ").replace(" is ", " are ")
        return f"{sight}: {why}"
    return f"{name}{why.removeprefix('it')}" if why.startswith("it ") else f"{name}: {why}"


def _tone(event: Event) -> Tone:
    if event.needs_person or event.outcome in (Outcome.FAILED, Outcome.UNKNOWN):
        return Tone.URGENT
    if event.outcome in (Outcome.REFUSED, Outcome.REPORTED) or event.action in _BAD:
        return Tone.BAD
    return Tone.GOOD if event.outcome == Outcome.CLEARED or event.action in _GOOD else Tone.PLAIN
