"""Nodes and jobs one by one: the map, and lists that come a page at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Any, Generic, TypeVar

from nodetender.hostlists import fold, natural
from nodetender.ledger import incident_queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.jobs import Job, Phase
from nodetender.views.incidents import IncidentReport, accounts
from nodetender.views.present import CurrentState, NodeState

T = TypeVar("T")

_PAGE = 100


@dataclass(frozen=True, slots=True)
class MapGroup:
    name: str
    nodes: tuple[tuple[str, NodeState], ...]


@dataclass(frozen=True, slots=True)
class NodeRow:
    name: str
    state: NodeState
    group: str
    address: str | None
    jobs: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class JobRow:
    job: Job  # or the most pressing of the pending tasks of an array
    name: str
    count: int
    nodes: str


@dataclass(frozen=True, slots=True)
class JobFilter:
    phase: str = ""
    state: str = ""
    user: str = ""
    partition: str = ""

    def admits(self, job: Job) -> bool:
        wanted = (self.phase, job.phase), (self.state, job.state), (self.user, job.user)
        return all(choice in ("", its) for choice, its in wanted) and self.partition in ("", *job.partitions)


JOB_ORDERS: Mapping[str, Callable[[JobRow], Any]] = {
    "job": lambda row: natural(row.job.id),
    "user": lambda row: row.job.user,
    "state": lambda row: row.job.state,
    "partition": lambda row: row.job.partitions,
    "started": lambda row: row.job.started_at or inf,
    "requeued": lambda row: row.job.restarts,
}


@dataclass(frozen=True)
class PagedRows(Generic[T]):
    rows: Sequence[T]
    page: int
    pages: int
    counts: Mapping[str, int]  # for each choice of the filter that has any


def node_map(present: CurrentState) -> list[MapGroup]:
    """In the scheduler's own order, so that a node keeps its place and a dead rack shows as a stripe."""
    groups = defaultdict(list)
    for name, node in present.nodes.items():
        groups[present.group_of(node)].append((name, present.states[name]))
    return [MapGroup(name, tuple(nodes)) for name, nodes in groups.items()]


def node_listing(present: CurrentState, state: str | None, page: int, group: str = "") -> PagedRows[NodeRow]:
    """The most pressing first. `state` is a NodeState's key, and `group` a pool or a partition."""
    by_state = defaultdict(list)
    for name, its_state in present.states.items():
        if not group or group in (present.settings.pool_of.get(name), *present.nodes[name].partitions):
            by_state[its_state].append(name)
    names = [name for each in NodeState if state in (None, each.key) for name in by_state[each]]
    page, pages = _place(len(names), page)
    rows = []
    for name in names[(page - 1) * _PAGE : page * _PAGE]:
        node = present.nodes[name]
        jobs = tuple(job.id for job in present.scheduler.jobs_on(name)) if present.scheduler else ()
        reason = node.drain.text if node.drain else ""
        rows.append(NodeRow(name, present.states[name], present.group_of(node), node.address, jobs, reason))
    return PagedRows(
        rows, page, pages, {each.key: len(by_state[each]) for each in NodeState if by_state[each]}
    )


def job_listing(present: CurrentState, which: JobFilter, order: str, page: int) -> PagedRows[JobRow]:
    """`order` is a key of JOB_ORDERS, after a "-" to descend. Otherwise held and requeued jobs lead."""
    counts: Counter[Phase] = Counter()
    groups: dict[str, list[Job]] = defaultdict(list)
    for job in filter(replace(which, phase="").admits, present.jobs.values()):
        counts[job.phase] += job.size
        if which.phase in ("", job.phase):
            groups[f"{job.array}_*" if job.array and job.phase is Phase.PENDING else job.id].append(job)
    rows = [_job_row(jobs) for jobs in groups.values()]
    if key := JOB_ORDERS.get(order.removeprefix("-")):
        rows.sort(key=key, reverse=order.startswith("-"))
    else:
        rows.sort(key=lambda row: (row.job.phase is Phase.ENDED, not row.job.held, -row.job.restarts))
    page, pages = _place(len(rows), page)
    shown = [replace(row, nodes=fold(row.job.nodes, 40)) for row in rows[(page - 1) * _PAGE : page * _PAGE]]
    return PagedRows(shown, page, pages, {each: counts[each] for each in Phase if counts[each]})


def _job_row(jobs: Sequence[Job]) -> JobRow:
    job, count = max(jobs, key=lambda each: (each.held, each.restarts)), sum(each.size for each in jobs)
    return JobRow(job, job.array if job.array and count > 1 else job.id, count, "")


def incident_listing(ledger: Ledger, which: Selection, page: int) -> PagedRows[IncidentReport]:
    """The open ones first. The counts are by cause."""
    counts = incident_queries.count_by_cause(ledger, replace(which, causes=()))
    page, pages = _place(sum(n for cause, n in counts.items() if cause in (which.causes or counts)), page)
    rows = accounts(ledger, which, most=_PAGE, skip=(page - 1) * _PAGE)
    return PagedRows(rows, page, pages, dict(sorted(counts.items(), key=lambda pair: -pair[1])))


def matches(present: CurrentState, text: str, most: int) -> dict[str, list[str]]:
    """The names that hold that text, by their kind."""
    names = {
        "pool": list(present.settings.pools),
        "user": sorted({job.user for job in present.jobs.values()}),
        "partition": sorted({each for node in present.nodes.values() for each in node.partitions}),
        "node": list(present.nodes),
    }
    wanted = text.casefold()
    found = {kind: [name for name in every if wanted in name.casefold()] for kind, every in names.items()}
    return {kind: sorted(each, key=len)[:most] for kind, each in found.items() if text and each}


def _place(count: int, page: int) -> tuple[int, int]:
    pages = max(ceil(count / _PAGE), 1)
    return min(max(page, 1), pages), pages
