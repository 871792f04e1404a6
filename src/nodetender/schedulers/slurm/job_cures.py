"""Freeing the jobs that Slurm holds by itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from nodetender import hostlists
from nodetender.model.job_calls import JobCall, Resubmit, Unstall
from nodetender.model.jobs import Job
from nodetender.schedulers.slurm import job_marks
from nodetender.schedulers.slurm.job_edits import JobEdits, not_put_off
from nodetender.schedulers.slurm.job_needs import read_needs
from nodetender.schedulers.slurm.partitions import misfit_in, read_partitions


def unstall(edits: JobEdits, cures: Sequence[Unstall]) -> None:
    edits.require(cures, _still_stalled)
    _keep_off(edits, [call for call in cures if call.avoid])
    edits.annotate(cures, _unmarked)
    edits.command(cures, "release")


def resubmit(edits: JobEdits, cures: Sequence[Resubmit]) -> None:
    """On 22.05 only a job that has ended is rid of what its last run left in its record."""
    edits.require(
        cures,
        lambda call, job: (
            job.requeueable
            and (job.cancelled_by_us if call.job.cancelled_by_us else _still_stalled(call, job))
        ),
    )
    edits.require(cures, not_put_off)
    fresh = [call for call in edits.sound(cures) if not edits.now(call).cancelled_by_us]
    began = edits.tools.now()
    edits.annotate(fresh, lambda _, text: job_marks.with_cancellation(text, began))
    edits.cancel(fresh)
    edits.command(cures, "requeue")
    edits.annotate(cures, _unmarked)
    edits.command(cures, "release")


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
