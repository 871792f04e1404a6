"""A job that lost its node runs again without sitting out the scheduler's requeue delay."""

from collections.abc import Iterator, Sequence

from nodetender.model.decisions import Action, Budget, Decision, Kind, LookAgain, Target, note
from nodetender.model.job_calls import RequeueRest, StartNow
from nodetender.model.jobs import Job, Phase
from nodetender.model.records import Forget, InstanceRecord, Repair, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.settings.root import Settings
from nodetender.text import duration

RESTART = "restart"

# On 22.05 a relaunch on a surviving node within the requeue's second fails: "Job credential revoked".
_SETTLE_SECONDS = 2
_KEEN_SECONDS = 15
_REQUEUE_SECONDS = 600  # a job that is not requeued by then runs on without the node
_RESTARTS_AN_HOUR = 20


def interrupt_jobs(
    snapshot: Snapshot, node: str, record: InstanceRecord | None, why: str
) -> tuple[Write, ...]:
    """Begin the restart of a node's jobs, and of those that the scheduler has only just requeued from it."""
    scheduler = snapshot.scheduler
    if scheduler is None:
        return ()
    jobs = {job.id: job for job in scheduler.jobs_on(node)}
    for run in snapshot.ledger.runs.get(record.key, ()) if record else ():
        job = scheduler.jobs.get(run.job)
        if job and job.in_requeue_delay and job.restarts == run.restarts + 1:
            jobs[job.id] = job
    writes: list[Write] = []
    for job in jobs.values():
        target = Target(
            Kind.JOB, job.id, node, record.id if record else None, record.pool if record else None
        )
        facts = {
            "lost_seconds": snapshot.now - job.started_at if job.started_at else 0,
            "nodes": len(job.nodes),
        }
        writes.append(target.event(snapshot.now, "interrupted", f"it was on {node}: {why}", facts=facts))
        if job.requeueable:
            writes.append(begin_restart(snapshot, scheduler, job, node, record.ended_at if record else None))
    return tuple(writes)


def begin_restart(
    snapshot: Snapshot, scheduler: SchedulerView, job: Job, node: str, since: float | None = None
) -> Repair:
    """`since` is when the job stopped running, if that was before now."""
    subject, components = job.leader or job.id, scheduler.components_of(job)
    earlier = snapshot.ledger.repairs_of(RESTART).get(subject)
    data = {
        "node": node,
        "restarts": {part.id: part.restarts - (part.phase is Phase.PENDING) for part in components},
        "alone": len(components) == 1 and job.nodes == (node,),  # so no node survives to refuse it
    }
    return Repair(
        RESTART,
        subject,
        "requeue",
        earlier.started_at if earlier else min(since or snapshot.now, snapshot.now),
        snapshot.now,
        data,
    )


def restart_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    for row in snapshot.ledger.repairs_of(RESTART).values():
        job = snapshot.scheduler.jobs.get(row.subject)
        if job is None:
            yield note(Forget(row))
        else:
            yield from _next_step(snapshot, job, snapshot.scheduler.components_of(job), row)


def _next_step(snapshot: Snapshot, job: Job, parts: Sequence[Job], row: Repair) -> Iterator[Decision]:
    now, target = snapshot.now, Target.of_job(job.id, row.data["node"])
    requeued = [part for part in parts if part.restarts > row.data["restarts"].get(part.id, 0)]
    phases = {part.phase for part in parts}
    if phases == {Phase.ENDED} or (len(requeued) == len(parts) and Phase.RUNNING in phases):
        yield note(Forget(row), *(_recovery(now, job, target, row) if requeued and job.nodes else ()))
    elif not requeued and Phase.PENDING not in phases and now - row.stepped_at > _REQUEUE_SECONDS:
        yield note(Forget(row))
    elif requeued and any(p not in requeued and p.phase in (Phase.RUNNING, Phase.CONFIGURING) for p in parts):
        # Slurm requeues only the component that lost a node, and an early start would then fail the job.
        why = "one of its components was requeued, and the others must start afresh with it"
        yield Action("requeue", target, why, "restarts", RequeueRest(job), continues=True)
    elif phases == {Phase.PENDING}:
        yield from _start(now, parts, target, row)
    elif Phase.COMPLETING in phases or now - row.stepped_at < _KEEN_SECONDS:
        yield LookAgain(0.5 if now - row.stepped_at < _KEEN_SECONDS else 2)


def _start(now: float, parts: Sequence[Job], target: Target, row: Repair) -> Iterator[Decision]:
    if any(part.held for part in parts):
        return
    wait = 0 if row.data["alone"] else max(part.submitted_at or 0 for part in parts) + _SETTLE_SECONDS - now
    for part in (part for part in parts if part.in_requeue_delay):
        if wait > 0:
            yield LookAgain(wait)
        else:
            why = "it was requeued through no fault of its own, and need not sit out the delay"
            budget = Budget(f"restarts of job {part.id}", _RESTARTS_AN_HOUR, 3600)
            own = Target.of_job(part.id, target.node)
            yield Action("restart", own, why, "restarts", StartNow(part), continues=True, budget=budget)


def _recovery(now: float, job: Job, target: Target, row: Repair) -> Iterator[Write]:
    seconds = max(min((job.started_at or now) + 1, now) - row.started_at, 0)  # Slurm rounds its times down
    why = f"it started again on {job.nodes[0]} {duration(seconds)} after it was interrupted"
    yield target.event(now, "recovered", why, facts={"seconds": seconds})
