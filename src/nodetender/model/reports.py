"""What the controller and a node's agent say to each other, through the scheduler.

A report travels as one word, so that a user's command line in it can break nobody's parser. A release may add
fields to it, which older ones skip; any other change needs a new version.
"""

import base64
import json
import re
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any

from nodetender.model.findings import SITE_CHECK, Advice, Finding, Severity, worst_first
from nodetender.text import printable

_VERSION = "1"
_ORDER_SECONDS = 600  # twice what munge lets two clocks differ by
_LONGEST_WORD = 16384
_LONGEST_TEXT = 300
_LAST_MOMENT = 1e11  # later ones cannot be shown as dates

NOT_INSPECTED = "not inspected"
MOUNT_PERIOD = 20  # seconds between an agent's probes of the mounts of a node in service


class Task(StrEnum):
    """What an agent is to do before it answers. Only an agent that reports findings is given one."""

    EVACUATE = "evacuate"  # it answers at once, while the jobs leave
    RESET_GPUS = "reset-gpus"
    BURN_IN = "burn-in"


@dataclass(frozen=True, slots=True)
class Question:
    """The controller's "how are you now?". Its id is never used twice for one node."""

    id: str
    kill: bool = False  # first kill what ended jobs left behind
    task: Task | None = None

    @classmethod
    def at(cls, now: float, *, kill: bool, task: Task | None = None) -> "Question":
        """The id is the time, in hexadecimal milliseconds."""
        return cls(f"{int(now * 1000):x}", kill, task)

    @property
    def is_an_order(self) -> bool:
        return self.kill or self.task is not None

    def has_expired(self, now: float) -> bool:
        """True once it is too old to kill for, or to begin its task. It is still answered."""
        asked_at = int(self.id, 16) / 1000 if re.fullmatch(r"[0-9a-f]{11}", self.id) else now
        return now - asked_at > _ORDER_SECONDS

    def encode(self) -> str:
        return ".".join(filter(None, (self.id, "kill" if self.kill else None, self.task)))

    @classmethod
    def decode(cls, word: str | None) -> "Question | None":
        found = word and re.fullmatch(rf"([0-9a-z]{{1,32}})(\.kill)?(?:\.({'|'.join(Task)}))?", word)
        return cls(found[1], bool(found[2]), Task(found[3]) if found[3] else None) if found else None


class Verdict(StrEnum):
    CLEAN = "clean"
    DIRTY = "dirty"  # stuck processes, or those of an ended job, are still here
    UNFIT = "unfit"  # none were found, but another check has found a fault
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
    findings: tuple[Finding, ...] = ()  # the worst few of those that have a subject
    passed: tuple[str, ...] = ()  # the subjects that were seen well for this answer
    in_service: bool = False  # it has faults, which stood while the agent saw the node undrained
    sealed: str = ""  # where jobs are private: `private_text`, for the controller alone

    @property
    def private_text(self) -> str:
        """The parts that may name a job, its owner or its command."""
        return json.dumps({"gist": self.gist, "culprits": list(map(asdict, self.culprits))})

    @property
    def public(self) -> "Health":
        """With nothing of any job. No finding that has a subject speaks of one."""
        parts = ["a job's processes outlived it"] * (self.verdict is Verdict.DIRTY)
        parts += [each.evidence for each in self.faults]
        parts += [f"{path} has failed" for path in self.failed_mounts if not self.faults]
        vague = (
            "a check has found a fault" if self.verdict is Verdict.UNFIT else "not all of it could be read"
        )
        return replace(self, gist=_text("; ".join(parts) or vague), culprits=())

    def with_private(self, text: str) -> "Health":
        try:
            fields = json.loads(text)
            culprits = tuple(map(_culprit, _exactly(list, fields["culprits"])))
            return replace(self, gist=_text(fields["gist"]), culprits=culprits)
        except (ValueError, TypeError, KeyError, RecursionError):
            return self

    @property
    def faults(self) -> list[Finding]:
        """The worst first."""
        return worst_first(each for each in self.findings if each.is_fault)

    @property
    def is_fatal(self) -> bool:
        return any(each.severity is Severity.FATAL for each in self.findings)

    def vouches_for(self, subject: str) -> bool:
        return self.checked if subject == SITE_CHECK else subject in self.passed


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
        fields = asdict(self)
        if self.health:
            fields["health"]["findings"] = list(map(finding_data, self.health.findings))
        text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
        return f"{_VERSION}.{base64.urlsafe_b64encode(text.encode(errors='replace')).decode().rstrip('=')}"


def finding_data(finding: Finding) -> dict[str, str]:
    ranks = {"severity": finding.severity.word, "advice": finding.advice.word}
    return {"name": finding.name, **ranks, "subject": finding.subject, "evidence": finding.evidence}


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
        findings=tuple(map(_finding, _exactly(list, fields.get("findings", [])))),
        passed=tuple(map(_text, _exactly(list, fields.get("passed", [])))),
        in_service=_exactly(bool, fields.get("in_service", False)),
        sealed=_exactly(str, fields.get("sealed", "")),
    )


def _finding(fields: Any) -> Finding:
    """A later release's severity drains nothing, and its advice is left to a person."""
    severity = next((each for each in Severity if each.word == fields["severity"]), Severity.RECORD)
    advice = next((each for each in Advice if each.word == fields["advice"]), Advice.PERSON)
    return Finding(
        _text(fields["name"]), severity, _text(fields["evidence"]), advice, _text(fields["subject"])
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
    epilog_seconds: float = 300.0
    severities: tuple[tuple[str, Severity], ...] = ()  # the site's own, by pattern
