"""A job that keeps losing its nodes, or can get none, moves to the partition that [jobs] fallback names.

It is moved once. This comes before the restart, which would otherwise start it where it was.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from nodetender.model.decisions import CLUSTER, Action, Decision, Report, Target, note
from nodetender.model.job_calls import Move, MoveBack
from nodetender.model.jobs import Holder, Job, Phase, Stall
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.jobs.tally import interruptions_of
from nodetender.rules.pools.supply import obstacle
from nodetender.settings.root import Settings
from nodetender.text import counted

_TRIED = "fallback"  # written before the call; whether the job moved shows in its partitions

_NO_CAPACITY = "no capacity"
_SCHEDULING_SECONDS = 10  # a new job may yet start on a node that is up
_FIRST_RETRY = 120
_MOST_DECLINED = 100  # in _FIRST_RETRY, since each try costs calls of its own


@dataclass(frozen=True, slots=True)
class _Wish:
    call: Move
    why: str


def fall_back(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    declined = 0
    for memo in snapshot.ledger.memos.get(_TRIED, {}).values():
        job = scheduler.jobs.get(memo.subject)
        if job is None:
            yield note(Forget(memo))
        elif not _has_moved(snapshot, job):
            declined += snapshot.now - memo.at < _FIRST_RETRY
        elif job.stall is Stall.UNPLACEABLE and memo.data["sound"] and job.restarts == memo.data["restarts"]:
            call, why = MoveBack(job, tuple(memo.data["from"])), "no node suits it where it was moved to"
            unfit = (replace(memo, data={**memo.data, "unfit": True}),)
            yield Action("move-back", Target.of_job(job.id), why, "fallback", call, unfit, continues=True)
    if settings.jobs.fallback:
        yield from _move(snapshot, scheduler, settings, tired=declined >= _MOST_DECLINED)


def _move(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, tired: bool
) -> Iterator[Decision]:
    cap = settings.jobs.max_fallback_jobs
    remembered = (scheduler.jobs.get(id) for id in snapshot.ledger.memos.get(_TRIED, {}))
    moved = {job.id: job for job in scheduler.jobs.values() if job.moved}
    moved |= {job.id: job for job in remembered if job and not job.moved and _has_moved(snapshot, job)}
    room = max(cap - sum(job.size for job in moved.values() if job.phase is not Phase.ENDED), 0)
    starved = _starved_partitions(snapshot, scheduler, settings)
    waiting = [
        job
        for job in scheduler.jobs.values()
        if (job.restarts or starved) and job.phase is Phase.PENDING and _may_try(snapshot, job)
    ]
    wishes = list(_wishes(snapshot, settings, waiting, starved))
    urgent = [wish for wish in wishes if wish.call.cause != _NO_CAPACITY]
    others = [wish for wish in wishes if wish.call.cause == _NO_CAPACITY]
    first = list(islice(_task_by_task(snapshot, urgent + others), room + 1))
    if len(first) > room:
        why = f"max_fallback_jobs ({cap}) is reached; further jobs stay in their own partitions"
        yield Report("fallback-full", CLUSTER, why)
    for wish in (wish for wish in first[:room] if not tired or wish.call.cause != _NO_CAPACITY):
        job, tried = wish.call.job, (_tried(snapshot, wish.call),)
        yield Action("fallback", Target.of_job(job.id), wish.why, "fallback", wish.call, tried, patience=None)


def _task_by_task(snapshot: Snapshot, wishes: Iterable[_Wish]) -> Iterator[_Wish]:
    """The cap counts tasks, so a group of an array's tasks is never moved as a whole."""
    for wish in wishes:
        group = wish.call.job
        if not group.tasks:
            yield wish
        for task in map(group.task, group.tasks):
            if _may_try(snapshot, task):
                yield replace(wish, call=replace(wish.call, job=task))


def _wishes(
    snapshot: Snapshot, settings: Settings, jobs: Sequence[Job], starved: frozenset[str]
) -> Iterator[_Wish]:
    @cache
    def destination_of(partitions: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(settings.jobs.fallback_of, partitions)))

    for job in jobs:
        destination = destination_of(job.partitions)
        if set(destination) == set(job.partitions) or starved.issuperset(destination):
            continue
        way = f"from {','.join(job.partitions)} to {','.join(destination)}"
        count = interruptions_of(snapshot, job).count if job.restarts else 0
        if count >= settings.jobs.fallback_after_interruptions:
            cause = counted(count, "interruption")
            yield _Wish(Move(job, destination, cause), f"after {cause} it moves {way}")
        elif starved.issuperset(job.partitions) and _wants_nodes(snapshot, job):
            yield _Wish(Move(job, destination, _NO_CAPACITY), f"for lack of capacity it moves {way}")


def _wants_nodes(snapshot: Snapshot, job: Job) -> bool:
    waited = snapshot.now - (job.submitted_at or 0)
    return (job.in_requeue_delay and not job.held) or (job.waits_for_nodes and waited >= _SCHEDULING_SECONDS)


def _starved_partitions(snapshot: Snapshot, scheduler: SchedulerView, settings: Settings) -> frozenset[str]:
    """Those that grow on demand, and cannot for now."""
    blocked = {pool for pool in settings.pools if obstacle(snapshot, pool)}

    def cannot_boot(node: Node) -> bool:
        pool = settings.pool_of.get(node.name)
        # Other provisioners mark the nodes that they cannot launch as down.
        return pool in blocked if pool else node.down

    unbooted = defaultdict(list)
    for node in scheduler.nodes.values():
        if node.understood and node.power is not Power.ON:
            for partition in node.partitions:
                unbooted[partition].append(node)
    return frozenset(name for name, nodes in unbooted.items() if all(map(cannot_boot, nodes)))


def _has_moved(snapshot: Snapshot, job: Job) -> bool:
    memo = snapshot.memo(_TRIED, job.id)
    if job.moved or memo is None:
        return job.moved
    return set(job.partitions) <= set(memo.data["to"]) and not set(job.partitions) <= set(memo.data["from"])


def _may_try(snapshot: Snapshot, job: Job) -> bool:
    if job.holder is Holder.OTHER or _has_moved(snapshot, job):
        return False
    memo = snapshot.memo(_TRIED, job.id)
    if memo and memo.data.get("unfit"):
        return False
    if memo is None or memo.data["restarts"] != job.restarts:
        return True
    tries: int = memo.data["tries"]
    return snapshot.now - memo.at >= _FIRST_RETRY * 4.0 ** (tries - 1)


def _tried(snapshot: Snapshot, call: Move) -> Memo:
    job, earlier = call.job, snapshot.memo(_TRIED, call.job.id)
    data = {
        "from": list(job.partitions),
        "to": list(call.partitions),
        "restarts": job.restarts,
        "sound": job.stall is None,
        "tries": earlier.data["tries"] + 1 if earlier and earlier.data["restarts"] == job.restarts else 1,
    }
    return Memo(_TRIED, job.id, snapshot.now, data=data)
