"""What a scheduler can be asked to do to a job that is being evacuated."""

from dataclasses import dataclass

from nodetender.model.evacuations import Eviction, JobSignal
from nodetender.model.job_calls import JobCall


@dataclass(frozen=True, slots=True)
class RecordEviction(JobCall):
    """Keep this progress with the job. Refused if somebody else has moved it on since it was `seen`."""

    seen: Eviction | None
    eviction: Eviction | None


@dataclass(frozen=True, slots=True)
class Warn(RecordEviction):
    """Record it, then send the job its signal."""

    signal: JobSignal


@dataclass(frozen=True, slots=True)
class Dismiss(RecordEviction):
    """Record it, then send TERM to the whole job."""

    why: str  # for whoever sits at its terminal
    cancel: bool  # so that it cannot pass for a success, whatever its exit code
