"""A job that the scheduler holds because it could not be launched gets another try, away from a bad node.

Each try waits longer than the last. When they are spent, the job waits for a sign that the nodes work again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from nodetender import hostlists
from nodetender.model.decisions import Action, Budget, Decision, LookAgain, Target, note
from nodetender.model.job_calls import Unstall
from nodetender.model.jobs import Job, Phase, Stall
from nodetender.model.nodes import Cause, Node
from nodetender.model.records import Forget, Memo, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.isolation import each
from nodetender.rules.jobs.restarts import RESTART, hasten
from nodetender.settings.root import Settings
from nodetender.text import DAY

_FAILED_ON = "failed a launch"  # a node; the memo's time is that of the job's requeue
_CLOSED_BY = "launch closed nodes"  # a job, with the nodes that its failures in a row have closed
_RELEASED = "launch retried"  # a job, with the seconds after its failure at which it may start

_SAME_MOMENT = 3
_FIRST_PAUSE = 15
_SECONDS_BETWEEN_LATE_TRIES = 600  # on a busy cluster, some other job has always just succeeded


def retry_failed_launches(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    jobs, retries = snapshot.scheduler.jobs, _Retries(snapshot, snapshot.scheduler, settings)
    held = [job for job in jobs.values() if job.stall is Stall.LAUNCH_FAILED]
    released = [jobs[id] for id in snapshot.ledger.memos.get(_RELEASED, {}) if id in jobs]
    yield from each(held, retries.release, lambda job: Target.of_job(job.id))
    yield from each(released, retries.end_pause, lambda job: Target.of_job(job.id))


class _Retries:
    """One pass. What takes a walk over all nodes or jobs is worked out once, and only if a job needs it."""

    def __init__(self, snapshot: Snapshot, scheduler: SchedulerView, settings: Settings) -> None:
        self._snapshot, self._scheduler = snapshot, scheduler
        self._most = settings.jobs.max_releases_per_day

    def release(self, job: Job) -> Iterator[Decision]:
        snapshot, now, failed_at = self._snapshot, self._snapshot.now, self._failed_at(job)
        closed = self._closed_with(job)
        yield from self._remember(job, closed)
        suspects = _suspects(job, closed)
        earlier = {name: snapshot.memo(_FAILED_ON, name) for name in suspects}
        avoid = tuple(name for name, memo in earlier.items() if memo and memo.at < failed_at)
        why = "the scheduler holds it because its launch failed"
        why += f" on {hostlists.fold(suspects)}" if suspects else ""

        budget = Budget(f"releases of job {job.id}", self._most, DAY, failures_count=False)
        late = Budget(f"late releases of job {job.id}", self._most, DAY, failures_count=False)
        tries, pause = self._uses(budget), None
        late_pause = _SECONDS_BETWEEN_LATE_TRIES if self._uses(late) else _FIRST_PAUSE
        if tries >= self._most and now - failed_at >= late_pause and (working := self._working_node(job)):
            budget, avoid, pause = late, (), 0
            why += f"; another job has since succeeded on {working}"
        elif not tries:
            pause = 0
        elif avoid or not closed:  # otherwise it may be what closes one node after another
            pause = _FIRST_PAUSE * 2 ** (tries - 1)
        if avoid:
            why += f"; {hostlists.fold(avoid)} has failed before, so it is kept off that if it can be"

        after: list[Write] = [Memo(_FAILED_ON, n, failed_at, now + DAY) for n in suspects if not earlier[n]]
        after.append(Memo(_RELEASED, job.id, now, now + DAY, data={"run": job.restarts, "pause": pause}))
        if pause == 0:
            after.append(hasten(snapshot, self._scheduler, job))
        elif restart := snapshot.ledger.repairs_of(RESTART).get(job.leader or job.id):
            after.append(Forget(restart))  # it lasts until the job is seen running, and would end every pause
        target, call = Target.of_job(job.id), Unstall(job, avoid)
        yield Action("release", target, why, "held_jobs", call, after=tuple(after), budget=budget)

    def end_pause(self, job: Job) -> Iterator[Decision]:
        """A released job pauses in the scheduler's requeue delay, so it starts even if we are stopped."""
        snapshot, memo = self._snapshot, self._snapshot.memo(_RELEASED, job.id)
        if memo is None or memo.data.get("run") != job.restarts or job.held or not job.in_requeue_delay:
            return
        if (job.leader or job.id) in snapshot.ledger.repairs_of(RESTART):
            return
        waited, pause = snapshot.now - self._failed_at(job), memo.data.get("pause")
        if (pause is not None and waited >= pause) or (waited >= _FIRST_PAUSE and self._working_node(job)):
            yield note(hasten(snapshot, self._scheduler, job))
            yield LookAgain(0)
        elif pause is not None:
            yield LookAgain(pause - waited)

    def _failed_at(self, job: Job) -> float:
        return job.submitted_at or self._snapshot.now

    def _uses(self, budget: Budget) -> int:
        return len(self._snapshot.uses_of(budget.name, budget.window))

    def _closed_with(self, job: Job) -> list[str]:
        """The scheduler does not say where a launch failed, but often closes that node in the same moment."""
        requeued = int(job.submitted_at or 0)
        moments = range(requeued - _SAME_MOMENT, requeued + _SAME_MOMENT + 1)
        nodes = [node for moment in moments for node in self._closed_at.get(moment, ())]
        return [node.name for node in nodes if not set(node.partitions).isdisjoint(job.partitions)]

    def _remember(self, job: Job, closed: Sequence[str]) -> Iterator[Decision]:
        """Once a node is open again, nothing shows what closed it."""
        now, known = self._snapshot.now, self._closed_by(job, job.restarts)
        if not known.issuperset(closed):
            nodes = sorted({*closed, *known, *self._closed_by(job, job.restarts - 1)})
            yield note(Memo(_CLOSED_BY, job.id, now, now + DAY, data={"run": job.restarts, "nodes": nodes}))

    def _closed_by(self, job: Job, run: int) -> set[str]:
        memo = self._snapshot.memo(_CLOSED_BY, job.id)
        return set(memo.data.get("nodes", ())) if memo and memo.data.get("run") == run else set()

    def _working_node(self, job: Job) -> str | None:
        """A node of its partitions where a job has started and succeeded since this one failed.

        If its failure closed nodes, only those count: each needless try would close another.
        """
        closed = self._closed_by(job, job.restarts) or set(self._closed_with(job))
        for name, started_at in self._last_success.items():
            node = self._scheduler.nodes.get(name)
            suits = node and not node.closure and not set(node.partitions).isdisjoint(job.partitions)
            if suits and started_at > self._failed_at(job) and (name in closed or not closed):
                return name
        return None

    @cached_property
    def _closed_at(self) -> Mapping[int, Sequence[Node]]:
        closed = defaultdict(list)
        for node in self._scheduler.nodes.values():
            since = node.closure and node.closure.since
            if since and node.closed_because(Cause.SCRIPT_FAILED, Cause.LAUNCH_FAILED):
                closed[int(since)].append(node)
        return closed

    @cached_property
    def _last_success(self) -> Mapping[str, float]:
        """For each node, the latest start of a job that succeeded there."""
        starts: dict[str, float] = {}
        for job in self._scheduler.jobs.values():
            if job.phase is Phase.ENDED and job.state == "COMPLETED" and job.started_at:
                starts |= {name: max(job.started_at, starts.get(name, 0)) for name in job.nodes}
        return starts


def _suspects(job: Job, closed: Sequence[str]) -> Sequence[str]:
    if job.past_run:
        return [name for name in closed if name in job.past_run.nodes] or job.past_run.nodes[:1]
    return closed
