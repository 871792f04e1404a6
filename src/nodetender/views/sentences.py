"""Events in plain sentences."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

from nodetender.model.decisions import Kind
from nodetender.model.records import Event, Outcome
from nodetender.views.names import clipped, subject

_LONGEST_SUBJECT = 60
_TOGETHER_SECONDS = 60

# For each action, what it is to do and to have done. One that is missing here is shown by its own name.
_VERBS = {
    "address": ("give {} its address", "Gave {} its address"),
    "clear-address": ("clear the address of {}", "Cleared the address of {}"),
    "down": ("mark {} down", "Marked {} down"),
    "fallback": ("move {} to its fall-back", "Moved {} to its fall-back"),
    "ignore": ("ignore {}", "Began to ignore {}"),
    "keep-drain": ("keep the drain on {}", "Kept the drain on {}"),
    "launch": ("launch an instance for {}", "Launched an instance for {}"),
    "mark": ("mark {}", "Marked {}"),
    "park": ("park {}", "Parked {}"),
    "pause": ("pause", "Paused"),
    "power-down": ("power {} down", "Powered {} down"),
    "power-up": ("power {} up", "Powered {} up"),
    "presume-lost": ("give {} up for lost", "Gave {} up for lost"),
    "prompt": ("have the scheduler look at {}", "Had the scheduler look at {}"),
    "publish": ("update {}", "Updated {}"),
    "requeue": ("requeue {}", "Requeued {}"),
    "resend": ("send {} again", "Sent {} again"),
    "reset-breaker": ("reset the breaker of {}", "Reset the breaker of {}"),
    "restart": ("let {} start at once", "Let {} start at once"),
    "restore-drain": ("restore the drain on {}", "Restored the drain on {}"),
    "retire": ("retire {}", "Retired {}"),
    "return": ("return {} to service", "Returned {} to service"),
    "terminate": ("terminate {}", "Terminated {}"),
    "unignore": ("stop ignoring {}", "Stopped ignoring {}"),
    "unpause": ("end the pause", "Ended the pause"),
}

# What was seen, where the event's own words do not make a sentence about its target.
_SIGHTS = {
    "adopted": "Adopted {}",
    "boot-failed": "{} failed to boot",
    "drained": "{} was drained",
    "ended": "{} ended",
    "interrupted": "{} was interrupted",
    "up": "{} is up",
}

_GOOD = ("recovered", "return", "up")
_BAD = ("boot-failed", "down", "drained", "interrupted", "presume-lost")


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
    if event.kind != Kind.NODE:  # a node's name must stay as it is typed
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
    return _VERBS[action][0].format(name) if action in _VERBS else f"{action} {name}"


def full_stop(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _telling(event: Event, name: str, several: bool) -> str:
    deed = to_do(event.action, name)
    why = f"for {event.target}, {event.why}" if several else event.why
    match event.outcome:
        case Outcome.DONE:
            done = _VERBS[event.action][1].format(name) if event.action in _VERBS else deed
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
    if event.outcome == Outcome.NOTED and event.action in _SIGHTS:
        sight = _SIGHTS[event.action].format(name)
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
