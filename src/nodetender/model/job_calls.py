"""What a scheduler can be asked to do to a job."""

from dataclasses import dataclass

from nodetender.model.jobs import Job


@dataclass(frozen=True, slots=True)
class JobCall:
    job: Job


@dataclass(frozen=True, slots=True)
class StartNow(JobCall):
    """Make a pending job eligible at once, which also makes the scheduler look at its queue."""


@dataclass(frozen=True, slots=True)
class RequeueRest(JobCall):
    """Requeue the components of a heterogeneous job that were left running."""
