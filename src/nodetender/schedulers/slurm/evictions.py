"""The calls that only an evacuation makes on a job."""

from collections.abc import Sequence
from contextlib import suppress

from nodetender.model.eviction_calls import Cancel, RecordEviction, ResumeJob, SignalJob
from nodetender.model.job_calls import JobCall
from nodetender.model.jobs import Job, Phase
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.job_edits import JobEdits
from nodetender.schedulers.slurm.job_marks import with_eviction

_SIGNAL_SECONDS = 8  # scancel hangs on a job that has begun to complete


def record(edits: JobEdits, records: Sequence[RecordEviction]) -> None:
    edits.require(
        records, lambda call, job: job.restarts == call.job.restarts and job.eviction == call.job.eviction
    )
    edits.annotate(records, lambda call, comment: with_eviction(comment, call.eviction))


def resume(edits: JobEdits, resumes: Sequence[ResumeJob]) -> None:
    edits.require(resumes, lambda call, job: _still_runs(call, job) and job.suspended)
    edits.command(resumes, "resume")


def send_signal(edits: JobEdits, signals: Sequence[SignalJob]) -> None:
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
