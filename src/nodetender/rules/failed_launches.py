"""A job that the scheduler holds because it could not be launched gets another try, away from a bad node.

Each try waits longer than the last. When they are spent, the job waits for a sign that the nodes work again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from nodetender import hostlists
from nodetender.model.actions import Actions
from nodetender.model.calls import Unstall
from nodetender.model.decisions import Action, Budget, Decision, LookAgain, Target, note
from nodetender.model.jobs import Job, Phase, Stall
from nodetender.model.nodes import Cause, Node, Power
from nodetender.model.records import Forget, Memo, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import RESTART, DrainedByLaunch, LaunchFailures, LaunchRetry, Topic
from nodetender.rules.black_holes import RECENT_SECONDS
from nodetender.rules.interruptions import hasten
from nodetender.rules.isolation import each
from nodetender.settings.tables import Settings
from nodetender.text import DAY

_SAME_MOMENT = 3
_FIRST_PAUSE = 15
_SECONDS_TO_NOTICE = 10  # in which later launches may have failed on the same node
_MOST_REMEMBERED = 100  # failures of one node; more than that are news no longer
_SECONDS_BETWEEN_LATE_TRIES = 600  # on a busy cluster, some other job has always just succeeded


def retry_failed_launches(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    jobs, retries = snapshot.scheduler.jobs, _Retries(snapshot, snapshot.scheduler, settings)
    held = [job for job in jobs.values() if job.stall is Stall.LAUNCH_FAILED]
    released = [jobs[id] for id in snapshot.ledger.memos.get(Topic.LAUNCH_RETRIED, {}) if id in jobs]
    yield from each(held, retries.release, lambda job: Target.of_job(job.id))
    yield from retries.record_failures()
    yield from each(released, retries.end_pause, lambda job: Target.of_job(job.id))


class _Retries:
    """One pass. What takes a walk over all nodes or jobs is worked out once, and only if a job needs it."""

    def __init__(self, snapshot: Snapshot, scheduler: SchedulerView, settings: Settings) -> None:
        self._snapshot, self._scheduler = snapshot, scheduler
        self._most = settings.jobs.max_releases_per_day
        self._failures: dict[str, list[tuple[str, int, float]]] = defaultdict(list)  # by node

    def release(self, job: Job) -> Iterator[Decision]:
        snapshot, now, failed_at = self._snapshot, self._snapshot.now, self._failed_at(job)
        drained = self._drained_with(job)
        yield from self._remember(job, drained)
        suspects = _suspects(job, drained) or self._left_idle_by(job)
        if not suspects and 0 <= now - failed_at < _SAME_MOMENT:
            # Nodes are read before jobs, so this reading may lack the drain that it caused.
            yield LookAgain(1)
            return
        if len(suspects) == 1:
            self._failures[suspects[0]].append((job.id, job.restarts - 1, failed_at))
        earlier = {name: snapshot.memo(Topic.LAUNCH_FAILED, name) for name in suspects}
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
        elif avoid or not drained:  # otherwise it may be what drains one node after another
            pause = _FIRST_PAUSE * 2 ** (tries - 1)
        if avoid:
            why += f"; {hostlists.fold(avoid)} has failed before, so it is kept off that if it can be"

        after: list[Write] = [
            Memo(Topic.LAUNCH_FAILED, n, failed_at, now + DAY) for n in suspects if not earlier[n]
        ]
        after.append(
            Topic.LAUNCH_RETRIED.memo(job.id, now, LaunchRetry(job.restarts, pause), until=now + DAY)
        )
        if pause == 0:
            after.append(hasten(snapshot, job))
        elif restart := snapshot.ledger.repairs_of(RESTART).get(job.leader or job.id):
            after.append(Forget(restart))  # it lasts until the job is seen running, and would end every pause
        target, call = Target.of_job(job.id), Unstall(job, avoid)
        yield Action(Actions.RELEASE, target, why, call, after=tuple(after), budget=budget)

    def record_failures(self) -> Iterator[Decision]:
        """For the search for black holes."""
        now = self._snapshot.now
        for name, seen in self._failures.items():
            known = Topic.LAUNCH_FAILURES.read_if_whole(self._snapshot.memo(Topic.LAUNCH_FAILURES, name))
            earlier = list(known.failures) if known else []
            runs = {(id, run) for id, run, _ in earlier}
            if fresh := [each for each in seen if each[:2] not in runs and each[2] > now - RECENT_SECONDS]:
                failures = LaunchFailures([*earlier, *fresh][-_MOST_REMEMBERED:])
                yield note(Topic.LAUNCH_FAILURES.memo(name, now, failures, until=now + RECENT_SECONDS))

    def end_pause(self, job: Job) -> Iterator[Decision]:
        """A released job pauses in the scheduler's requeue delay, so it starts even if we are stopped."""
        snapshot, retry = self._snapshot, self._snapshot.recall(Topic.LAUNCH_RETRIED, job.id)
        if retry is None or retry.run != job.restarts or job.held or not job.in_requeue_delay:
            return
        if (job.leader or job.id) in snapshot.ledger.repairs_of(RESTART):
            return
        waited, pause = snapshot.now - self._failed_at(job), retry.pause
        if (pause is not None and waited >= pause) or (waited >= _FIRST_PAUSE and self._working_node(job)):
            yield note(hasten(snapshot, job))
            yield LookAgain(0)
        elif pause is not None:
            yield LookAgain(pause - waited)

    def _failed_at(self, job: Job) -> float:
        return job.submitted_at or self._snapshot.now

    def _uses(self, budget: Budget) -> int:
        return len(self._snapshot.uses_of(budget.name, budget.window))

    def _drained_with(self, job: Job) -> list[str]:
        """The nodes that Slurm drained just as it requeued the job. It does not say where a launch failed."""
        requeued = int(job.submitted_at or 0)
        moments = range(requeued - _SAME_MOMENT, requeued + _SAME_MOMENT + 1)
        nodes = [node for moment in moments for node in self._drained_at.get(moment, ())]
        return [node.name for node in nodes if not set(node.partitions).isdisjoint(job.partitions)]

    def _left_idle_by(self, job: Job) -> list[str]:
        """The one node that a job has left since this one failed, where no job is listed that could have."""
        failed_at = self._failed_at(job)
        nodes = [
            node.name
            for node in self._left_idle
            if 0 <= (node.last_busy_at or 0) + 1 - failed_at <= _SECONDS_TO_NOTICE
            and not set(node.partitions).isdisjoint(job.partitions)
        ]
        return nodes if len(nodes) == 1 else []

    @cached_property
    def _left_idle(self) -> Sequence[Node]:
        """A resume or a boot dates a node so too, which is why it takes many failures to blame one."""
        recent = self._snapshot.now - RECENT_SECONDS
        return [
            node
            for node in self._scheduler.nodes.values()
            if (left_at := node.last_busy_at or 0) > max(recent, (node.booted_at or 0) + _SAME_MOMENT)
            and node.power is Power.ON
            and not (node.drain or node.allocated_cpus != 0)
            and all(
                (job.ended_at or left_at) < left_at - _SAME_MOMENT
                for job in self._scheduler.jobs_seen_on(node.name)
            )
        ]

    def _remember(self, job: Job, drained: Sequence[str]) -> Iterator[Decision]:
        """Note the nodes that the job's failure drained. Once they are resumed, nothing else shows that."""
        now, known = self._snapshot.now, self._drained_by(job, job.restarts)
        if not known.issuperset(drained):
            nodes = sorted({*drained, *known, *self._drained_by(job, job.restarts - 1)})
            yield note(
                Topic.DRAINED_BY_LAUNCH.memo(
                    job.id, now, DrainedByLaunch(job.restarts, nodes), until=now + DAY
                )
            )

    def _drained_by(self, job: Job, run: int) -> set[str]:
        drained = self._snapshot.recall(Topic.DRAINED_BY_LAUNCH, job.id)
        return set(drained.nodes) if drained and drained.run == run else set()

    def _working_node(self, job: Job) -> str | None:
        """A node of its partitions where a job has started and succeeded since this one failed.

        If its failure drained nodes, only those count: each needless try would drain another.
        """
        drained = self._drained_by(job, job.restarts) or set(self._drained_with(job))
        for name, started_at in self._last_success.items():
            node = self._scheduler.nodes.get(name)
            suits = node and not node.drain and not set(node.partitions).isdisjoint(job.partitions)
            if suits and started_at > self._failed_at(job) and (name in drained or not drained):
                return name
        return None

    @cached_property
    def _drained_at(self) -> Mapping[int, Sequence[Node]]:
        drained = defaultdict(list)
        for node in self._scheduler.nodes.values():
            since = node.drain and node.drain.since
            if since and node.drained_because(Cause.SCRIPT_FAILED, Cause.LAUNCH_FAILED):
                drained[int(since)].append(node)
        return drained

    @cached_property
    def _last_success(self) -> Mapping[str, float]:
        """For each node, the latest start of a job that succeeded there."""
        starts: dict[str, float] = {}
        for job in self._scheduler.jobs.values():
            if job.phase is Phase.ENDED and job.state == "COMPLETED" and job.started_at:
                starts |= {name: max(job.started_at, starts.get(name, 0)) for name in job.nodes}
        return starts


def _suspects(job: Job, drained: Sequence[str]) -> Sequence[str]:
    if job.past_run:
        return [name for name in drained if name in job.past_run.nodes] or job.past_run.nodes[:1]
    return drained
