"""Freeing the jobs that Slurm holds by itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from nodetender import hostlists
from nodetender.model.job_calls import JobCall, Resubmit, Unstall
from nodetender.model.jobs import Job, Stall
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm import job_marks
from nodetender.schedulers.slurm.job_edits import C, JobEdits, not_put_off
from nodetender.schedulers.slurm.job_needs import read_needs
from nodetender.schedulers.slurm.jobs import read_named_jobs
from nodetender.schedulers.slurm.partitions import misfit_in, read_partitions


def unstall(edits: JobEdits, cures: Sequence[Unstall]) -> None:
    edits.require(cures, _still_stalled)
    _keep_off(edits, [call for call in cures if call.avoid])
    wedged = _wedged(edits, cures)
    edits.annotate(cures, _unmarked)
    edits.update(wedged, lambda call: f"admincomment={edits.now(call).annotation}")
    edits.command([call for call in cures if call not in wedged], "release")


def resubmit(edits: JobEdits, cures: Sequence[Resubmit]) -> None:
    """On 22.05 only a job that has ended is rid of what its last run left in its record.

    The job is freed before it is cancelled, since after a crash its hold could not be told from a person's.
    """
    edits.require(
        cures,
        lambda call, job: (
            job.requeueable
            and (job.cancelled_by_us if call.job.cancelled_by_us else _still_stalled(call, job))
        ),
    )
    edits.require(cures, not_put_off)
    fresh = [call for call in edits.sound(cures) if not edits.now(call).cancelled_by_us]
    wedged = _wedged(edits, fresh)
    began = edits.tools.now()
    edits.annotate(fresh, lambda _, text: job_marks.with_cancellation(text, began))
    edits.command([call for call in fresh if call not in wedged], "release")
    edits.cancel(fresh)
    edits.command(cures, "requeue")
    edits.command(cures, "release")  # Slurm may have stalled it again just before the cancellation
    edits.annotate(cures, _unmarked)


def _wedged(edits: JobEdits, cures: Sequence[C]) -> set[C]:
    """The cures of jobs whose requeue Slurm left unfinished, so that they still have a batch host.

    Such a job still writes to its last run's row in accounting, and `scontrol release` would erase that
    run's start. Any other update, such as of its AdminComment, frees it from BadConstraints without that.
    """
    unplaceable = [call for call in edits.sound(cures) if call.job.stall is Stall.UNPLACEABLE]
    if not unplaceable:
        return set()
    try:
        jobs = read_named_jobs(edits.tools, 0, {call.job.id for call in unplaceable}, details=True)
    except SchedulerError as error:
        edits.errors.update(dict.fromkeys(unplaceable, str(error)))
        return set()
    edits.require(
        unplaceable, lambda call, _: call.job.id in jobs and _still_stalled(call, jobs[call.job.id])
    )
    return {call for call in edits.sound(unplaceable) if jobs[call.job.id].batch_host}


def _keep_off(edits: JobEdits, cures: Sequence[Unstall]) -> None:
    partitions = cache(lambda: read_partitions(edits.tools))
    excluded: dict[Unstall, str] = {}

    def consider(call: Unstall) -> None:
        needs = read_needs(edits.tools, call.job.id)
        wider = replace(needs, excluded=needs.excluded | (set(call.avoid) - needs.required))
        if wider != needs and not misfit_in(partitions(), call.job.partitions, wider):
            excluded[call] = hostlists.fold(wider.excluded)

    edits.decline(cures, consider)
    edits.update(excluded, lambda call: f"excnodelist={excluded[call]}")


def _still_stalled(call: JobCall, job: Job) -> bool:
    return job.stall is not None and (job.stall, job.restarts) == (call.job.stall, call.job.restarts)


def _unmarked(call: JobCall, comment: str) -> str:
    return job_marks.with_cancellation(comment, None)
