"""What can be asked of the world outside. Each call carries its target as the rule saw it."""

from dataclasses import dataclass

from nodetender.model.instances import Offering
from nodetender.model.job_calls import JobCall
from nodetender.model.members import Member
from nodetender.model.node_calls import NodeCall
from nodetender.model.records import InstanceRecord, Launch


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
