"""Ending the old run of a job that Slurm has requeued while it could not reach this node's slurmd.

slurmd would end it as soon as it registered again. Until then it writes to the same files as the new run.
"""

import logging
import signal

from nodetender.agent.job_steps import JobStep, find_steps
from nodetender.agent.processes import Process, boot_time, read_table, send_signal
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node
from nodetender.model.ports import Scheduler

log = logging.getLogger(__name__)

_CLOCK_SLACK = 2
_MOST_SCANS = 5


class OldRuns:
    def __init__(self, scheduler: Scheduler, *, acts: bool) -> None:
        self._scheduler, self._acts = scheduler, acts
        self._told: set[str] = set()

    def end(self, node: Node, *, slurmd_has_gone: bool) -> bool:
        """True if any was ended. `node` has just been read, and found to be this machine."""
        cut_off = slurmd_has_gone or not node.reachable
        if not (node.understood and cut_off and (node.down or node.completing)) or node.in_maintenance:
            self._told.clear()
            return False
        # The steps are read before the jobs, so a run that starts here meanwhile is not among them.
        first_steps = {step.job: step for step in sorted(find_steps(read_table()), key=_youngest_first)}
        ended = False
        for job, step in first_steps.items():
            parts = self._scheduler.read_job(job) if job.isdecimal() else ()
            if not any(part.raw_id == job and _has_left(part, node, step, slurmd_has_gone) for part in parts):
                continue
            if self._acts:
                _kill(job)
                log.warning("killed the old run of job %s, which Slurm has requeued", job)
                ended = True
            elif job not in self._told:
                self._told.add(job)
                log.warning("would kill the old run of job %s, which Slurm has requeued", job)
        return ended


def _youngest_first(step: JobStep) -> int:
    return -step.stepd.start_ticks


def _has_left(job: Job, node: Node, step: JobStep, slurmd_has_gone: bool) -> bool:
    """A job that was not requeued is left alone: what still runs of it may yet finish its work."""
    if job.phase is Phase.UNKNOWN or not job.restarts:
        return False
    if job.phase is Phase.PENDING:
        return True
    if node.name in job.nodes:
        # Nobody else can end it. A slurmd that is only restarting may have given it time to save its work.
        return slurmd_has_gone and not node.reachable and job.may_be_requeueing
    return (job.started_at or 0) > step.stepd.started_at(boot_time()) + _CLOCK_SLACK


def _kill(job: str) -> None:
    """All are stopped first, so that none forks out of sight and no slurmstepd reports the run's exit."""
    stopped: dict[tuple[int, int], Process] = {}
    for _ in range(_MOST_SCANS):
        table = read_table()
        steps = [step for step in find_steps(table) if step.job == job]
        found = [*(step.stepd for step in steps), *(process for step in steps for process in step.processes)]
        found += [process for process in table.processes.values() if process.cgroup_job == job]
        if not (new := {each.identity: each for each in found if each.identity not in stopped}):
            break
        for process in new.values():
            send_signal(process, signal.SIGSTOP, to_stepd=process.is_stepd)
        stopped |= new
    for process in stopped.values():
        send_signal(process, signal.SIGKILL, to_stepd=process.is_stepd)
