"""A job's evacuation: its progress, as a mark in AdminComment, and the signals that go with it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from functools import partial

from nodetender import permit
from nodetender.model.evacuations import Eviction, Occasion, Progress
from nodetender.model.eviction_calls import Dismiss, RecordEviction, Warn
from nodetender.model.job_calls import JobCall
from nodetender.model.jobs import Job, Phase
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.job_edits import JobEdits
from nodetender.schedulers.slurm.job_fields import read_fields
from nodetender.schedulers.slurm.jobs import read_named_jobs
from nodetender.schedulers.slurm.marks import read_mark, with_mark
from nodetender.schedulers.slurm.tools import SlurmTools

_MARK = "evacuation"
_LAYOUT = "{},from={},why={},restarts={},since={},by={},started={},nodes={}"
_VALUE = re.compile(_LAYOUT.format(r"(\w+)", r"([^,]+)", r"([\w-]+)", *[r"(\d{1,12})"] * 5))
_SIGNAL_SECONDS = 5  # scancel hangs on a job that has begun to complete
_AT_ONCE = 8


def evictions_of(jobs: Iterable[Job]) -> dict[str, Eviction]:
    return {job.id: found for job in jobs if job.annotation and (found := read_eviction(job.annotation))}


def read_eviction(comment: str) -> Eviction | None:
    found = _VALUE.match(read_mark(comment, _MARK) or "")
    if found is None:
        return None
    progress, node, occasion, *numbers = found.groups()
    try:
        return Eviction(Progress(progress), node, Occasion(occasion), *map(int, numbers))
    except ValueError:
        return None


def with_eviction(comment: str, eviction: Eviction | None) -> str:
    return with_mark(comment, _MARK, _LAYOUT.format(*astuple(eviction)) if eviction else None)


def change_evictions(tools: SlurmTools, wanted: Sequence[RecordEviction]) -> Mapping[JobCall, str]:
    """The error of each call that failed."""
    if not wanted:
        return {}
    try:
        edits = JobEdits(tools, read_named_jobs(tools, 0, {call.job.id for call in wanted}))
    except SchedulerError as error:
        return dict.fromkeys(wanted, str(error))
    edits.require(wanted, _is_as_seen)
    # The mark goes first: a job that exits on its signal must be known to have had one.
    edits.annotate(wanted, lambda call, comment: with_eviction(comment, call.eviction))
    signals = [call for call in edits.sound(wanted) if isinstance(call, Warn | Dismiss)]
    with permit.thread_pool(_AT_ONCE) as workers:
        outcomes = dict(zip(signals, workers.map(partial(_signal, tools), signals), strict=True))
    refused = [call for call, outcome in outcomes.items() if isinstance(outcome, str)]
    edits.annotate(refused, lambda call, comment: with_eviction(comment, call.seen))
    return {**edits.errors, **{call: str(outcome) for call, outcome in outcomes.items() if outcome}}


def _is_as_seen(call: RecordEviction, job: Job) -> bool:
    if job.restarts != call.job.restarts or read_eviction(job.annotation) != call.seen:
        return False
    return job.phase is Phase.RUNNING or not isinstance(call, Warn | Dismiss)


def _signal(tools: SlurmTools, call: Warn | Dismiss) -> str | SchedulerError | None:
    """Slurm's words if it refused; an error if nobody knows whether the signal arrived."""
    try:
        if isinstance(call, Warn):
            options = [f"--signal={call.signal.name}", *(["--batch"] if call.signal.script_only else [])]
        else:
            tools.attempt("scontrol", "notify", call.job.id, call.why, timeout=_SIGNAL_SECONDS)
            options = [] if call.cancel else _term_options(tools, call.job)
        finished = tools.attempt("scancel", *options, call.job.id, timeout=_SIGNAL_SECONDS)
    except SchedulerError as error:
        return error
    return finished.complaint if finished.status else None


def _term_options(tools: SlurmTools, job: Job) -> list[str]:
    """Without --full the script gets nothing. With it, a job that has no script gets nothing."""
    has_script = read_fields(tools, job.id, "BatchFlag")["BatchFlag"] != "0"
    return ["--signal=TERM", *(["--full"] if has_script else [])]
