"""What a scheduler can be asked to do to a job."""

from dataclasses import dataclass

from nodetender.model.jobs import Job

DECLINED = "declined: "  # begins the error of a call that was checked and found unfit; the ground follows


@dataclass(frozen=True, slots=True)
class JobCall:
    job: Job


@dataclass(frozen=True, slots=True)
class StartNow(JobCall):
    """Make a pending job eligible at once, which also makes the scheduler look at its queue."""


@dataclass(frozen=True, slots=True)
class RequeueRest(JobCall):
    """Requeue the components of a heterogeneous job that were left running."""


@dataclass(frozen=True, slots=True)
class Requeue(JobCall):
    """End this run and queue the job again. Refused once the run is over, so a cancelled job stays so."""


@dataclass(frozen=True, slots=True)
class Rerun(JobCall):
    """Queue a job again whose run has ended by itself. Refused for one that was cancelled."""


@dataclass(frozen=True, slots=True)
class Hold(JobCall):
    """Keep a job from starting. Refused if somebody else holds it; holding it again moves the expiry."""

    key: str  # one word that says on whose behalf, such as a node's name
    until: float


@dataclass(frozen=True, slots=True)
class Release(JobCall):
    """Drop the claim with this key, and those that have expired. With the last one goes our hold."""

    key: str | None = None


@dataclass(frozen=True, slots=True)
class NoteInterruption(JobCall):
    """Tell the job's owner that a run was cut short. A run is counted once, however often it is noted."""

    run: int  # the job's `restarts` during that run
    cause: str  # a few words, alike for many jobs so that one command serves them


@dataclass(frozen=True, slots=True)
class Unstall(JobCall):
    """End the scheduler's own hold. The job is kept off the nodes in `avoid`, if it can do without them."""

    avoid: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Resubmit(JobCall):
    """Cancel a stalled job and queue it again under its id, or finish doing so. Hold its dependents first."""


@dataclass(frozen=True, slots=True)
class Move(JobCall):
    """Put a pending job into other partitions, and tell its owner.

    Declined if the owner has opted out or may not use them, or if the job could not run there.
    """

    partitions: tuple[str, ...]
    cause: str


@dataclass(frozen=True, slots=True)
class MoveBack(JobCall):
    """Undo a Move that stalled the job."""

    partitions: tuple[str, ...]
