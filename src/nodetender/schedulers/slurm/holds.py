"""A held job's dependency and priority, kept safe for as long as our hold lasts."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from nodetender.batches import batches
from nodetender.model.jobs import Job, JobsById
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.config import read_config
from nodetender.schedulers.slurm.jobs import read_named_jobs
from nodetender.schedulers.slurm.marks import WAITS_FOR, read_mark, with_mark
from nodetender.schedulers.slurm.tools import SlurmTools

_LONGEST = 400  # Slurm limits the comment's length
_FAILED = "(failed)"

_MARK = "priority"
_DRIFT = 0.02  # by which multifactor moves a priority anyway. One that we set would never move again


# A held job's dependency, kept safe for as long as our hold lasts.
#
# Once a minute slurmctld judges the dependencies even of held jobs. If the awaited job seems to have ended
# just then, the verdict stands after its requeue, until the dependency is set anew.


def with_dependency(comment: str, job: Job) -> str:
    """The comment with the job's dependency kept in it, unless an earlier hold has or it has failed."""
    wanted = _as_option(job.dependency)
    if job.claims or not wanted or len(wanted) > _LONGEST or _FAILED in job.dependency:
        return comment
    return with_mark(comment, WAITS_FOR, wanted)


def without_dependency(comment: str) -> str:
    return comment if read_mark(comment, WAITS_FOR) is None else with_mark(comment, WAITS_FOR, None)


def restore_dependencies(tools: SlurmTools, jobs: Iterable[Job]) -> None:
    """Slurm judges each afresh. A refusal, as for a job that it has forgotten, must strand no hold."""
    alike = defaultdict(list)
    for job in jobs:
        kept = read_mark(job.annotation, WAITS_FOR)
        if kept and _was_judged(job.dependency, kept):
            alike[kept].append(job.id)
    for kept, ids in alike.items():
        for batch in batches(ids):
            with suppress(SchedulerError):
                tools.attempt("scontrol", "update", f"jobid={','.join(batch)}", f"dependency={kept}")


def _was_judged(dependency: str, kept: str) -> bool:
    """True if terms of the dependency have gone or failed. New terms would be its owner's doing."""
    now, before = _terms(_as_option(dependency)), _terms(kept)
    return now < before or (now == before and _FAILED in dependency)


def _as_option(dependency: str) -> str:
    """From "afterok:7_*(unfulfilled)"."""
    return re.sub(r"\(\w+\)|_\*|\s", "", dependency)


def _terms(option: str) -> set[str]:
    return set(filter(None, re.split(r"[,?]", option)))


# A held job's priority, kept for as long as our hold lasts.
#
# A release computes the priority anew, which discards one that was set by hand, and under priority/basic
# sends the job to the back of the queue.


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
