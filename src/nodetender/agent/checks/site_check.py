"""The site's own health check, such as NHC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodetender.agent.checks.findings import Advice, CheckContext, Finding, Severity
from nodetender.agent.timed_reads import MOST_MIB, run_all
from nodetender.errors import UsageError
from nodetender.text import one_line


@dataclass(frozen=True)
class SiteCheckResult:
    passed: bool
    summary: str  # completes "the site's check ...", with the last line of its output if it failed

    @property
    def finding(self) -> Finding:
        severity, advice = (Severity.INFO, Advice.NONE) if self.passed else (Severity.FAULT, Advice.WAIT)
        return Finding("site", severity, f"the site's check {self.summary}", advice, (self,))


def check(context: CheckContext) -> Iterator[Finding]:
    if context.settings.command:
        yield run_site_check(context.settings.command, context.settings.command_seconds).finding


def run_site_check(command: Sequence[str], within: float = 60.0) -> SiteCheckResult:
    """Only exit status 0 in time is a pass. Past a limit, the command's process group is killed."""
    if not command or isinstance(command, str):
        raise UsageError("the site's check must be a list: a program and its arguments")
    (outcome,) = run_all([tuple(command)], within).values()
    if outcome.status == 0:
        return SiteCheckResult(passed=True, summary="passed")
    if outcome.flooded:
        summary = f"printed more than the limit of {MOST_MIB} MiB, and was ended"
    elif outcome.status is None:
        summary = f"did not finish in {within:g} s"
    elif outcome.status < 0:
        summary = f"died of signal {-outcome.status}"
    else:
        summary = f"failed with status {outcome.status}"
    last_line = one_line(outcome.output.strip().rpartition(b"\n")[2])
    return SiteCheckResult(passed=False, summary=f"{summary}: {last_line}" if last_line else summary)
