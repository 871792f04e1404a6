"""A held job's priority, kept for as long as our hold lasts.

A release computes the priority anew, which discards one that was set by hand, and under priority/basic
sends the job to the back of the queue.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from nodetender.batches import batches
from nodetender.model.job_queue import JobsById
from nodetender.model.jobs import Job
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.config import read_config
from nodetender.schedulers.slurm.jobs import read_named_jobs
from nodetender.schedulers.slurm.marks import read_mark, with_mark
from nodetender.schedulers.slurm.tools import SlurmTools

_MARK = "priority"
_DRIFT = 0.02  # by which multifactor moves a priority anyway. One that we set would never move again


def with_priority(comment: str, job: Job) -> str:
    return with_mark(comment, _MARK, str(job.priority)) if job.priority else comment


def without_priority(comment: str) -> str:
    return comment if read_mark(comment, _MARK) is None else with_mark(comment, _MARK, None)


def restore_priorities(tools: SlurmTools, released: Iterable[Job]) -> None:
    """A failure here must strand no mark, so it is passed over."""
    marked = JobsById({job.id: job for job in released if _kept(job)})
    if not marked:
        return
    with suppress(SchedulerError):
        drift = _DRIFT if "multifactor" in read_config(tools).text("PriorityType") else 0
        alike = defaultdict(list)
        for job in read_named_jobs(tools, 0, marked).values():
            kept = _kept(marked[job.id]) if job.id in marked else 0  # a release may split a group of tasks
            # A priority of 0 is somebody's new hold, which setting one would end.
            if kept and job.priority and abs(job.priority - kept) > drift * kept:
                alike[kept].append(job.id)
        for priority, ids in alike.items():
            for batch in batches(ids):
                tools.attempt("scontrol", "update", f"jobid={','.join(batch)}", f"priority={priority}")


def _kept(job: Job) -> int:
    mark = read_mark(job.annotation, _MARK) or ""
    return int(mark) if mark.isdecimal() and len(mark) <= 10 else 0
