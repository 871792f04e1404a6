"""The cluster on one screen."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodetender.hostlists import fold
from nodetender.ledger import queries
from nodetender.ledger.store import Ledger
from nodetender.model.jobs import Phase
from nodetender.model.state import Topic
from nodetender.text import counted
from nodetender.views import conditions
from nodetender.views.conditions import Condition
from nodetender.views.describe import window
from nodetender.views.present import CurrentState, NodeState
from nodetender.views.sentences import Moment, full_stop, gathered

_RECENT_EVENTS = 2000
_RECENT_MOMENTS = 10


@dataclass(frozen=True, slots=True)
class NodeGroup:
    state: NodeState
    count: int
    nodes: str


@dataclass(frozen=True, slots=True)
class PoolStatus:
    name: str
    instances: int | None  # unknown without the ledger
    max_instances: int
    stopped: bool

    @property
    def use(self) -> str:
        cap = counted(self.max_instances, "instance")
        used = f"an unknown number of {cap}" if self.instances is None else f"{self.instances:,} of {cap}"
        return f"{used}, stopped" if self.stopped else used


@dataclass(frozen=True, slots=True)
class ComingMaintenance:
    name: str
    since: float
    until: float | None
    count: int
    nodes: str
    text: str


@dataclass(frozen=True, slots=True)
class Status:
    at: float
    cluster: str | None
    controller_running: bool | None
    scheduler_readable: bool
    complete: bool  # false if the scheduler or the ledger could not be read, or the controller cannot work
    all_well: bool  # nothing needs a person, and a controller is at work that would know
    paused: bool
    warnings: tuple[str, ...]
    needs_person: tuple[Condition, ...]
    being_repaired: tuple[Condition, ...]
    left_alone: tuple[Condition, ...]
    nodes: tuple[NodeGroup, ...]
    jobs: Mapping[str, int]  # by phase
    pools: tuple[PoolStatus, ...]
    lately: tuple[Moment, ...]
    maintenance: tuple[ComingMaintenance, ...] = ()

    @property
    def node_count(self) -> int:
        return sum(group.count for group in self.nodes)

    @property
    def headline(self) -> str:
        controller = "; controller running." if self.controller_running else "."
        if not self.scheduler_readable:
            return f"Nodes and jobs are unknown{controller}"
        pending = self.jobs[Phase.PENDING]
        running = counted(sum(self.jobs.values()) - pending, "job")
        return f"{counted(self.node_count, 'node')}, {running} running, {pending:,} waiting{controller}"


def status(present: CurrentState, ledger: Ledger, *, in_full: bool = False) -> Status:
    group = conditions.apart if in_full else conditions.grouped
    phases = present.job_counts
    standing = present.standing
    stopped = standing.memos_of(Topic.POOL_STOPPED)
    needs_person = conditions.with_steps(group(conditions.needing_a_person(present)))
    return Status(
        at=present.now,
        cluster=present.cluster,
        controller_running=present.controller_running,
        scheduler_readable=present.scheduler is not None,
        complete=not present.troubles,
        all_well=not needs_person and conditions.all_in_sight(present),
        paused=bool(standing.memos_of(Topic.PAUSED)),
        warnings=tuple(map(full_stop, conditions.warnings(present))),
        needs_person=needs_person,
        being_repaired=group(conditions.being_repaired(present)),
        left_alone=group(conditions.left_alone(present)),
        nodes=tuple(_node_groups(present)),
        jobs={phase: phases[phase] for phase in Phase if present.scheduler and phase is not Phase.ENDED},
        pools=tuple(
            PoolStatus(
                name, None if present.unseen else standing.instances.get(name, 0), pool.cap, name in stopped
            )
            for name, pool in present.settings.pools.items()
        ),
        lately=tuple(gathered(queries.events(ledger, last=_RECENT_EVENTS).values())[-_RECENT_MOMENTS:]),
        maintenance=tuple(
            ComingMaintenance(
                each.name,
                each.since,
                each.until,
                len(each.nodes),
                fold(each.nodes),
                window(each, present.now),
            )
            for each in present.maintenance_to_come
        ),
    )


def _node_groups(present: CurrentState) -> Iterator[NodeGroup]:
    names = defaultdict(list)
    for name, state in present.states.items():
        names[state].append(name)
    return (NodeGroup(state, len(names[state]), fold(names[state])) for state in NodeState if state in names)
