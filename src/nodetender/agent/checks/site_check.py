"""The site's own commands: its health check, such as NHC, and its burn-in."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodetender.agent.checks.inspection import CheckContext
from nodetender.agent.checks.monitor import Monitor
from nodetender.agent.timed_reads import run_one
from nodetender.errors import UsageError
from nodetender.model.findings import BURN_IN, SITE_CHECK, Advice, Finding, Severity
from nodetender.model.nodes import NodeLayout
from nodetender.model.reports import Checks

RETRY_SECONDS = 60  # before a check that failed is run again

_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class SiteCheckResult:
    passed: bool
    summary: str  # completes "the site's check ...", with the last line of its output if it failed

    @property
    def finding(self) -> Finding:
        severity, advice = (Severity.INFO, Advice.NONE) if self.passed else (Severity.DEGRADED, Advice.WAIT)
        return Finding(SITE_CHECK, severity, f"the site's check {self.summary}", advice, SITE_CHECK, (self,))


def check(context: CheckContext) -> Iterator[Finding]:
    if context.settings.command:
        yield run_site_check(context.settings.command, context.settings.command_seconds).finding


def run_site_check(command: Sequence[str], within: float = 60.0) -> SiteCheckResult:
    """Only exit status 0 in time is a pass. Past a limit, the command's process group is killed."""
    if not command or isinstance(command, str):
        raise UsageError("the site's check must be a list: a program and its arguments")
    with _one_at_a_time:
        outcome = run_one(command, within)
    return SiteCheckResult(outcome.status == 0, outcome.failure or "passed")


class PeriodicSiteCheck(Monitor):
    """The site's check on a node in service."""

    def __init__(self, checks: Checks, every: float | None) -> None:
        self.suspended = True  # until the node is known to be in service; otherwise inspections run it
        self.period = 1.0 if every else 3600.0
        self._checks, self._every = checks, every
        self._result: SiteCheckResult | None = None
        self._due = -math.inf

    def look(self, layout: NodeLayout) -> Iterator[Finding]:
        if self.suspended or not self._every:
            self._result, self._due = None, -math.inf
        elif time.monotonic() >= self._due:
            self._result = run_site_check(self._checks.command, self._checks.command_seconds)
            pause = self._every if self._result.passed else min(self._every, RETRY_SECONDS)
            self._due = time.monotonic() + pause
        if self._result:
            yield self._result.finding


class BurnIn(Monitor):
    """It runs only when the controller asks. A failure stands until it is run again, or pardoned."""

    period = 3600.0

    def __init__(self, command: Sequence[str], seconds: float) -> None:
        self._command, self._seconds = command, seconds
        self._failure = ""

    def look(self, layout: NodeLayout) -> Iterator[Finding]:
        if self._failure:
            yield Finding(BURN_IN, Severity.DEGRADED, f"its burn-in {self._failure}", Advice.PERSON, BURN_IN)

    def run(self, cancel: threading.Event) -> bool:
        if not self._command:
            return False
        failure = run_one(self._command, self._seconds, cancel=cancel).failure
        self._failure = "" if cancel.is_set() else failure
        return not failure

    def pardon(self, before: float) -> None:
        self._failure = ""
