"""What can be asked of the world outside. Each call carries its target as the rule saw it."""

from dataclasses import dataclass

from nodetender.model.instances import Offering
from nodetender.model.jobs import Job
from nodetender.model.members import Member
from nodetender.model.nodes import Node
from nodetender.model.records import InstanceRecord, Launch


@dataclass(frozen=True, slots=True)
class NodeCall:
    node: Node


@dataclass(frozen=True, slots=True)
class Close(NodeCall):
    """No new jobs; those that run go on."""

    reason: str


@dataclass(frozen=True, slots=True)
class Park(NodeCall):
    """Close a node that is powered down, and clear its being down."""

    reason: str


@dataclass(frozen=True, slots=True)
class Retire(NodeCall):
    """Close it, and release it once its jobs have ended."""

    reason: str


@dataclass(frozen=True, slots=True)
class MarkDown(NodeCall):
    """Give up on it now: its jobs are requeued, or end if they cannot be."""

    reason: str


@dataclass(frozen=True, slots=True)
class PowerDown(NodeCall):
    """Release a node that is down."""


@dataclass(frozen=True, slots=True)
class PowerUp(NodeCall):
    pass


@dataclass(frozen=True, slots=True)
class Reopen(NodeCall):
    pass


@dataclass(frozen=True, slots=True)
class GiveAddress(NodeCall):
    address: str


@dataclass(frozen=True, slots=True)
class MarkSingleUse(NodeCall):
    single_use: bool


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
class Provision:
    """Get a machine for a node. Those of one pool and offering are gathered into launches."""

    node: str
    pool: str
    offering: Offering


@dataclass(frozen=True, slots=True)
class Resend:
    """Repeat a launch with its own token, to learn what became of it."""

    launch: Launch


@dataclass(frozen=True, slots=True)
class Terminate:
    record: InstanceRecord


@dataclass(frozen=True, slots=True)
class Publish:
    """Make the hosts block and the exports file list exactly these members."""

    members: frozenset[Member]


SchedulerCall = NodeCall | JobCall
Call = SchedulerCall | Provision | Resend | Terminate | Publish
