"""The processes that ended jobs left behind.

A process is proved to be a job's by its cgroup, or by descent from that job's slurmstepd. SLURM_JOB_ID in its
environment is only its owner's word: it labels a process, but never makes the node dirty and is never enough
to get one killed.
"""

import pwd
import re
import signal
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from nodetender.agent.checks.inspection import LEFTOVERS, CheckContext, Inspection, RunningJobs
from nodetender.agent.job_steps import find_steps
from nodetender.agent.processes import (
    Process,
    ProcessTable,
    boot_time,
    describe,
    read_table,
    send_signal,
    waits_on,
)
from nodetender.agent.timed_reads import TimedReads
from nodetender.errors import NodetenderError
from nodetender.model.findings import Advice, Finding, Severity
from nodetender.model.jobs import Phase
from nodetender.model.ports import Scheduler, SchedulerError
from nodetender.text import counted, one_line

_FIRST_USER_UID = 1000
_SECONDS_TO_DIE = 0.5

_OVER = (Phase.COMPLETING, Phase.ENDED)


_user_names: TimedReads[int, str] = TimedReads(lambda uid: _look_up_user(uid), limit=4)


class LeftoverKind(StrEnum):
    STUCK = "stuck"  # killed or exiting, and still there; its job may be unknown, or running other steps
    LINGERING = "lingering"  # proved to be of a job that has ended
    STRAY = "stray"  # not proved to be of a job that has ended, and not stuck


@dataclass(frozen=True)
class Leftover:
    process: Process
    standing: LeftoverKind
    job: str | None
    job_proved: bool  # if not, `job` is the process's own word
    owner: str
    command: str
    waits_on: str
    started_at: float
    killable: bool  # whether `kill_leftovers` would send it SIGKILL
    is_script: bool = False  # the shell of its job's script

    @property
    def is_dirt(self) -> bool:
        return self.standing is not LeftoverKind.STRAY


@dataclass(frozen=True)
class UnreadProcess:
    pid: int


@dataclass(frozen=True)
class LeftoverScan:
    leftovers: tuple[Leftover, ...]  # worst and oldest first
    unread: tuple[int, ...]  # pids of which nothing can be said


@dataclass(frozen=True)
class _Suspect:
    process: Process
    command: str
    job: str | None
    proved: bool
    tended: bool  # its job still has a slurmstepd here
    is_script: bool


def check(context: CheckContext) -> Iterator[Finding]:
    scan = find_leftovers(context.running_jobs)
    if dirt := tuple(each for each in scan.leftovers if each.is_dirt):
        yield Finding(LEFTOVERS, Severity.DEGRADED, _evidence(dirt), Advice.REBOOT, details=dirt)
    if strays := tuple(each for each in scan.leftovers if not each.is_dirt):
        yield Finding(LEFTOVERS, Severity.INFO, counted(len(strays), "stray"), details=strays)
    if scan.unread:
        evidence = f"pid {scan.unread[0]} cannot be read{_and_more(len(scan.unread))}"
        yield Finding(LEFTOVERS, Severity.UNKNOWN, evidence, details=tuple(map(UnreadProcess, scan.unread)))


def dirt_in(inspection: Inspection) -> list[Leftover]:
    """The leftovers that count against the node, worst first."""
    return [each for each in inspection.details(Leftover) if each.is_dirt]


def _evidence(dirt: Sequence[Leftover]) -> str:
    worst = dirt[0]
    job = f", job {worst.job}" if worst.job else ""
    who = f"pid {worst.process.pid} ({worst.owner}{job}: {one_line(worst.command, 60)})"
    where = f" in {worst.waits_on}" if worst.waits_on else ""
    what = f"is stuck{where}" if worst.standing is LeftoverKind.STUCK else "outlived its job"
    return f"{who} {what}{_and_more(len(dirt))}"


def _and_more(count: int) -> str:
    return f", one of {count} processes" if count > 1 else ""


def find_leftovers(running_jobs: RunningJobs) -> LeftoverScan:
    table = read_table()
    suspects, unread = _find_suspects(table)
    running = _checked(running_jobs()) if suspects else frozenset()
    standings = {s: standing for s in suspects if (standing := _standing(s, running))}
    # Every killed process is dying for a moment, and every job ends just before its slurmstepd does.
    if any(standing is not LeftoverKind.STRAY for standing in standings.values()):
        time.sleep(_SECONDS_TO_DIE)
    again = read_table(suspect.process.pid for suspect in standings)
    remaining = {process.identity for process in again.processes.values()}
    owners = _user_names.run({suspect.process.uid for suspect in standings})
    booted_at = boot_time()
    leftovers = [
        Leftover(
            process=suspect.process,
            standing=standing,
            job=suspect.job,
            job_proved=suspect.proved,
            owner=owners.get(suspect.process.uid, str(suspect.process.uid)),
            command=suspect.command,
            waits_on=waits_on(suspect.process),
            started_at=suspect.process.started_at(booted_at),
            killable=_may_kill(suspect, standing),
            is_script=suspect.is_script,
        )
        for suspect, standing in standings.items()
        if suspect.process.identity in remaining
    ]
    # One that only waits for another says less than the one that it waits for.
    waiting = {one.process.parent for one in leftovers} | {
        one.process.pid for one in leftovers if one.is_script
    }
    ranks = list(LeftoverKind)
    leftovers.sort(
        key=lambda one: (
            ranks.index(one.standing),
            one.process.is_stepd,
            one.process.pid in waiting,
            one.started_at,
        )
    )
    return LeftoverScan(tuple(leftovers), tuple(sorted({*unread, *again.unread})))


def kill_leftovers(running_jobs: RunningJobs) -> tuple[Leftover, ...]:
    """Look afresh, send SIGKILL to what is killable, and return those it was sent to."""
    return tuple(
        leftover
        for leftover in find_leftovers(running_jobs).leftovers
        if leftover.killable and send_signal(leftover.process, signal.SIGKILL)
    )


def _find_suspects(table: ProcessTable) -> tuple[list[_Suspect], set[int]]:
    """The processes that are dying, or are or claim to be of a job; and the pids that could not be read."""
    steps = find_steps(table)
    by_descent = {process: step.job for step in steps for process in (step.stepd, *step.processes)}
    # While a step lives, its slurmstepd's title translates the SLUID of its cgroup.
    job_ids = {step.stepd.cgroup_job: step.job for step in steps if step.stepd.cgroup_job}
    stepds = [process for process in table.processes.values() if process.is_stepd]
    tended = {step.job for step in steps} | {stepd.cgroup_job for stepd in stepds if stepd.cgroup_job}
    # Root's other processes are the system's, and epilogs, which also have a SLURM_JOB_ID.
    candidates = [
        process
        for process in table.processes.values()
        if process.uid != 0 or process.cgroup_job or process.dying or process in by_descent
    ]
    descriptions = describe(candidates)
    suspects = []
    for process in candidates:
        said = descriptions.get(process)
        claim = said.job if said else None
        proof = by_descent.get(process) or job_ids.get(process.cgroup_job or "", process.cgroup_job)
        # Stuck processes of root's that are no job's, such as a `df` on a dead mount, are not our concern.
        if proof or claim or (process.dying and (process.uid != 0 or not said)):
            job = proof if proof and proof.isdigit() else claim or proof
            is_script = said.is_script if said else process.name == "slurm_script"
            command = (said and said.command) or ("[job-script]" if is_script else f"[{process.name}]")
            suspects.append(
                _Suspect(process, command, job, bool(proof), bool({proof, job} & tended), is_script)
            )
    # A slurmstepd whose title could not be read may be an ended job's, unless it has simply gone.
    untitled = read_table(stepd.pid for stepd in set(stepds) - describe(stepds).keys())
    return suspects, {*table.unread, *untitled.unread, *untitled.processes}


def _standing(suspect: _Suspect, running: frozenset[str]) -> LeftoverKind | None:
    if suspect.process.dying:
        return LeftoverKind.STUCK
    if suspect.job in running:
        return None
    if suspect.job and not suspect.job.isdigit() and running:
        # Only its SLUID is known, which might be that of any running job.
        return None if suspect.tended else LeftoverKind.STRAY
    return LeftoverKind.LINGERING if suspect.proved else LeftoverKind.STRAY


def _may_kill(suspect: _Suspect, standing: LeftoverKind) -> bool:
    # While a job has a slurmstepd, the killing is Slurm's: the job may be using its KillWait to checkpoint.
    # And a system account's process in a job is sshd, or a daemon that someone restarted from there.
    if standing is LeftoverKind.STUCK or suspect.tended or suspect.process.uid < _FIRST_USER_UID:
        return False
    # A stray that came from slurmd is some job's, and a false id would cost its owner only that process.
    return standing is LeftoverKind.LINGERING or (suspect.process.from_slurmd and not suspect.proved)


def _checked(running: Collection[str]) -> frozenset[str]:
    """Refuses ids that are not raw: an array task's 12_3 would make a running job look ended."""
    for job in running:
        if not re.fullmatch(r"[0-9]+", job):
            raise NodetenderError(f"{job!r} is not a raw job id, as in SLURM_JOB_ID")
    return frozenset(running)


def _look_up_user(uid: int) -> str:
    """May wait on a directory server."""
    try:
        return one_line(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)


# Which jobs may still have processes on a node, by the scheduler's word.


def running_jobs(scheduler: Scheduler, node: str) -> set[str]:
    """Their raw ids. A job counts as running unless the scheduler says that it is over."""
    view = scheduler.read_some([node])
    if node not in view.nodes:
        raise SchedulerError(f"the scheduler has no node {node}, so it is not known which jobs run here")
    return {job.raw_id for job in view.jobs.values() if job.phase not in _OVER}
