"""A held job's dependency, kept safe for as long as our hold lasts.

Once a minute slurmctld judges the dependencies even of held jobs. If the awaited job seems to have ended just
then, the verdict stands after its requeue, until the dependency is set anew.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from nodetender.batches import batches
from nodetender.model.jobs import Job
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.job_marks import WAITS_FOR
from nodetender.schedulers.slurm.marks import read_mark, with_mark
from nodetender.schedulers.slurm.tools import SlurmTools

_LONGEST = 400  # Slurm limits the comment's length
_FAILED = "(failed)"


def with_dependency(comment: str, job: Job) -> str:
    """The first of several holds saw it whole. One that had failed by then is not ours to mend."""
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
    """Terms have gone or failed. New ones would be its owner's doing."""
    now, before = _terms(_as_option(dependency)), _terms(kept)
    return now < before or (now == before and _FAILED in dependency)


def _as_option(dependency: str) -> str:
    """From "afterok:7_*(unfulfilled)"."""
    return re.sub(r"\(\w+\)|_\*|\s", "", dependency)


def _terms(option: str) -> set[str]:
    return set(filter(None, re.split(r"[,?]", option)))
