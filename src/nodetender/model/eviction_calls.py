"""What a scheduler can be asked to do to a job that is being evacuated. Each is for that one run."""

from dataclasses import dataclass

from nodetender.model.evacuations import Eviction, JobSignal
from nodetender.model.job_calls import JobCall


@dataclass(frozen=True, slots=True)
class RecordEviction(JobCall):
    """Keep this progress with the job. Refused if somebody else has moved it on since the job was read."""

    eviction: Eviction | None


@dataclass(frozen=True, slots=True)
class ResumeJob(JobCall):
    """Let a suspended job run, so that it can save its work."""


@dataclass(frozen=True, slots=True)
class SignalJob(JobCall):
    signal: JobSignal


@dataclass(frozen=True, slots=True)
class Cancel(JobCall):
    """End a job that cannot be requeued, so that it cannot pass for a success whatever its exit code."""

    why: str  # for whoever sits at its terminal
