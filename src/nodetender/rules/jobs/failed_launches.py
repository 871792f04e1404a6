"""A job that the scheduler holds because it could not be launched gets another try, away from a bad node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nodetender import hostlists
from nodetender.model.decisions import Action, Budget, Decision, Target
from nodetender.model.job_calls import Unstall
from nodetender.model.jobs import Job, Stall
from nodetender.model.nodes import Cause, Node
from nodetender.model.records import Memo, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.jobs.restarts import hasten
from nodetender.settings.root import Settings

_FAILED_ON = "failed a launch"  # a node; the memo's time is that of the job's requeue
_RELEASED = "launch retried"  # a job

_DAY = 86400
_SAME_MOMENT = 3


def retry_failed_launches(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    held = [job for job in scheduler.jobs.values() if job.stall is Stall.LAUNCH_FAILED] if scheduler else []
    if scheduler is None or not held:
        return
    closed = defaultdict(list)
    for node in scheduler.nodes.values():
        if (
            node.closure
            and node.closure.since
            and node.closed_because(Cause.SCRIPT_FAILED, Cause.LAUNCH_FAILED)
        ):
            closed[int(node.closure.since)].append(node)
    for job in held:
        yield _release(snapshot, scheduler, settings, job, _suspects(job, closed))


def _suspects(job: Job, closed: Mapping[int, Sequence[Node]]) -> Sequence[str]:
    """The scheduler does not say where it failed, but often closes that node in the same moment."""
    requeued = int(job.submitted_at or 0)
    moments = range(requeued - _SAME_MOMENT, requeued + _SAME_MOMENT + 1)
    nodes = [node for moment in moments for node in closed.get(moment, ())]
    names = [node.name for node in nodes if not set(node.partitions).isdisjoint(job.partitions)]
    if job.past_run:
        return [name for name in names if name in job.past_run.nodes] or job.past_run.nodes[:1]
    return names


def _release(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, job: Job, suspects: Sequence[str]
) -> Action:
    now, failed_at = snapshot.now, job.submitted_at or snapshot.now
    earlier = {name: snapshot.memo(_FAILED_ON, name) for name in suspects}
    avoid = tuple(name for name, memo in earlier.items() if memo and memo.at < failed_at)
    after: list[Write] = [
        Memo(_FAILED_ON, name, failed_at, now + _DAY) for name in suspects if not earlier[name]
    ]
    # If it fails wherever it goes, the requeue delay keeps it from closing one node after another.
    if avoid or not snapshot.memo(_RELEASED, job.id):
        after += [Memo(_RELEASED, job.id, now, now + _DAY), hasten(snapshot, scheduler, job)]
    why = "the scheduler holds it because its launch failed"
    why += f" on {hostlists.fold(suspects)}" if suspects else ""
    why += (
        f"; {hostlists.fold(avoid)} has failed before, so it is kept off that if it can be" if avoid else ""
    )
    budget = Budget(
        f"releases of job {job.id}", settings.jobs.max_releases_per_day, _DAY, failures_count=False
    )
    target, call = Target.of_job(job.id), Unstall(job, avoid)
    return Action("release", target, why, "held_jobs", call, after=tuple(after), budget=budget)
