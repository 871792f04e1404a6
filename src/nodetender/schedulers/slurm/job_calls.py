"""Changing jobs. `change_jobs`, at the end, hands each kind of call to its function.

First come the cures for jobs that Slurm holds by itself.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from nodetender import hostlists
from nodetender.model import calls
from nodetender.model.calls import (
    Cancel,
    JobCall,
    Move,
    MoveBack,
    RecordEviction,
    Resubmit,
    ResumeJob,
    SignalJob,
    Unstall,
)
from nodetender.model.jobs import Claim, Holder, Job, Phase, Stall
from nodetender.model.ports import SchedulerError
from nodetender.programs import ProgramError, run_program
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.holds import (
    restore_dependencies,
    restore_priorities,
    with_dependency,
    with_priority,
    without_dependency,
    without_priority,
)
from nodetender.schedulers.slurm.job_edits import C, JobEdits, not_put_off
from nodetender.schedulers.slurm.jobs import read_again, read_named_jobs
from nodetender.schedulers.slurm.marks import with_eviction
from nodetender.schedulers.slurm.placement import Needs, Partition, misfit_in, read_needs, read_partitions
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.text import printable

_OPT_OUT = re.compile(r"(?<![\w-])no-fallback(?![\w-])")

_SIGNAL_SECONDS = 8  # scancel hangs on a job that has begun to complete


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
    edits.annotate(fresh, lambda _, text: marks.with_cancellation(text, began))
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
    return marks.with_cancellation(comment, None)


# Moving pending jobs between partitions.


def move(edits: JobEdits, moves: Sequence[Move]) -> None:
    partitions, groups = cache(lambda: read_partitions(edits.tools)), cache(_groups_of)

    def objection(call: Move) -> str | None:
        needs = read_needs(edits.tools, call.job.id)
        try:
            return _objection(call, needs, partitions(), groups)
        except (ValueError, ArithmeticError) as error:
            raise SchedulerError(f"cannot tell whether it may move: {printable(str(error), 120)}") from None

    edits.require(moves, _still_waits)
    edits.decline(moves, objection)
    edits.update(moves, lambda call: f"partition={','.join(call.partitions)}")
    edits.annotate(
        moves, lambda call, text: marks.with_move(text, call.job.partitions, call.partitions, call.cause)
    )


def move_back(edits: JobEdits, moves: Sequence[MoveBack]) -> None:
    edits.require(moves, lambda call, job: _still_waits(call, job) and job.stall == call.job.stall)
    edits.update(moves, lambda call: f"partition={','.join(call.partitions)}")
    unmark_move(edits, moves)
    edits.command([call for call in moves if call.job.stall], "release")


def unmark_move(edits: JobEdits, unmarks: Sequence[JobCall]) -> None:
    edits.require(unmarks, lambda call, job: True)
    edits.annotate(unmarks, lambda _, text: marks.without_move(text))


def _still_waits(call: JobCall, job: Job) -> bool:
    return (
        job.phase is Phase.PENDING
        and job.partitions == call.job.partitions
        and job.holder is not Holder.OTHER
    )


def _objection(
    call: Move, needs: Needs, partitions: Mapping[str, Partition], groups: Callable[[str], Sequence[str]]
) -> str | None:
    if _OPT_OUT.search(needs.comment):
        return "its owner has opted out"
    if needs.reservation:
        return "it is tied to a reservation"
    for name in call.partitions:
        if name in partitions and (ground := partitions[name].shuts_out(needs, call.job.user, groups)):
            return ground
    return misfit_in(partitions, call.partitions, needs)


def _groups_of(user: str) -> list[str]:
    """Through `id`, because a directory service can hang. An unknown user is in no group."""
    try:
        finished = run_program(["/usr/bin/id", "--groups", "--name", "--zero", "--", user], timeout=5)
    except ProgramError as error:
        raise SchedulerError(f"cannot tell the groups of {user}: {error}") from None
    return [name for name in finished.stdout.split("\0") if name]


# The calls that only an evacuation makes on a job.


def record(edits: JobEdits, records: Sequence[RecordEviction]) -> None:
    edits.require(
        records, lambda call, job: job.restarts == call.job.restarts and job.eviction == call.job.eviction
    )
    edits.annotate(records, lambda call, comment: with_eviction(comment, call.eviction))


def resume(edits: JobEdits, resumes: Sequence[ResumeJob]) -> None:
    edits.require(resumes, lambda call, job: _still_runs(call, job) and job.suspended)
    edits.command(resumes, "resume")


def signal_jobs(edits: JobEdits, signals: Sequence[SignalJob]) -> None:
    # scancel tries again and again while a job is suspended.
    edits.require(signals, lambda call, job: _still_runs(call, job) and not job.suspended)
    for call in edits.sound(signals):
        options = [f"--signal={call.signal.name}", *["--batch"] * call.signal.script_only]
        try:
            edits.tools.run("scancel", *options, call.job.id, timeout=_SIGNAL_SECONDS)
        except SchedulerError as error:
            edits.errors[call] = str(error)


def cancel(edits: JobEdits, cancellations: Sequence[Cancel]) -> None:
    edits.require(cancellations, _still_runs)
    for call in edits.sound(cancellations):
        if not call.job.has_script:  # a script's step daemon may be stopped, and would not answer
            with suppress(SchedulerError):
                edits.tools.attempt("scontrol", "notify", call.job.id, call.why, timeout=_SIGNAL_SECONDS)
    edits.cancel(cancellations)


def _still_runs(call: JobCall, job: Job) -> bool:
    return job.restarts == call.job.restarts and job.phase is Phase.RUNNING


# Changing jobs.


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
    edits.annotate(notes, lambda call, text: marks.with_interruption(text, call.run, call.cause))


def _tell(edits: JobEdits, lines: Sequence[calls.TellJob]) -> None:
    """slurmstepd writes it to the standard error that it opened as the job's owner."""
    edits.require(lines, _still_runs)
    for call in edits.sound(lines):
        try:
            edits.tools.run("scontrol", "notify", call.job.raw_id, call.text, timeout=_SIGNAL_SECONDS)
        except SchedulerError as error:
            edits.errors[call] = str(error)


def _hold(edits: JobEdits, holds: Sequence[calls.Hold]) -> None:
    def claimed(call: calls.Hold, comment: str) -> str:
        key = marks.as_word(call.key)
        comment = with_priority(with_dependency(comment, edits.now(call)), edits.now(call))
        return marks.with_claims(
            comment, [*_other_claims(edits.tools.now(), comment, key), Claim(key, call.until)]
        )

    edits.require(holds, lambda call, job: job.phase is call.job.phase and job.holder in (None, Holder.US))
    edits.annotate(holds, claimed)
    edits.command([call for call in edits.sound(holds) if edits.now(call).holder is None], "uhold")


def _release(edits: JobEdits, releases: Sequence[calls.Release]) -> None:
    def unclaimed(call: calls.Release, comment: str) -> str:
        others = _other_claims(edits.tools.now(), comment, call.key and marks.as_word(call.key))
        rest = comment if others else without_priority(without_dependency(comment))
        return marks.with_claims(rest, others)

    edits.require(releases, lambda call, job: True)
    releases = [call for call in edits.sound(releases) if edits.now(call).phase is not Phase.ENDED]
    left: dict[str, str] = {}
    for call in releases:
        left[call.job.id] = unclaimed(call, left.get(call.job.id, edits.now(call).annotation))
    freed = [call for call in releases if not marks.read_claims(left[call.job.id])]
    restore_dependencies(edits.tools, [edits.now(call) for call in freed])
    # The mark goes last: without it, a hold that a crash left behind would pass for the owner's.
    ours = [call for call in freed if edits.now(call).holder is Holder.US]
    edits.command(ours, "release")
    restore_priorities(edits.tools, [edits.now(call) for call in edits.sound(ours)])
    edits.annotate(releases, lambda call, _: left[call.job.id])


def _other_claims(now: float, comment: str, key: str | None) -> list[Claim]:
    return [claim for claim in marks.read_claims(comment) if claim.key != key and claim.until > now]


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
    calls.TellJob: _tell,
    calls.Hold: _hold,
    calls.RecordEviction: record,
    calls.ResumeJob: resume,
    calls.SignalJob: signal_jobs,
    calls.Cancel: cancel,
    calls.Requeue: _requeue,
    calls.Rerun: _rerun,
    calls.RequeueRest: _requeue_rest,
    calls.Move: move,
    calls.MoveBack: move_back,
    calls.UnmarkMove: unmark_move,
    calls.Unstall: unstall,
    calls.Resubmit: resubmit,
    calls.StartNow: _start_now,
    calls.Release: _release,
}
