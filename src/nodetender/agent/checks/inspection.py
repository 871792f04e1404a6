"""What a check of an inspection is given, and what all the findings come to."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from nodetender.model.findings import SITE_CHECK, Finding, Severity, worst_first
from nodetender.model.reports import Checks, Verdict
from nodetender.text import one_line

T = TypeVar("T")

LEFTOVERS = "leftovers"

# Gives the raw ids of the jobs that are running, suspended or starting on this node, and raises if it cannot
# tell. It is called after the processes have been read, so a job that starts meanwhile is in its answer.
RunningJobs = Callable[[], Collection[str]]


@dataclass(frozen=True)
class CheckContext:
    settings: Checks
    running_jobs: RunningJobs


@dataclass(frozen=True)
class Inspection:
    """The node's health: what all the checks found."""

    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> Verdict:
        if faults := {each.name for each in self.findings if each.is_fault}:
            return Verdict.DIRTY if LEFTOVERS in faults else Verdict.UNFIT
        unknown = any(each.severity is Severity.UNKNOWN for each in self.findings)
        return Verdict.UNKNOWN if unknown else Verdict.CLEAN

    @property
    def gist(self) -> str:
        """One line, worst first."""
        telling = (each.evidence for each in worst_first(self.findings) if each.severity > Severity.RECORD)
        return one_line("; ".join(telling), 240) or "clean"

    @property
    def passed(self) -> tuple[str, ...]:
        """The subjects that were looked at and have no fault. The site's check has a field of its own."""
        faulty = {each.subject for each in self.findings if each.is_fault}
        return tuple(sorted({each.subject for each in self.findings} - faulty - {"", SITE_CHECK}))

    def details(self, kind: type[T]) -> list[T]:
        return [detail for each in self.findings for detail in each.details if isinstance(detail, kind)]
