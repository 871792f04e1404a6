"""Changing jobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nodetender.model import eviction_calls
from nodetender.model import job_calls as calls
from nodetender.model.job_calls import JobCall
from nodetender.model.jobs import Claim, Holder, Job, Phase
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm import evictions, job_cures, job_marks, job_moves, priorities
from nodetender.schedulers.slurm.dependencies import restore_dependencies, with_dependency, without_dependency
from nodetender.schedulers.slurm.job_edits import JobEdits, not_put_off
from nodetender.schedulers.slurm.some_jobs import read_again
from nodetender.schedulers.slurm.tools import SlurmTools


def change_jobs(tools: SlurmTools, wanted: Sequence[JobCall]) -> Mapping[JobCall, str]:
    """The error of each call that failed. Notes and holds are made first, and releases last."""
    if not wanted:
        return {}
    if unknown := {type(call).__name__ for call in wanted if type(call) not in _STEPS}:
        raise TypeError(f"Slurm has no {', '.join(unknown)}")
    # Slurm has no compare-and-set. A last look narrows the race with the job's owner to milliseconds.
    try:
        edits = JobEdits(tools, read_again(tools, [call.job for call in wanted]))
    except SchedulerError as error:
        return dict.fromkeys(wanted, str(error))
    for kind, step in _STEPS.items():
        if alike := [call for call in wanted if type(call) is kind]:
            step(edits, alike)
    return edits.errors


def _note(edits: JobEdits, notes: Sequence[calls.NoteInterruption]) -> None:
    edits.require(notes, lambda call, job: True)
    edits.annotate(notes, lambda call, text: job_marks.with_interruption(text, call.run, call.cause))


def _hold(edits: JobEdits, holds: Sequence[calls.Hold]) -> None:
    def claimed(call: calls.Hold, comment: str) -> str:
        key = job_marks.as_word(call.key)
        comment = priorities.with_priority(with_dependency(comment, edits.now(call)), edits.now(call))
        return job_marks.with_claims(
            comment, [*_other_claims(edits.tools.now(), comment, key), Claim(key, call.until)]
        )

    edits.require(holds, lambda call, job: job.phase is call.job.phase and job.holder in (None, Holder.US))
    edits.annotate(holds, claimed)
    edits.command([call for call in edits.sound(holds) if edits.now(call).holder is None], "uhold")


def _release(edits: JobEdits, releases: Sequence[calls.Release]) -> None:
    def unclaimed(call: calls.Release, comment: str) -> str:
        others = _other_claims(edits.tools.now(), comment, call.key and job_marks.as_word(call.key))
        rest = comment if others else priorities.without_priority(without_dependency(comment))
        return job_marks.with_claims(rest, others)

    edits.require(releases, lambda call, job: True)
    releases = [call for call in edits.sound(releases) if edits.now(call).phase is not Phase.ENDED]
    left: dict[str, str] = {}
    for call in releases:
        left[call.job.id] = unclaimed(call, left.get(call.job.id, edits.now(call).annotation))
    freed = [call for call in releases if not job_marks.read_claims(left[call.job.id])]
    restore_dependencies(edits.tools, [edits.now(call) for call in freed])
    # The mark goes last: without it, a hold that a crash left behind would pass for the owner's.
    ours = [call for call in freed if edits.now(call).holder is Holder.US]
    edits.command(ours, "release")
    priorities.restore_priorities(edits.tools, [edits.now(call) for call in edits.sound(ours)])
    edits.annotate(releases, lambda call, _: left[call.job.id])


def _other_claims(now: float, comment: str, key: str | None) -> list[Claim]:
    return [claim for claim in job_marks.read_claims(comment) if claim.key != key and claim.until > now]


def _requeue(edits: JobEdits, requeues: Sequence[calls.Requeue]) -> None:
    running = (Phase.RUNNING, Phase.CONFIGURING)
    edits.require(requeues, lambda call, job: _same_run(call, job) and job.phase in running)
    edits.require(requeues, lambda call, job: job.requeueable or not call.job.requeueable)
    # `scontrol suspend` sets the priority to 0, which would be an administrator's hold after the requeue.
    edits.command(
        [c for c in edits.sound(requeues) if edits.now(c).suspended and not edits.now(c).priority], "resume"
    )
    edits.command(requeues, "requeue", "Incomplete")  # a plain requeue would revive a cancelled job


def _rerun(edits: JobEdits, reruns: Sequence[calls.Rerun]) -> None:
    # While a job is COMPLETING, nothing shows whether it was cancelled.
    edits.require(
        reruns, lambda call, job: _same_run(call, job) and job.phase is Phase.ENDED and not job.cancelled
    )
    edits.command(reruns, "requeue")


def _requeue_rest(edits: JobEdits, requeues: Sequence[calls.RequeueRest]) -> None:
    for call in requeues:
        try:
            # This complains about the component that is already pending, and requeues the others.
            edits.tools.attempt("scontrol", "requeue", "Incomplete", call.job.leader or call.job.id)
        except SchedulerError as error:
            edits.errors[call] = str(error)


def _start_now(edits: JobEdits, starts: Sequence[calls.StartNow]) -> None:
    edits.require(starts, lambda call, job: _same_run(call, job) and job.phase is Phase.PENDING)
    edits.require(starts, not_put_off)
    edits.update(starts, lambda _: "starttime=now")


def _same_run(call: JobCall, job: Job) -> bool:
    return job.restarts == call.job.restarts


_STEPS: Mapping[type[JobCall], Callable[[JobEdits, Sequence[Any]], None]] = {
    calls.NoteInterruption: _note,
    calls.Hold: _hold,
    eviction_calls.RecordEviction: evictions.record,
    eviction_calls.ResumeJob: evictions.resume,
    eviction_calls.SignalJob: evictions.send_signal,
    eviction_calls.Cancel: evictions.cancel,
    calls.Requeue: _requeue,
    calls.Rerun: _rerun,
    calls.RequeueRest: _requeue_rest,
    calls.Move: job_moves.move,
    calls.MoveBack: job_moves.move_back,
    calls.Unstall: job_cures.unstall,
    calls.Resubmit: job_cures.resubmit,
    calls.StartNow: _start_now,
    calls.Release: _release,
}
