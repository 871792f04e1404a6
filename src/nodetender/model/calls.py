"""What can be asked of the scheduler, a provider or the files. Each call carries its target as last seen."""

from dataclasses import dataclass, replace

from nodetender.model.evacuations import Eviction, JobSignal
from nodetender.model.instances import Offering
from nodetender.model.jobs import Job
from nodetender.model.members import Member
from nodetender.model.nodes import Node
from nodetender.model.records import InstanceRecord, Launch
from nodetender.model.reports import NodeReport, Question


@dataclass(frozen=True, slots=True)
class NodeCall:
    node: Node


@dataclass(frozen=True, slots=True)
class Drain(NodeCall):
    """No new jobs; those that run go on."""

    reason: str


@dataclass(frozen=True, slots=True)
class Park(NodeCall):
    """Drain a node that is powered down, and clear its DOWN state."""

    reason: str


@dataclass(frozen=True, slots=True)
class Retire(NodeCall):
    """Drain a node, and have it powered down once its jobs have ended."""

    reason: str


@dataclass(frozen=True, slots=True)
class MarkDown(NodeCall):
    """Give up on it now: its jobs are requeued, or end if they cannot be."""

    reason: str
    drain: bool = False  # drain it too, or the scheduler may return it unchecked when it has booted


@dataclass(frozen=True, slots=True)
class PowerDown(NodeCall):
    """Power down a node that is DOWN."""

    keep_drain: bool = False  # mark it so, since the scheduler may erase the drain and the ledger be lost


@dataclass(frozen=True, slots=True)
class UnmarkDrain(NodeCall):
    """Take away the mark that PowerDown left."""


@dataclass(frozen=True, slots=True)
class PowerDownAgain(NodeCall):
    """Power down a node that is off already, which alone ends its counting as unreachable. It is left down.

    It fails if the node has been given a job, and leaves that job alone.
    """

    reason: str


@dataclass(frozen=True, slots=True)
class PowerUp(NodeCall):
    pass


@dataclass(frozen=True, slots=True)
class Reboot(NodeCall):
    """Reboot a drained node once it runs no job. It stays drained."""


@dataclass(frozen=True, slots=True)
class Resume(NodeCall):
    """Return a node to service. Its reason is cleared, and any question to its agent withdrawn."""


@dataclass(frozen=True, slots=True)
class GiveAddress(NodeCall):
    address: str


@dataclass(frozen=True, slots=True)
class MarkSingleUse(NodeCall):
    single_use: bool


@dataclass(frozen=True, slots=True)
class Ask(NodeCall):
    """Put a question to the node's agent, or withdraw it."""

    question: Question | None


@dataclass(frozen=True, slots=True)
class PostReport(NodeCall):
    """Publish the agent's report. Only the node's name and boot time matter, so it is never overtaken."""

    report: NodeReport
    keep_notice: bool = False  # as the same boot last wrote it
    keep_health: bool = False

    def over(self, node: Node) -> NodeReport:
        """What to write, given the node as it is now."""
        # A slow clock must not make this boot's report look like the last one's.
        report = replace(self.report, written_at=max(self.report.written_at, self.node.booted_at or 0))
        if node.report is None or node.report.boot != report.boot:
            return report
        return replace(
            report,
            notice=node.report.notice if self.keep_notice else report.notice,
            health=node.report.health if self.keep_health else report.health,
        )


# What a scheduler can be asked to do to a job.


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
class TellJob(JobCall):
    """Have the scheduler put a line into a running job's output. We never open that file ourselves."""

    text: str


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
    """Undo a Move of a job that still waits, and end the stall that it may have caused."""

    partitions: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class UnmarkMove(JobCall):
    """Take away the note that Move left."""


# What a scheduler can be asked to do to a job that is being evacuated. Each is for that one run.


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


# What can be asked of the world outside. Each call carries its target as the rule saw it.


@dataclass(frozen=True, slots=True)
class Provision:
    """Get a machine for a node. Those of one pool and offering are gathered into launches."""

    node: str
    pool: str
    offering: Offering
    job: str | None = None  # its nodes make one launch, which gets all of them or none


@dataclass(frozen=True, slots=True)
class Resend:
    """Repeat a launch with its own token, to learn what became of it."""

    launch: Launch


@dataclass(frozen=True, slots=True)
class Terminate:
    record: InstanceRecord
    fence: bool = False  # its node is silent and may hold jobs, so it is not given time to shut down


@dataclass(frozen=True, slots=True)
class SwitchPower:
    """Cut a server's power, or restore it."""

    node: Node
    on: bool


@dataclass(frozen=True, slots=True)
class Publish:
    """Make the hosts block and the exports file list exactly these members."""

    members: frozenset[Member]


SchedulerCall = NodeCall | JobCall
Call = SchedulerCall | Provision | Resend | Terminate | SwitchPower | Publish
