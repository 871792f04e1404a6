"""Everything that a rule may know. It is not one moment: each reading says when it began."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from nodetender.model.decisions import Probe, Target
from nodetender.model.evacuations import Eviction
from nodetender.model.heartbeats import DaemonReply, Heartbeats, QueryResult
from nodetender.model.instances import Instance, Offering
from nodetender.model.jobs import Job, Phase
from nodetender.model.members import MembershipView
from nodetender.model.nodes import MaintenanceWindow, Node
from nodetender.model.records import (
    Alert,
    Attempt,
    BudgetUse,
    FleetSize,
    Incident,
    InstanceRecord,
    Launch,
    LostRun,
    Memo,
    Repair,
    Run,
    SeenRun,
)
from nodetender.model.state import MemoTopic, RepairKind, Topic

D = TypeVar("D")

CLOCK_SLACK = 10  # seconds between this machine's clock and the scheduler's, a provider's or a standby's


@dataclass(frozen=True)
class SchedulerView:
    """One reading of the scheduler. Nodes are read before jobs, so a drained node's jobs are all here."""

    cluster: str
    nodes: Mapping[str, Node]
    jobs: Mapping[str, Job]
    started_at: float | None = None  # the scheduler's daemon
    hearing_time: float = 0  # how long it needs to hear from every node
    boot_timeout: float = 0  # how long it waits for a node that is powering up
    wakes_nodes: bool = True  # it asks for nodes as jobs need them, so one that cannot launch is drained
    needs_names: bool = False  # it looks its nodes up by name, even to give one up
    keeps_reasons: bool = True  # a drain's reason goes when a person resumes the node
    keeps_evictions: bool = False  # without that, an evacuation leaves no record beside its jobs
    private_jobs: bool = False  # it hides each user's jobs from the others
    maintenance: Sequence[MaintenanceWindow] = ()  # reservations, under way or to come
    garbled: Sequence[str] = ()  # a sentence for each record that could not be understood

    @cached_property
    def evictions(self) -> Mapping[str, Eviction]:
        """The latest of each job that has had one."""
        return {job.id: job.eviction for job in self.jobs.values() if job.eviction}

    @cached_property
    def _jobs_by_node(self) -> Mapping[str, Sequence[Job]]:
        index = defaultdict(list)
        for job in self.jobs.values():
            for name in job.nodes:
                index[name].append(job)
        return index

    @cached_property
    def _components(self) -> Mapping[str, Sequence[Job]]:
        index = defaultdict(list)
        for job in self.jobs.values():
            if job.leader:
                index[job.leader].append(job)
        return index

    @cached_property
    def _claimed(self) -> Mapping[str, Sequence[Job]]:
        index = defaultdict(list)
        for job in self.jobs.values():
            for claim in job.claims if job.phase is not Phase.ENDED else ():
                index[claim.key].append(job)
        return index

    @cached_property
    def _evicted(self) -> Mapping[str, Sequence[str]]:
        index = defaultdict(list)
        for job, eviction in self.evictions.items():
            index[eviction.node].append(job)
        return index

    @cached_property
    def _by_address(self) -> Mapping[str, Sequence[Node]]:
        index = defaultdict(list)
        for node in self.nodes.values():
            index[node.address or node.name].append(node)
        return index

    def nodes_at(self, address: str | None) -> Sequence[Node]:
        return self._by_address.get(address or "", ())

    def held_for(self, key: str) -> Sequence[Job]:
        """The jobs that carry a claim of ours with this key."""
        return self._claimed.get(key, ())

    def evicted_by(self, node: str) -> Sequence[str]:
        return self._evicted.get(node, ())

    def jobs_seen_on(self, node: str) -> Sequence[Job]:
        """Those that hold the node, and those that ended there and are still listed."""
        return self._jobs_by_node.get(node, ())

    def jobs_on(self, node: str) -> list[Job]:
        return [job for job in self.jobs_seen_on(node) if job.holds_nodes]

    def leader_of(self, job: Job) -> Job:
        """The component that stands for a heterogeneous job, if it is listed. Otherwise the job itself."""
        return self.jobs.get(job.leader or job.id, job)

    def components_of(self, job: Job) -> Sequence[Job]:
        return self._components[job.leader] if job.leader else (job,)

    def is_idle(self, node: Node) -> bool:
        return node.understood and not node.busy and not self.jobs_on(node.name)


@dataclass(frozen=True)
class Reading:
    """One listing from a provider."""

    began_at: float
    instances: Mapping[str, Instance]
    complete: bool
    garbled: tuple[str, ...] = ()
    prices: Mapping[Offering, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ProviderView:
    """A provider's latest listings. Each is None once the next one has failed or is overdue."""

    status: Reading | None = None
    census: Reading | None = None
    counted: bool = False  # a complete census has succeeded since the controller started
    counted_at: float = 0  # when that first one began. The clock has not jumped since

    @property
    def readable(self) -> bool:
        """True if it has been listed in full, and its latest read worked."""
        return self.counted and bool(self.readings)

    def sighting(self, instance: str) -> tuple[Instance, float] | None:
        """The latest word on an instance, and when that read began."""
        return self.sightings.get(instance)

    @cached_property
    def sightings(self) -> Mapping[str, tuple[Instance, float]]:
        oldest_first = sorted(self.readings, key=lambda reading: reading.began_at)
        return {name: (seen, r.began_at) for r in oldest_first for name, seen in r.instances.items()}

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        if self.status is self.census:
            return (self.status,) if self.status else ()
        return tuple(reading for reading in (self.census, self.status) if reading)


@dataclass(frozen=True, slots=True)
class ProbeResult:
    began_at: float
    answered: bool


@dataclass(frozen=True)
class LedgerView:
    """The ledger's open rows."""

    instances: Mapping[tuple[str, str], InstanceRecord] = field(default_factory=dict)
    closed: Mapping[tuple[str, str], InstanceRecord] = field(default_factory=dict)  # of those that are listed
    launches: Mapping[str, Launch] = field(default_factory=dict)
    runs: Mapping[tuple[str, str], Sequence[Run]] = field(default_factory=dict)  # by instance
    repairs: Mapping[str, Mapping[str, Repair]] = field(default_factory=dict)  # by kind and subject
    memos: Mapping[str, Mapping[str, Memo]] = field(default_factory=dict)  # by topic and subject
    budget_uses: Mapping[str, BudgetUse] = field(default_factory=dict)
    attempts: Mapping[tuple[str, str], Attempt] = field(default_factory=dict)
    alerts: Mapping[tuple[str, str, str], Alert] = field(default_factory=dict)
    incidents: Mapping[int, Incident] = field(default_factory=dict)
    last_incident: int = 0  # the highest id in use, open or not
    seen_runs: Mapping[tuple[str, int, float], SeenRun] = field(default_factory=dict)
    lost_runs: Mapping[tuple[int, str, int], LostRun] = field(default_factory=dict)
    fleet: Mapping[float, FleetSize] = field(default_factory=dict)

    @cached_property
    def incidents_on(self) -> Mapping[str, Sequence[Incident]]:
        """By node, the oldest first. Only the last can be under way."""
        index = defaultdict(list)
        for _, incident in sorted(self.incidents.items()):
            index[incident.node].append(incident)
        return dict(index)

    @cached_property
    def incidents_under_way(self) -> Mapping[str, Incident]:
        """By node."""
        return {name: rows[-1] for name, rows in self.incidents_on.items() if rows[-1].ending is None}

    @cached_property
    def last_ended_runs(self) -> Mapping[str, SeenRun]:
        """By job."""
        ended = sorted(key for key, run in self.seen_runs.items() if run.ended_at is not None)
        return {key[0]: self.seen_runs[key] for key in ended}

    @cached_property
    def backing(self) -> Mapping[str, InstanceRecord]:
        """For each node, the instance behind it, until that has been terminated and cleared away."""
        return {r.node: r for r in self.instances.values() if r.backs_node and r.node}

    @cached_property
    def launching(self) -> Mapping[str, Launch]:
        """For each node, the unresolved launch that may have made its instance."""
        return {node: launch for launch in self.launches.values() for node in launch.nodes}

    def repairs_of(self, kind: RepairKind[Any]) -> Mapping[str, Repair]:
        return self.repairs.get(kind.name, {})


@dataclass(frozen=True)
class Snapshot:
    now: float
    ledger: LedgerView = field(default_factory=LedgerView)
    scheduler: SchedulerView | None = None  # read for this very pass, after our last call to it; else None
    scheduler_back_at: float = 0  # when it last came back from being away
    read_before_at: float = 0  # when the reading before this one began; 0 if this controller has had none
    providers: Mapping[str, ProviderView] = field(default_factory=dict)
    offerings: Mapping[str, tuple[Offering, ...]] = field(default_factory=dict)  # by pool, as listed
    membership: MembershipView | None = None
    probes: Mapping[Probe, ProbeResult] = field(default_factory=dict)
    in_flight: frozenset[Target] = frozenset()
    installation: str = ""  # this one's id
    port: int | None = None  # where the scheduler's daemon on a node listens, as last read
    heartbeats: Heartbeats | None = None  # None where nothing probes, as in `status` with no controller
    power: Mapping[str, QueryResult[bool]] = field(default_factory=dict)  # by node: whether it is on
    daemons: Mapping[str, QueryResult[DaemonReply]] = field(default_factory=dict)
    scripts: Mapping[str, QueryResult[str]] = field(default_factory=dict)  # digests, by raw id

    @cached_property
    def live_by_node(self) -> Mapping[str, Sequence[Instance]]:
        """The instances that a provider lists as not ended, by the node that their tag names."""
        index = defaultdict(list)
        for instance in self._live:
            index[instance.node or ""].append(instance)
        return index

    @cached_property
    def nodes_by_address(self) -> Mapping[str, str]:
        """For the address of each listed instance that has not ended, the node that its tag names."""
        return {each.address: each.node for each in self._live if each.address and each.node}

    @cached_property
    def _live(self) -> Sequence[Instance]:
        live = []
        for provider, view in self.providers.items():
            for instance, seen_at in view.sightings.values():
                key = provider, instance.id
                record = self.ledger.instances.get(key) or self.ledger.closed.get(key)
                # A census can be older than the quick read that showed the end, and has since been replaced.
                outdated = record is not None and not record.alive and record.recorded_at > seen_at
                if (not instance.state.ended or self.is_still_ending(instance)) and not outdated:
                    live.append(instance)
        return live

    def is_still_ending(self, instance: Instance) -> bool:
        """True for an instance that we are fencing, and that may yet be running its jobs."""
        return instance.ending and self.memo(Topic.FENCED, instance.id) is not None

    def is_removed(self, record: InstanceRecord) -> bool:
        """True if `nodetender remove` has named this instance."""
        removed = self.recall(Topic.REMOVED, record.node or "")
        return removed is not None and removed.instance == record.id

    def node(self, name: str | None) -> Node | None:
        """None for unknown: the scheduler is away, does not list it, or shows a state we do not know."""
        node = self.scheduler.nodes.get(name) if self.scheduler and name else None
        return node if node and node.understood else None

    def provider(self, name: str) -> ProviderView:
        return self.providers.get(name) or ProviderView()

    def memo(self, topic: str, subject: str = "") -> Memo | None:
        memo = self.ledger.memos.get(topic, {}).get(subject)
        return memo if memo and (memo.until is None or memo.until > self.now) else None

    def recall(self, topic: MemoTopic[D], subject: str) -> D | None:
        """The data of an unexpired memo."""
        memo = self.memo(topic, subject)
        return None if memo is None else topic.read(memo)

    def uses_of(self, budget: str, window: float) -> list[float]:
        """The times at which a budget was used within the last `window` seconds."""
        use = self.ledger.budget_uses.get(budget)
        return [at for at in use.times if at > self.now - window] if use else []

    def unreachable(self, node: Node) -> bool:
        """The scheduler cannot reach the node, and has been up for long enough to know."""
        if self.scheduler is None or node.reachable:
            return False
        started_at = self.scheduler.started_at or 0
        # A start that is still to come was before the clock was set back.
        since = max(self.scheduler_back_at, started_at if started_at < self.now + CLOCK_SLACK else 0)
        return self.now - since >= self.scheduler.hearing_time
