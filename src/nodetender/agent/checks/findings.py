"""What a health check is given, and what it finds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import TypeVar

from nodetender.model.reports import Checks, Verdict
from nodetender.text import one_line

T = TypeVar("T")

# Gives the raw ids of the jobs that are running, suspended or starting on this node, and raises if it cannot
# tell. It is called after the processes have been read, so a job that starts meanwhile is in its answer.
RunningJobs = Callable[[], Collection[str]]


@dataclass(frozen=True)
class CheckContext:
    settings: Checks
    running_jobs: RunningJobs


class Severity(IntEnum):
    INFO = auto()  # it does not count against the node
    UNKNOWN = auto()  # something could not be read
    FAULT = auto()  # the node must take no job


class Advice(Enum):
    NONE = auto()
    WAIT = auto()  # the node may return once the fault has gone, and a reboot would not help
    REBOOT = auto()  # or replace it, if the fault lasts


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    evidence: str  # a phrase. It names no duration, which would make it differ at every inspection
    advice: Advice = Advice.NONE
    details: tuple[object, ...] = ()  # the check's own records, for `inspect` and the report


@dataclass(frozen=True)
class Inspection:
    """The node's health: what all the checks found."""

    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> Verdict:
        if faults := [each for each in self.findings if each.severity is Severity.FAULT]:
            return Verdict.DIRTY if any(each.advice is Advice.REBOOT for each in faults) else Verdict.UNFIT
        unknown = any(each.severity is Severity.UNKNOWN for each in self.findings)
        return Verdict.UNKNOWN if unknown else Verdict.CLEAN

    @property
    def gist(self) -> str:
        """One line, worst first."""
        worst_first = sorted(self.findings, key=lambda each: -each.severity)
        return (
            one_line("; ".join(each.evidence for each in worst_first if each.severity > Severity.INFO), 240)
            or "clean"
        )

    def details(self, kind: type[T]) -> list[T]:
        return [detail for each in self.findings for detail in each.details if isinstance(detail, kind)]
