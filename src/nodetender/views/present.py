"""What is known of the cluster at this moment, by a command or by the controller's own pages."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nodetender.ledger.queries import Standing
from nodetender.model.decisions import Kind
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node
from nodetender.model.snapshot import SchedulerView
from nodetender.settings.root import Settings
from nodetender.views.node_states import State, state_of


@dataclass(frozen=True)
class Present:
    now: float
    settings: Settings
    scheduler: SchedulerView | None
    standing: Standing
    controller_running: bool | None
    troubles: tuple[str, ...] = ()  # what could not be read, and why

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
    def states(self) -> Mapping[str, State]:
        urgent = {c.target for c in self.standing.concerns if c.needs_person and c.kind == Kind.NODE}
        return {
            name: State.NEEDS_PERSON if name in urgent else state_of(node)
            for name, node in self.nodes.items()
        }

    def group_of(self, node: Node) -> str:
        """Its pool or, failing that, its first partition."""
        return self.settings.pool_of.get(node.name) or next(iter(node.partitions), "no partition")
