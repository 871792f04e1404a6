"""Running the health checks, killing leftovers when told to, and summing up the result for the report."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from nodetender.agent.checks import inspect_node
from nodetender.agent.checks.findings import Inspection, RunningJobs
from nodetender.agent.checks.leftovers import Leftover, LeftoverKind, dirt_in, kill_leftovers
from nodetender.agent.checks.mounts import MountFault
from nodetender.agent.checks.site_check import SiteCheckResult, run_site_check
from nodetender.agent.processes import read_table
from nodetender.errors import NodetenderError
from nodetender.model.reports import Checks, Culprit, Health, Question, Verdict
from nodetender.redaction import redacted
from nodetender.text import one_line

log = logging.getLogger(__name__)

_MOST_CULPRITS = 5
_MOST_MOUNTS = 10
_RETRY_SECONDS = 60  # before a site's check that failed is run again


def health_in_service(faults: Sequence[MountFault]) -> Health:
    """Only the mounts of a node in service are looked at: an inspection would have to ask the scheduler."""
    if not faults:
        return Health(Verdict.UNKNOWN, "not inspected")
    found = Inspection(tuple(fault.finding for fault in faults))
    return Health(found.verdict, found.gist, failed_mounts=_paths(faults))


class HealthCheck:
    def __init__(self, running_jobs: RunningJobs, checks: Checks, *, dry_run: bool = False) -> None:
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
        if inspection.verdict is not Verdict.CLEAN:
            self._last_check = None
        elif question and self._checks.command and not self._dry_run:  # NHC, for one, may change things
            inspection = Inspection((*inspection.findings, self._site_check(question, now).finding))
        dirt = dirt_in(inspection)
        culprits = [
            Culprit(each.process.pid, each.owner, each.job, one_line(redacted(each.command), 120))
            for each in dirt
            if not each.process.is_stepd
        ]
        return Health(
            verdict=inspection.verdict,
            gist=redacted(inspection.gist),  # every user can read a report
            answers=answers,
            culprits=tuple(culprits[:_MOST_CULPRITS]),
            unkillable=any(each.standing is LeftoverKind.STUCK for each in dirt),
            failed_mounts=_paths(inspection.details(MountFault)),
            checked=any(result.passed for result in inspection.details(SiteCheckResult)),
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
            if asked == question and (result.passed or now - at < _RETRY_SECONDS):
                return result
        result = run_site_check(self._checks.command, self._checks.command_seconds)
        self._last_check = (question, now, result)
        return result


def _paths(faults: Sequence[MountFault]) -> tuple[str, ...]:
    return tuple(one_line(fault.path, 120) for fault in faults[:_MOST_MOUNTS])
