"""A few jobs, for those who should not parse a whole queue.

squeue fetches every job from slurmctld unless it is given exactly one. With `--array` it then prints a line
for each task that has yet to start.
"""

from collections.abc import Collection, Sequence

from nodetender.model.job_holds import dependents_of
from nodetender.model.jobs import Job
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.jobs import read_jobs, read_named_jobs
from nodetender.schedulers.slurm.tools import SlurmTools

_MOST_NAMED = 2000  # the kernel limits an argument to 128 KiB


def read_components(tools: SlurmTools, requeue_delay: int, raw_id: str) -> list[Job]:
    """The first component of a heterogeneous job lists the others, and an array's last task its siblings."""
    listed = read_jobs(tools, requeue_delay, f"--jobs={raw_id}", each_task=False, details=True).values()
    job = next((each for each in listed if each.raw_id == raw_id), None)
    if job is None and (unreadable := next((each for each in listed if not each.raw_id), None)):
        raise SchedulerError(unreadable.garbled)  # it is not forgotten
    if job is None or job.leader is None:
        return [job] if job else []
    if job.leader != raw_id:
        return read_components(tools, requeue_delay, job.leader)
    return sorted(listed, key=lambda part: part is not job)


def read_again(tools: SlurmTools, jobs: Sequence[Job]) -> dict[str, Job]:
    """At least these jobs, as they are now. One that cannot be understood is left out, and so left alone."""
    ids, job = {job.id for job in jobs}, jobs[0]
    if len(ids) == 1 and job.array and job.raw_id and (job.nodes or job.restarts):
        listed = read_jobs(tools, 0, f"--jobs={job.raw_id}", each_task=False)  # "7_3" would fetch all of 7
    else:
        listed = read_named_jobs(tools, 0, ids)
    return {id: each for id, each in listed.items() if not each.garbled}


def read_on(
    tools: SlurmTools, requeue_delay: int, nodes: Collection[str], ids: Collection[str]
) -> dict[str, Job]:
    """The jobs on these nodes, and these jobs. squeue's filters narrow each other, so each takes a call."""
    named = ["--nodelist=" + ",".join(nodes)] if len(nodes) <= _MOST_NAMED else []
    # In this order, a job that is requeued meanwhile is found by the later call.
    jobs = read_jobs(tools, requeue_delay, *named, each_task=False, details=True) if nodes else {}
    # Naming a heterogeneous job lists all its components.
    leaders = {job.leader for job in jobs.values() if job.leader and job.nodes}
    if missing := sorted({*ids} - jobs.keys() | leaders):
        jobs |= read_named_jobs(tools, requeue_delay, missing, details=True)
    return jobs


def read_pending(tools: SlurmTools) -> Collection[Job]:
    return read_jobs(tools, 0, "--states=PENDING", each_task=False).values()


def read_dependents(
    tools: SlurmTools, jobs: Sequence[Job], pending: Collection[Job], most: int
) -> list[Job] | None:
    dependents = dependents_of(jobs, pending)
    if sum(job.size for job in dependents) > most:
        return None
    return [each for job in dependents for each in ([*map(job.task, job.tasks)] or [job])]
