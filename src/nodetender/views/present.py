"""What is known of the cluster at this moment, with one word for each node's state."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from nodetender.ledger.queries import OpenRecords
from nodetender.model.decisions import TargetKind
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import DrainedBy, MaintenanceWindow, Node, Power, Purpose
from nodetender.model.snapshot import SchedulerView
from nodetender.model.state import Topic
from nodetender.settings.tables import Settings


class NodeState(StrEnum):
    """The most pressing first."""

    NEEDS_PERSON = "needs a person"
    DOWN = "out of service"  # silent, or drained by the scheduler itself
    REPAIRING = "being repaired"
    UNKNOWN = "unknown"
    DRAINED = "drained by others"
    MAINTENANCE = "in maintenance"
    BOOTING = "booting"
    LEAVING = "leaving"
    BUSY = "busy"
    IDLE = "idle"
    PARKED = "parked"
    OFF = "off"

    @property
    def key(self) -> str:
        """For JSON, metrics and style sheets."""
        return self.name.lower()


_DRAINED_FOR = {
    Purpose.SET_ASIDE: NodeState.NEEDS_PERSON,
    Purpose.PARKED: NodeState.PARKED,
    Purpose.STOPPED: NodeState.PARKED,
    Purpose.RETIRING: NodeState.LEAVING,
    Purpose.NOTICE: NodeState.LEAVING,
}
_NOT_ON = {
    Power.OFF: NodeState.OFF,
    Power.POWERING_UP: NodeState.BOOTING,
    Power.POWERING_DOWN: NodeState.LEAVING,
}


def state_of(node: Node) -> NodeState:
    drain = node.drain
    if not node.understood:
        return NodeState.UNKNOWN
    if node.in_maintenance:
        return NodeState.MAINTENANCE
    if drain and drain.purpose:
        return _DRAINED_FOR.get(drain.purpose, NodeState.REPAIRING)
    if node.rebooting:
        return NodeState.BOOTING
    if drain:
        return NodeState.DRAINED if drain.by is DrainedBy.OTHER else NodeState.DOWN
    if node.power is not Power.ON:
        return _NOT_ON[node.power]
    if node.down or not node.reachable:
        return NodeState.DOWN
    if node.leaving:
        return NodeState.LEAVING
    return NodeState.BUSY if node.busy else NodeState.IDLE


# What is known of the cluster at this moment, by a command or by the controller's own pages.


@dataclass(frozen=True)
class CurrentState:
    now: float
    settings: Settings
    scheduler: SchedulerView | None
    standing: OpenRecords
    controller_running: bool | None
    troubles: tuple[str, ...] = ()  # what could not be read, and why
    unseen: str = ""  # why the ledger at hand is not the controller's own, so that its silence means nothing

    @property
    def cluster(self) -> str | None:
        return self.settings.cluster or (self.scheduler.cluster if self.scheduler else None)

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self.scheduler.nodes if self.scheduler else {}

    @property
    def jobs(self) -> Mapping[str, Job]:
        return self.scheduler.jobs if self.scheduler else {}

    @cached_property
    def job_counts(self) -> Counter[Phase]:
        """Each task of an array counts as a job."""
        counts: Counter[Phase] = Counter()
        for job in self.jobs.values():
            counts[job.phase] += job.size
        return counts

    @cached_property
    def states(self) -> Mapping[str, NodeState]:
        urgent = {c.target for c in self.standing.alerts if c.needs_person and c.kind == TargetKind.NODE}
        return {
            name: NodeState.NEEDS_PERSON if name in urgent else state_of(node)
            for name, node in self.nodes.items()
        }

    @property
    def jobs_are_private(self) -> bool:
        """They are, until a reading of the scheduler has shown otherwise."""
        return (
            self.scheduler.private_jobs if self.scheduler else not self.standing.memos_of(Topic.PUBLIC_JOBS)
        )

    @property
    def maintenance_to_come(self) -> list[MaintenanceWindow]:
        return (
            [each for each in self.scheduler.maintenance if each.since > self.now] if self.scheduler else []
        )

    def group_of(self, node: Node) -> str:
        """Its pool or, failing that, its first partition."""
        return self.settings.pool_of.get(node.name) or next(iter(node.partitions), "no partition")
