"""From inspections of this node to the health that its agent reports."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from nodetender.agent.inspection import (
    CheckResult,
    Evidence,
    MountFault,
    Standing,
    inspect_node,
    kill_leftovers,
    run_site_check,
)
from nodetender.agent.inspection.leftovers import RunningJobs
from nodetender.agent.inspection.processes import read_table
from nodetender.agent.inspection.text import one_line
from nodetender.errors import NodetenderError
from nodetender.model.checks import Checks
from nodetender.model.reports import Culprit, Health, Question, Verdict
from nodetender.redaction import redacted

log = logging.getLogger(__name__)

_MOST_CULPRITS = 5
_MOST_MOUNTS = 10
_RETRY_SECONDS = 60  # before a site's check that failed is run again


def health_in_service(faults: Sequence[MountFault]) -> Health:
    """Only the mounts of a node in service are looked at: an inspection would have to ask the scheduler."""
    if not faults:
        return Health(Verdict.UNKNOWN, "not inspected")
    return Health(Verdict.UNFIT, one_line("; ".join(map(str, faults)), 240), failed_mounts=_paths(faults))


class Examiner:
    def __init__(self, running_jobs: RunningJobs, checks: Checks, *, dry_run: bool = False) -> None:
        self._running_jobs, self._checks, self._dry_run = running_jobs, checks, dry_run
        self._evidence: Evidence | None = None
        self._last_check: tuple[Question, float, CheckResult] | None = None

    def examine(self, question: Question | None, now: float) -> Health:
        """Unless a question asks for it, nothing is killed and the site's check is not run."""
        answers = question.id if question else None
        try:
            evidence = self._inspect()
            if question and question.kill and self._kill(evidence):
                evidence = self._inspect()
        except (NodetenderError, OSError) as error:
            return Health(Verdict.UNKNOWN, one_line(f"it could not be inspected: {error}", 240), answers)
        if evidence.verdict is not Verdict.CLEAN:
            self._last_check = None
        elif question and self._checks.command and not self._dry_run:  # NHC, for one, may change things
            evidence = replace(evidence, site_check=self._site_check(question, now))
        culprits = [
            Culprit(each.process.pid, each.owner, each.job, one_line(redacted(each.command), 120))
            for each in evidence.dirt
            if not each.process.is_stepd
        ]
        return Health(
            verdict=evidence.verdict,
            gist=redacted(evidence.gist),  # every user can read a report
            answers=answers,
            culprits=tuple(culprits[:_MOST_CULPRITS]),
            unkillable=any(each.standing is Standing.STUCK for each in evidence.dirt),
            failed_mounts=_paths(evidence.mount_faults),
            checked=evidence.site_check is not None and evidence.site_check.passed,
        )

    def dirt_has_gone(self) -> bool:
        """Whether the worst process of the last inspection has ended since. True only once."""
        worst = self._evidence.dirt[0].process if self._evidence and self._evidence.dirt else None
        if worst is None or (table := read_table([worst.pid])).processes or table.unread:
            return False
        self._evidence = None
        return True

    def _inspect(self) -> Evidence:
        self._evidence = inspect_node(self._running_jobs, replace(self._checks, command=()))
        return self._evidence

    def _kill(self, evidence: Evidence) -> bool:
        if not any(leftover.killable for leftover in evidence.leftovers):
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

    def _site_check(self, question: Question, now: float) -> CheckResult:
        if self._last_check:
            asked, at, result = self._last_check
            if asked == question and (result.passed or now - at < _RETRY_SECONDS):
                return result
        result = run_site_check(self._checks.command, self._checks.command_seconds)
        self._last_check = (question, now, result)
        return result


def _paths(faults: Sequence[MountFault]) -> tuple[str, ...]:
    return tuple(one_line(fault.path, 120) for fault in faults[:_MOST_MOUNTS])
