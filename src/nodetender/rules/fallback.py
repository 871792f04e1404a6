"""A job that keeps losing its nodes, or can get none, moves to the partition that [jobs] fallback names.

It is moved once. This comes before the restart, which would otherwise start it where it was.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from nodetender.model.actions import Actions
from nodetender.model.calls import Move, MoveBack
from nodetender.model.decisions import CLUSTER, Action, Decision, Report, Target, note
from nodetender.model.jobs import Holder, Job, Phase, Stall
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import FallbackTry, Topic
from nodetender.rules.interruptions import interruptions_of
from nodetender.rules.supply import obstacle
from nodetender.settings.tables import Settings
from nodetender.text import counted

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
    for memo in snapshot.ledger.memos.get(Topic.FALLBACK, {}).values():
        job = scheduler.jobs.get(memo.subject)
        if (
            job is None or Topic.FALLBACK.read_if_whole(memo) is None
        ):  # the job's own mark tells of a move too
            yield note(Forget(memo))
        elif not _has_moved(snapshot, job):
            declined += snapshot.now - memo.at < _FIRST_RETRY
        elif job.stall is Stall.UNPLACEABLE:
            yield from _move_back(job, memo)
    if settings.jobs.fallback:
        yield from _move(snapshot, scheduler, settings, tired=declined >= _MOST_DECLINED)


def _move_back(job: Job, memo: Memo) -> Iterator[Action]:
    """Undo a move that made the scheduler hold the job."""
    tried = Topic.FALLBACK.read(memo)
    if tried.sound and job.restarts == tried.restarts:
        call, why = MoveBack(job, tuple(tried.source)), "no node suits it where it was moved to"
        unfit = (Topic.FALLBACK.memo(job.id, memo.at, replace(tried, unfit=True)),)
        yield Action(Actions.MOVE_BACK, Target.of_job(job.id), why, call, unfit, continues=True)


def _move(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, tired: bool
) -> Iterator[Decision]:
    cap = settings.jobs.max_fallback_jobs
    remembered = (scheduler.jobs.get(id) for id in snapshot.ledger.memos.get(Topic.FALLBACK, {}))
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
        yield Action(Actions.FALL_BACK, Target.of_job(job.id), wish.why, wish.call, tried, retry_delay=None)


def _task_by_task(snapshot: Snapshot, wishes: Iterable[_Wish]) -> Iterator[_Wish]:
    """Split groups into their tasks, since the cap counts tasks."""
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
    """The partitions that grow on demand, and cannot for now."""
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
    if job.moved or (tried := _last_try(snapshot, job)) is None:
        return job.moved
    partitions = set(job.partitions)
    return partitions <= set(tried.destination) and not partitions <= set(tried.source)


def _may_try(snapshot: Snapshot, job: Job) -> bool:
    if job.holder is Holder.OTHER or _has_moved(snapshot, job):
        return False
    memo, tried = snapshot.memo(Topic.FALLBACK, job.id), _last_try(snapshot, job)
    if memo is None or tried is None:
        return True
    due = snapshot.now - memo.at >= _FIRST_RETRY * 4.0 ** (tried.tries - 1)
    return not tried.unfit and (due or tried.restarts != job.restarts)


def _last_try(snapshot: Snapshot, job: Job) -> FallbackTry | None:
    return Topic.FALLBACK.read_if_whole(snapshot.memo(Topic.FALLBACK, job.id))


def _tried(snapshot: Snapshot, call: Move) -> Memo:
    job, earlier = call.job, _last_try(snapshot, call.job)
    tried = FallbackTry(
        source=list(job.partitions),
        destination=list(call.partitions),
        restarts=job.restarts,
        sound=job.stall is None,
        tries=earlier.tries + 1 if earlier and earlier.restarts == job.restarts else 1,
    )
    return Topic.FALLBACK.memo(job.id, snapshot.now, tried)
