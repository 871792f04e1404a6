"""Changing jobs."""

import re
from collections.abc import Mapping, Sequence

from nodetender.model import job_calls as calls
from nodetender.model.job_calls import JobCall
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.tools import SlurmTools

_BATCH = 500


def change_jobs(tools: SlurmTools, wanted: Sequence[JobCall]) -> Mapping[JobCall, str]:
    """The error of each call that failed."""
    errors: dict[JobCall, str] = {}
    starts = [call for call in wanted if isinstance(call, calls.StartNow)]
    batches: list[Sequence[JobCall]] = [[call] for call in wanted if not isinstance(call, calls.StartNow)]
    batches += [starts[start : start + _BATCH] for start in range(0, len(starts), _BATCH)]
    for batch in batches:
        try:
            errors.update(_change(tools, batch))
        except SchedulerError as error:
            errors.update(dict.fromkeys(batch, str(error)))
    return errors


def _change(tools: SlurmTools, batch: Sequence[JobCall]) -> Mapping[JobCall, str]:
    match batch[0]:
        case calls.StartNow():
            return _update(tools, batch, "starttime=now")
        case calls.RequeueRest(job=job):
            # This complains about the component that is already pending, and requeues the others.
            tools.attempt("scontrol", "requeue", "Incomplete", job.leader or job.id)
            return {}
    raise TypeError(f"Slurm has no {type(batch[0]).__name__}")


def _update(tools: SlurmTools, batch: Sequence[JobCall], *changes: str) -> Mapping[JobCall, str]:
    finished = tools.attempt("scontrol", "update", "jobid=" + ",".join(c.job.id for c in batch), *changes)
    if finished.status == 0:
        return {}
    named = set(re.findall(r"\d+(?:_\d+)?", finished.stderr))
    return dict.fromkeys([call for call in batch if call.job.id in named] or batch, finished.complaint)
