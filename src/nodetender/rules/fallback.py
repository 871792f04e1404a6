"""A job that keeps losing its nodes, or can get none, moves to the partition that [jobs] fallback names.

This comes before the restart, which would otherwise start it where it was. For lack of capacity a job moves
only if it can start there now, and goes back if it has to wait after all. It goes back once at most.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, islice

from nodetender.model.actions import Actions
from nodetender.model.calls import Move, MoveBack, UnmarkMove
from nodetender.model.decisions import CLUSTER, Action, Decision, Report, Target, note
from nodetender.model.jobs import Holder, Job, Phase, Stall
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import FallbackTry, Topic
from nodetender.rules.free_nodes import FreeNodes
from nodetender.rules.interruptions import interruptions_of
from nodetender.rules.spending import ALL_POOLS, is_capped
from nodetender.rules.supply import jobs_refused, obstacle
from nodetender.settings.tables import Settings
from nodetender.text import counted

_NO_CAPACITY = "no capacity"
_SCHEDULING_SECONDS = 10  # a new job may yet start on a node that is up
_FIRST_RETRY = 120
_MOST_DECLINED = 100  # in _FIRST_RETRY, since each try costs calls of its own


def fall_back(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is not None:
        fallbacks = _Fallbacks(snapshot, snapshot.scheduler, settings)
        yield from fallbacks.follow_moves()
        yield from fallbacks.move() if settings.jobs.fallback else ()


class _Fallbacks:
    """One pass."""

    def __init__(self, snapshot: Snapshot, scheduler: SchedulerView, settings: Settings) -> None:
        self._snapshot, self._scheduler, self._settings = snapshot, scheduler, settings
        self._away = 0  # moved jobs that have not ended
        self._declined = 0  # tries of late

    # The jobs that have been moved, or tried.

    def follow_moves(self) -> Iterator[Decision]:
        jobs = {job.id: job for job in self._scheduler.jobs.values() if job.moved}
        for memo in self._snapshot.ledger.memos.get(Topic.FALLBACK, {}).values():
            job = self._scheduler.jobs.get(memo.subject)
            if job and Topic.FALLBACK.read_if_whole(memo):
                jobs[job.id] = job
            else:
                yield note(Forget(memo))
        for job in jobs.values():
            if job.phase is not Phase.ENDED and (tried := self._last_try(job)):
                yield from self._follow(job, tried)

    def _follow(self, job: Job, tried: FallbackTry) -> Iterator[Decision]:
        memo, now = self._snapshot.memo(Topic.FALLBACK, job.id), self._snapshot.now
        tried_at = memo.at if memo else now
        if job.phase is Phase.UNKNOWN:
            self._away += tried.done
        elif _is_away(job, tried):
            self._away += job.size
            tried = replace(tried, done=True)
            if tried != Topic.FALLBACK.read_if_whole(memo):
                yield note(Topic.FALLBACK.memo(job.id, tried_at, tried))
            yield from self._move_back(job, tried, tried_at)
        elif job.moved or tried.done or tried.returned:
            if tried.returned and set(job.partitions) <= set(tried.source):
                if tried.done:
                    yield note(Topic.FALLBACK.memo(job.id, tried_at, replace(tried, done=False)))
            elif tried.destination:
                yield self._start_afresh(job)
            if job.moved:
                why = "it is no longer where it was moved to"
                yield Action(Actions.UNMARK, Target.of_job(job.id), why, UnmarkMove(job))
        elif tried.destination:
            self._declined += now - tried_at < _FIRST_RETRY

    def _start_afresh(self, job: Job) -> Decision:
        count, now = interruptions_of(self._snapshot, job).count, self._snapshot.now
        afresh = FallbackTry(
            source=(), destination=(), restarts=job.restarts, sound=True, tries=0, forgiven=count
        )
        why = f"somebody has moved it to {','.join(job.partitions)}, so it is treated as a new job"
        return note(
            Topic.FALLBACK.memo(job.id, now, afresh), Target.of_job(job.id).event(now, "moved-by-hand", why)
        )

    def _move_back(self, job: Job, tried: FallbackTry, moved_at: float) -> Iterator[Action]:
        """One that was moved for its interruptions stays: its own partition would only interrupt it again."""
        if job.stall is Stall.UNPLACEABLE and tried.sound and job.restarts == tried.restarts:
            why, tried = "no node suits it where it was moved to", replace(tried, unfit=True)
        elif tried.cause == _NO_CAPACITY and not tried.final and self._can_return(job, tried, moved_at):
            why = (
                f"it still waits in {','.join(job.partitions)}, and {','.join(tried.source)} can start it now"
            )
        else:
            return
        returned = (Topic.FALLBACK.memo(job.id, moved_at, replace(tried, returned=True)),)
        call = MoveBack(job, tuple(tried.source))
        yield Action(Actions.MOVE_BACK, Target.of_job(job.id), why, call, returned, continues=tried.unfit)

    def _can_return(self, job: Job, tried: FallbackTry, moved_at: float) -> bool:
        waited = self._snapshot.now - max(moved_at, job.submitted_at or 0)
        if not job.waits_for_nodes or waited < _SCHEDULING_SECONDS or job.id in self._refused:
            return False
        return self._free.take(job, tried.source)

    # The jobs to move now.

    def move(self) -> Iterator[Decision]:
        if self._snapshot.memo(Topic.CAPPED, ALL_POOLS):
            return
        cap, dry = self._settings.jobs.max_fallback_jobs, self._starved or self._refused
        room = max(cap - self._away, 0)
        waiting = [
            job
            for job in self._scheduler.jobs.values()
            if (job.restarts or dry) and job.phase is Phase.PENDING
        ]
        routes = list(self._routes([job for job in waiting if self._may_try(job)]))
        first = list(islice(chain(self._interrupted(routes), self._without_nodes(routes)), room + 1))
        if len(first) > room:
            why = f"max_fallback_jobs ({cap}) is reached; further jobs stay in their own partitions"
            yield Report("fallback-full", CLUSTER, why)
        for call in first[:room]:
            way = f"from {','.join(call.job.partitions)} to {','.join(call.partitions)}"
            ground = "for lack of capacity" if call.cause == _NO_CAPACITY else f"after {call.cause}"
            target, tried = Target.of_job(call.job.id), (self._tried(call),)
            yield Action(Actions.FALL_BACK, target, f"{ground} it moves {way}", call, tried, retry_delay=None)

    def _routes(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, tuple[str, ...]]]:
        @cache
        def destination_of(partitions: tuple[str, ...]) -> tuple[str, ...]:
            destination = tuple(dict.fromkeys(map(self._settings.jobs.fallback_of, partitions)))
            same = set(destination) == set(partitions)
            return () if same or not self._capped.isdisjoint((*partitions, *destination)) else destination

        for job in sorted(jobs, key=lambda job: -job.priority):
            if destination := destination_of(job.partitions):
                yield job, destination

    def _interruptions(self, job: Job) -> int:
        """Since its owner last moved it; 0 if they are too few to move it."""
        if not job.restarts:
            return 0
        tried = self._last_try(job)
        count = interruptions_of(self._snapshot, job).count - (tried.forgiven if tried else 0)
        return count if count >= self._settings.jobs.fallback_after_interruptions else 0

    def _interrupted(self, routes: Sequence[tuple[Job, tuple[str, ...]]]) -> Iterator[Move]:
        for job, destination in routes:
            if (count := self._interruptions(job)) and not self._starved.issuperset(destination):
                for task in self._tasks(job):
                    self._free.take(task, destination)
                    yield Move(task, destination, counted(count, "interruption"))

    def _without_nodes(self, routes: Sequence[tuple[Job, tuple[str, ...]]]) -> Iterator[Move]:
        for job, destination in routes if self._declined < _MOST_DECLINED else ():
            dry = job.id in self._refused or self._starved.issuperset(job.partitions)
            if not dry or not self._wants_nodes(job) or self._interruptions(job):
                continue
            for task in self._tasks(job):
                tried = self._last_try(task)
                # It has waited there once, so the CPUs that are left on a busy node were not enough.
                if not self._free.take(
                    task, destination, idle_only=bool(tried and (tried.returned or tried.final))
                ):
                    break
                yield Move(task, destination, _NO_CAPACITY)

    def _tasks(self, job: Job) -> Iterator[Job]:
        """A group task by task, since the cap counts tasks."""
        return filter(self._may_try, map(job.task, job.tasks)) if job.tasks else iter([job])

    def _wants_nodes(self, job: Job) -> bool:
        if job.in_requeue_delay and not job.held:
            return job.id in self._refused or not self._free.has_room(job, job.partitions)
        return job.waits_for_nodes and self._snapshot.now - (job.submitted_at or 0) >= _SCHEDULING_SECONDS

    def _may_try(self, job: Job) -> bool:
        memo, tried = self._snapshot.memo(Topic.FALLBACK, job.id), self._last_try(job)
        if job.holder is Holder.OTHER or job.moved or (tried and (tried.done or _is_away(job, tried))):
            return False
        if memo is None or tried is None or not tried.tries:
            return True
        due = self._snapshot.now - memo.at >= _FIRST_RETRY * 4.0 ** (tried.tries - 1)
        return not tried.unfit and (due or tried.restarts != job.restarts)

    def _last_try(self, job: Job) -> FallbackTry | None:
        """The job's own mark tells of a move too, should the ledger be lost or lack the cause."""
        tried, mark = Topic.FALLBACK.read_if_whole(self._snapshot.memo(Topic.FALLBACK, job.id)), job.moved
        if mark is None:
            return tried
        tried = tried or FallbackTry(
            source=mark.source, destination=mark.destination, restarts=job.restarts, sound=False, tries=1
        )
        return replace(tried, cause=tried.cause or mark.cause)

    def _tried(self, call: Move) -> Memo:
        job, earlier = call.job, self._last_try(call.job)
        tried = FallbackTry(
            source=list(job.partitions),
            destination=list(call.partitions),
            restarts=job.restarts,
            sound=job.stall is None,
            tries=earlier.tries + 1 if earlier and earlier.restarts == job.restarts else 1,
            cause=call.cause,
            final=earlier is not None and (earlier.returned or earlier.final),
            forgiven=earlier.forgiven if earlier else 0,
        )
        return Topic.FALLBACK.memo(job.id, self._snapshot.now, tried)

    # The partitions. Each of these takes a walk over all nodes, and is worked out only if it is needed.

    @cached_property
    def _free(self) -> FreeNodes:
        return FreeNodes(self._snapshot, self._scheduler, self._settings)

    @cached_property
    def _refused(self) -> frozenset[str]:
        return jobs_refused(self._snapshot)

    @cached_property
    def _capped(self) -> frozenset[str]:
        pools = (pool for name, pool in self._settings.pools.items() if is_capped(self._snapshot, name))
        nodes = (self._scheduler.nodes.get(name) for pool in pools for name in pool.nodes)
        return frozenset(partition for node in nodes if node for partition in node.partitions)

    @cached_property
    def _starved(self) -> frozenset[str]:
        """Those that grow on demand, and cannot for now."""
        blocked = {pool for pool in self._settings.pools if obstacle(self._snapshot, pool)}

        def cannot_boot(node: Node) -> bool:
            pool = self._settings.pool_of.get(node.name)
            # Other provisioners mark the nodes that they cannot launch as down.
            return pool in blocked if pool else node.down

        unbooted = defaultdict(list)
        for node in self._scheduler.nodes.values():
            if node.understood and node.power is not Power.ON:
                for partition in node.partitions:
                    unbooted[partition].append(node)
        return frozenset(name for name, nodes in unbooted.items() if all(map(cannot_boot, nodes)))


def _is_away(job: Job, tried: FallbackTry) -> bool:
    partitions = set(job.partitions)
    arrived = job.moved is not None or tried.done or not partitions <= set(tried.source)
    return arrived and partitions <= set(tried.destination)
