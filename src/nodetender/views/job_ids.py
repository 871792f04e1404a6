"""Which job a user means by an id: "17", "17_3", "17_[1-9]", "17+1", "17.batch", or a task's own number."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nodetender.ledger import queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.jobs import AccountedRun, Job
from nodetender.model.ports import SchedulerError
from nodetender.views.incidents import accounts
from nodetender.views.present import CurrentState

Accounting = Callable[[str], Sequence[AccountedRun] | None]

_ID = re.compile(r"([0-9]{1,10})(?:(_[0-9]{1,10})|_\[[-0-9,%:]+\]?|\+([0-9]{1,3}))?(?:\.[\w+]+)?")
_SLACK = 2  # the scheduler rounds its times down
_SAME_JOB_SECONDS = 3600  # within so long of a run's end, the next record under its id is the same job's
_MOST_INSTANCES = 200


@dataclass(frozen=True, slots=True)
class QuotedJob:
    name: str
    ids: frozenset[str]  # under which the ledger may know of it
    listed: Sequence[Job] = ()  # the job, or its tasks, or its components
    accounted: Sequence[AccountedRun] = ()  # oldest first
    since: float | None = None  # anything earlier is of another job that had this id
    trouble: str = ""  # with the scheduler's accounting


def quoted_job(present: CurrentState, ledger: Ledger, text: str, accounting: Accounting | None) -> QuotedJob:
    found = _ID.fullmatch(text)
    if found is None:
        return QuotedJob(text, frozenset([text]), [present.jobs[text]] if text in present.jobs else [])
    number, task, component = found.groups()
    name = f"{number}+{component}" if component else number + (task or "")
    listed = _components(present, number)[int(component) :][:1] if component else _listed(present, name)
    accounted: Sequence[AccountedRun] = ()
    trouble = ""
    if accounting and present.scheduler and (not listed or any(job.restarts for job in listed)):
        try:
            accounted = sorted(accounting(name) or (), key=lambda run: run.submitted_at)
        except SchedulerError as error:
            trouble = str(error)
    since = _submission(listed, accounted)
    accounted = [run for run in accounted if since is None or run.submitted_at >= since]
    ids = {id for job in listed for id in (job.id, job.raw_id)}
    ids |= {id for run in accounted for id in (run.job, run.raw_id)}
    if component:
        ids = ids or {str(int(number) + int(component))}  # components are numbered in turn
    else:
        ids |= {name, *queries.jobs_named(ledger, name)}
    ids.discard("")
    since = since or _last_reuse(ledger, ids, listed)
    return QuotedJob(name, frozenset(ids), listed, accounted, since, trouble)


def _components(present: CurrentState, leader: str) -> list[Job]:
    parts = (job for job in present.jobs.values() if job.leader == leader)
    return sorted(parts, key=lambda job: (len(job.id), job.id))


def _listed(present: CurrentState, name: str) -> list[Job]:
    parts = [job for job in present.jobs.values() if name in (job.id, job.leader, job.array, job.raw_id)]
    return parts or ([present.jobs[name]] if name in present.jobs else [])  # a task in a group


def _submission(listed: Sequence[Job], accounted: Sequence[AccountedRun]) -> float | None:
    """When the newest job of that id was submitted, if the scheduler can tell. A requeue resets that time."""
    if times := [job.submitted_at for job in listed if job.submitted_at and not job.restarts]:
        return min(times) - _SLACK
    if not accounted:
        return None
    first = accounted[-1]
    for run in reversed(accounted[:-1]):
        if run.job == first.job:
            gap = first.submitted_at - (run.ended_at or run.submitted_at)
            if run.user != first.user or (gap > _SAME_JOB_SECONDS and run.state != "REQUEUED"):
                break
            first = run
    return first.submitted_at - _SLACK


@dataclass(frozen=True, order=True, slots=True)
class _Sighting:
    started_at: float
    ended_at: float
    run: int
    user: str


def _last_reuse(ledger: Ledger, ids: set[str], listed: Sequence[Job]) -> float | None:
    """By the ledger's runs: an id has passed on where the owner changes, or the count of runs starts anew."""
    which, seen = Selection(jobs=ids), defaultdict(list)
    for lost in (run for told in accounts(ledger, which, jobs=ids) for run in told.runs):
        seen[lost.job].append(
            _Sighting(lost.started_at, lost.restarted_at or lost.ended_at, lost.run, lost.user)
        )
    for entry in queries.history(ledger, which, last=_MOST_INSTANCES):
        for run in (each for each in entry.runs if each.job in ids):
            seen[run.job].append(
                _Sighting(run.started_at, run.ended_at or run.started_at, run.restarts, run.user)
            )
    for job in listed:
        if at := job.started_at or job.submitted_at:
            seen[job.id].append(_Sighting(at, at, job.restarts, job.user))
    breaks = (
        (earlier.ended_at + later.started_at) / 2
        for sightings in seen.values()
        for earlier, later in pairwise(sorted(sightings))
        if (earlier.user and later.user and earlier.user != later.user)
        or (later.run <= earlier.run and later.started_at - earlier.ended_at > _SAME_JOB_SECONDS)
    )
    return max(breaks, default=None)
