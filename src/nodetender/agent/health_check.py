"""Running the health checks, killing leftovers when told to, and summing up the result for the report."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from nodetender.agent.checks import inspect_node
from nodetender.agent.checks.inspection import Inspection, RunningJobs
from nodetender.agent.checks.leftovers import Leftover, LeftoverKind, dirt_in, kill_leftovers
from nodetender.agent.checks.mounts import MountFault
from nodetender.agent.checks.site_check import RETRY_SECONDS, SiteCheckResult, run_site_check
from nodetender.agent.monitors import Monitors
from nodetender.agent.processes import read_table
from nodetender.errors import NodetenderError
from nodetender.model.findings import SITE_CHECK, Finding, Severity, rated, worst_first
from nodetender.model.reports import NOT_INSPECTED, Checks, Culprit, Health, Question, Verdict
from nodetender.redaction import redacted
from nodetender.text import one_line

log = logging.getLogger(__name__)

_MOST_CULPRITS = 5
_MOST_MOUNTS = 10
_MOST_FINDINGS = 8
_MOST_PASSED = 64


def health_in_service(faults: Sequence[MountFault], findings: Sequence[Finding] = ()) -> Health:
    """From the mounts and the monitors alone: an inspection would have to ask the scheduler."""
    found = Inspection((*(fault.finding for fault in faults), *findings))
    if found.verdict is Verdict.CLEAN:
        return Health(Verdict.UNKNOWN, NOT_INSPECTED, findings=_reported(found))
    return Health(
        found.verdict, redacted(found.gist), failed_mounts=_paths(faults), findings=_reported(found)
    )


class HealthCheck:
    def __init__(
        self,
        running_jobs: RunningJobs,
        checks: Checks,
        monitors: Monitors | None = None,
        *,
        dry_run: bool = False,
    ) -> None:
        self._monitors = monitors
        self._looked_for: Question | None = None
        self._running_jobs, self._checks, self._dry_run = running_jobs, checks, dry_run
        self._inspection: Inspection | None = None
        self._last_check: tuple[Question, float, SiteCheckResult] | None = None

    def examine(self, question: Question | None, now: float) -> Health:
        """Unless a question asks for it, nothing is killed and the site's check is not run."""
        answers = question.id if question else None
        try:
            inspection = self._inspect()
            if question and question.kill and self._kill(inspection):
                inspection = self._inspect()
        except (NodetenderError, OSError) as error:
            return Health(Verdict.UNKNOWN, one_line(f"it could not be inspected: {error}", 240), answers)
        inspection = Inspection((*inspection.findings, *self._monitored(question)))
        if inspection.verdict is not Verdict.CLEAN:
            self._last_check = None
        elif question and self._checks.command and not self._dry_run:  # NHC, for one, may change things
            result = self._site_check(question, now).finding
            # A site can make its failure fatal, but not make it vouch.
            result = worst_first([result, rated(result, self._checks.severities)])[0]
            inspection = Inspection((*inspection.findings, result))
        dirt = dirt_in(inspection)
        commanded = {each.job for each in dirt if not (each.is_script or each.process.is_stepd)}
        culprits = [
            Culprit(each.process.pid, each.owner, each.job, one_line(redacted(each.command), 120))
            for each in dirt
            if not each.process.is_stepd and not (each.is_script and each.job in commanded)
        ]
        return Health(
            verdict=inspection.verdict,
            gist=redacted(inspection.gist),  # every user can read a report
            answers=answers,
            culprits=tuple(culprits[:_MOST_CULPRITS]),
            unkillable=any(each.standing is LeftoverKind.STUCK for each in dirt),
            failed_mounts=_paths(inspection.details(MountFault)),
            checked=any(result.passed for result in inspection.details(SiteCheckResult)),
            findings=_reported(inspection),
            passed=inspection.passed[:_MOST_PASSED] if question and question == self._looked_for else (),
        )

    def dirt_has_gone(self) -> bool:
        """True, once, if the worst leftover of the last inspection has ended since."""
        dirt = dirt_in(self._inspection) if self._inspection else []
        worst = dirt[0].process if dirt else None
        if worst is None or (table := read_table([worst.pid])).processes or table.unread:
            return False
        self._inspection = None
        return True

    def _inspect(self) -> Inspection:
        self._inspection = inspect_node(self._running_jobs, replace(self._checks, command=()))
        return self._inspection

    def _monitored(self, question: Question | None) -> list[Finding]:
        """No answer is clean on a look from before its question. A fault that stands needs no fresh one."""
        if self._monitors is None:
            return []
        if question != self._looked_for and not any(each.is_fault for each in self._monitors.findings):
            self._monitors.look_now()
            self._looked_for = question
        return [each for each in self._monitors.findings if each.is_fault or each.subject != SITE_CHECK]

    def _kill(self, inspection: Inspection) -> bool:
        if not any(leftover.killable for leftover in inspection.details(Leftover)):
            return False
        if self._dry_run:
            log.info("would kill what ended jobs left behind; `nodetender inspect` lists it")
            return False
        killed = kill_leftovers(self._running_jobs)
        for each in killed:
            log.info(
                "killed pid %d of job %s (%s: %s)",
                each.process.pid,
                each.job,
                each.owner,
                redacted(each.command),
            )
        return bool(killed)

    def _site_check(self, question: Question, now: float) -> SiteCheckResult:
        if self._last_check:
            asked, at, result = self._last_check
            if asked == question and (result.passed or now - at < RETRY_SECONDS):
                return result
        result = run_site_check(self._checks.command, self._checks.command_seconds)
        self._last_check = (question, now, result)
        return result


def _reported(inspection: Inspection) -> tuple[Finding, ...]:
    telling = worst_first(
        each for each in inspection.findings if each.subject and each.severity > Severity.INFO
    )
    return tuple(
        replace(each, evidence=one_line(redacted(each.evidence), 160), details=())
        for each in telling[:_MOST_FINDINGS]
    )


def _paths(faults: Sequence[MountFault]) -> tuple[str, ...]:
    return tuple(one_line(fault.path, 120) for fault in faults[:_MOST_MOUNTS])
