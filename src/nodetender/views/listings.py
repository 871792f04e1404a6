"""Nodes and jobs one by one: the map, and lists that come a page at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Generic, TypeVar

from nodetender.hostlists import fold
from nodetender.model.jobs import Job, Phase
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
    job: Job
    nodes: str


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


def node_listing(present: CurrentState, state: str | None, page: int) -> PagedRows[NodeRow]:
    """The most pressing first. `state` is a State's key."""
    by_state = defaultdict(list)
    for name, its_state in present.states.items():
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


def job_listing(present: CurrentState, phase: str | None, page: int) -> PagedRows[JobRow]:
    """Those that are held or have been requeued first, and those that have ended last."""
    jobs = [job for job in present.jobs.values() if phase in (None, job.phase)]
    jobs.sort(key=lambda job: (job.phase is Phase.ENDED, not job.held, -job.restarts))
    page, pages = _place(len(jobs), page)
    rows = [JobRow(job, fold(job.nodes, 40)) for job in jobs[(page - 1) * _PAGE : page * _PAGE]]
    counts = present.job_counts
    return PagedRows(rows, page, pages, {each: counts[each] for each in Phase if counts[each]})


def _place(count: int, page: int) -> tuple[int, int]:
    pages = max(ceil(count / _PAGE), 1)
    return min(max(page, 1), pages), pages
