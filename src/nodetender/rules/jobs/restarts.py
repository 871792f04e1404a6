"""A job that lost its node runs again without sitting out the scheduler's requeue delay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.decisions import Action, Budget, Decision, Kind, LookAgain, Target, note
from nodetender.model.job_calls import RequeueRest, StartNow
from nodetender.model.jobs import Job, Phase
from nodetender.model.records import Forget, InstanceRecord, Repair, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.isolation import each
from nodetender.rules.jobs import tally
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
    """Begin the restart of a node's jobs, and of those that the scheduler has only just requeued from it.

    Only a job that loses work counts as interrupted: not one that waited for a boot, or was ending anyway.
    """
    scheduler = snapshot.scheduler
    if scheduler is None:
        return ()
    began = {job.id: job.started_at for job in scheduler.jobs_on(node)}
    for run in snapshot.ledger.runs.get(record.key, ()) if record else ():
        job = scheduler.jobs.get(run.job)
        if job and job.in_requeue_delay and job.restarts == run.restarts + 1:
            began[job.id] = run.started_at
    writes: list[Write] = []
    for job in (scheduler.jobs[id] for id in began):
        under_way = (job.leader or job.id) in snapshot.ledger.repairs_of(RESTART)
        if under_way and job.phase in (Phase.COMPLETING, Phase.PENDING):
            continue
        lost_work = _loses_work(snapshot, job, node, record)
        if lost_work and _is_first_loss(snapshot, job, node):
            place = (node, record.id, record.pool) if record else (node,)
            cause = f"node lost: {record.end_reason}" if record and record.end_reason else "node lost"
            writes += tally.count(snapshot, job, Target(Kind.JOB, job.id, *place), began[job.id], why, cause)
        if job.requeueable and lost_work:
            writes.append(begin_restart(snapshot, scheduler, job, node, record.ended_at if record else None))
        elif job.requeueable:
            writes.append(hasten(snapshot, scheduler, job, node))
    return tuple(writes)


def _loses_work(snapshot: Snapshot, job: Job, name: str, record: InstanceRecord | None) -> bool:
    if job.phase is not Phase.PENDING:
        return job.phase is Phase.RUNNING
    node = snapshot.node(name)
    return bool(record and record.up_at is not None and node and tally.was_lost_with(job, node))


def _is_first_loss(snapshot: Snapshot, job: Job, node: str) -> bool:
    """A job that loses several nodes in one pass is interrupted once."""
    records = (snapshot.ledger.backing.get(name) for name in job.nodes)
    return next((record.node for record in records if record and not record.alive), node) == node


def begin_restart(
    snapshot: Snapshot, scheduler: SchedulerView, job: Job, node: str | None, since: float | None = None
) -> Repair:
    """For an interrupted job. `since` is when it stopped running, if that was before now."""
    subject, components = job.leader or job.id, scheduler.components_of(job)
    earlier = snapshot.ledger.repairs_of(RESTART).get(subject)
    data = {
        "node": node,
        "restarts": {part.id: tally.last_run(part) for part in components},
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


def hasten(snapshot: Snapshot, scheduler: SchedulerView, job: Job, node: str | None = None) -> Repair:
    """The same for a job that was not interrupted, so that its start is no recovery."""
    row = begin_restart(snapshot, scheduler, job, node)
    earlier = snapshot.ledger.repairs_of(RESTART).get(row.subject)
    if earlier is None:
        return replace(row, data={**row.data, "unharmed": True})
    return replace(row, data={**earlier.data, **row.data, "node": node or earlier.data.get("node")})


def restart_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return

    def follow(row: Repair) -> Iterator[Decision]:
        if job := scheduler.jobs.get(row.subject):
            yield from _next_step(snapshot, job, scheduler.components_of(job), row)
        else:
            yield note(Forget(row))

    yield from each(
        snapshot.ledger.repairs_of(RESTART).values(), follow, lambda row: Target.of_job(row.subject)
    )


def _next_step(snapshot: Snapshot, job: Job, parts: Sequence[Job], row: Repair) -> Iterator[Decision]:
    now, target = snapshot.now, Target.of_job(job.id, row.data["node"])
    requeued = [part for part in parts if part.restarts > row.data["restarts"].get(part.id, 0)]
    phases = {part.phase for part in parts}
    if any(part.cancelled_by_us for part in parts):
        return  # it is about to be requeued
    if phases == {Phase.ENDED} or (len(requeued) == len(parts) and Phase.RUNNING in phases):
        recovered = requeued and job.nodes and not row.data.get("unharmed")
        yield note(Forget(row), *(_recovery(now, job, target, row) if recovered else ()))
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
