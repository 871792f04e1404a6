"""What the controller and a node's agent say to each other, through the scheduler.

A report travels as one word, so that a user's command line in it can break nobody's parser. A release may add
fields to it, which older ones skip; any other change needs a new version.
"""

import base64
import json
import re
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any

from nodetender.text import printable

_VERSION = "1"
_KILL_SECONDS = 600  # twice what munge lets two clocks differ by
_LONGEST_WORD = 16384
_LONGEST_TEXT = 300
_LAST_MOMENT = 1e11  # later ones cannot be shown as dates

MOUNT_PERIOD = 20  # seconds between an agent's probes of the mounts of a node in service


@dataclass(frozen=True, slots=True)
class Question:
    """The controller's "how are you now?". Its id is never used twice for one node."""

    id: str
    kill: bool = False  # first kill what ended jobs left behind

    @classmethod
    def at(cls, now: float, *, kill: bool) -> "Question":
        """The id is the time, in hexadecimal milliseconds."""
        return cls(f"{int(now * 1000):x}", kill)

    def has_expired(self, now: float) -> bool:
        """True once it is too old to kill for. It is still answered."""
        asked_at = int(self.id, 16) / 1000 if re.fullmatch(r"[0-9a-f]{11}", self.id) else now
        return now - asked_at > _KILL_SECONDS

    def encode(self) -> str:
        return f"{self.id}.kill" if self.kill else self.id

    @classmethod
    def decode(cls, word: str | None) -> "Question | None":
        found = word and re.fullmatch(r"([0-9a-z]{1,32})(\.kill)?", word)
        return cls(found[1], bool(found[2])) if found else None


class Verdict(StrEnum):
    CLEAN = "clean"
    DIRTY = "dirty"  # stuck processes, or those of an ended job, are still here
    UNFIT = "unfit"  # none were found, but a mount, memory or the site's check is at fault
    UNKNOWN = "unknown"  # nothing wrong was found, but not everything could be read


@dataclass(frozen=True, slots=True)
class Culprit:
    pid: int
    user: str
    job: str | None
    command: str


@dataclass(frozen=True, slots=True)
class Health:
    verdict: Verdict
    gist: str
    answers: str | None = None  # the id of the question that stood when this inspection began
    culprits: tuple[Culprit, ...] = ()  # the worst few
    unkillable: bool = False  # one of them has been killed, and is still there
    failed_mounts: tuple[str, ...] = ()
    checked: bool = False  # the site's own check was run, and passed


@dataclass(frozen=True, slots=True)
class NoticeReport:
    kind: str
    deadline: float | None = None  # epoch seconds, by the node's clock
    survives: bool = False  # the instance restarts, rather than stops or ends


@dataclass(frozen=True, slots=True)
class NodeReport:
    boot: str  # the kernel's boot id
    written_at: float
    notice: NoticeReport | None = None
    health: Health | None = None
    exit_gate: bool = False  # this agent closes the exit gate for other nodes that ask
    trouble: str = ""  # what is wrong with the agent itself

    def encode(self) -> str:
        text = json.dumps(asdict(self), separators=(",", ":"), ensure_ascii=False)
        return f"{_VERSION}.{base64.urlsafe_b64encode(text.encode(errors='replace')).decode().rstrip('=')}"


@lru_cache(maxsize=32768)  # every pass reads every node's report, and few of them change
def decode_report(word: str) -> NodeReport | None:
    """None for anything but a whole report of this version."""
    version, _, body = word.partition(".")
    if version != _VERSION or len(word) > _LONGEST_WORD:
        return None
    try:
        fields = json.loads(base64.b64decode(body + "=" * (-len(body) % 4), b"-_", validate=True))
        notice, health = fields["notice"], fields["health"]
        return NodeReport(
            _text(fields["boot"]),
            _moment(fields["written_at"]),
            None if notice is None else _notice(notice),
            None if health is None else _health(health),
            _exactly(bool, fields.get("exit_gate", False)),
            _text(fields.get("trouble", "")),
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _notice(fields: Any) -> NoticeReport:
    deadline = None if fields["deadline"] is None else _moment(fields["deadline"])
    return NoticeReport(_text(fields["kind"]), deadline, _exactly(bool, fields["survives"]))


def _health(fields: Any) -> Health:
    return Health(
        verdict=Verdict(fields["verdict"]),
        gist=_text(fields["gist"]),
        answers=None if fields["answers"] is None else _text(fields["answers"]),
        culprits=tuple(map(_culprit, _exactly(list, fields["culprits"]))),
        unkillable=_exactly(bool, fields["unkillable"]),
        failed_mounts=tuple(map(_text, _exactly(list, fields["failed_mounts"]))),
        checked=_exactly(bool, fields["checked"]),
    )


def _culprit(fields: Any) -> Culprit:
    job = None if fields["job"] is None else _text(fields["job"])
    return Culprit(_exactly(int, fields["pid"]), _text(fields["user"]), job, _text(fields["command"]))


def _text(value: Any) -> str:
    return printable(_exactly(str, value), _LONGEST_TEXT)


def _moment(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < _LAST_MOMENT:
        raise ValueError("not a time")
    return float(value)


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"not a {kind.__name__}")
    return value


# What a node must pass, besides having no leftover processes.


@dataclass(frozen=True, slots=True)
class Checks:
    mounts: tuple[str, ...] = ()
    mount_seconds: float = 5.0
    min_available: float = 0.05  # of memory
    min_swap_free: float = 0.05
    command: tuple[str, ...] = ()  # the site's own check
    command_seconds: float = 60.0
