"""Jobs that lost their node: counting that, and restarting them without the scheduler's requeue delay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.actions import Actions
from nodetender.model.calls import NoteInterruption, RequeueRest, StartNow
from nodetender.model.decisions import Action, Budget, Decision, LookAgain, Target, note
from nodetender.model.evacuations import Eviction
from nodetender.model.jobs import Interruptions, Job, PastRun, Phase
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, InstanceRecord, Memo, Repair, Write
from nodetender.model.reports import Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import RESTART, Restart, Topic
from nodetender.rules.isolation import each
from nodetender.rules.lost_runs import unseen_run
from nodetender.settings.tables import Settings

_REQUEUE_SLACK = 3  # between the scheduler's giving up on a node and its requeueing the jobs
_SURVIVED_SECONDS = 600


# On 22.05 a relaunch on a surviving node within the requeue's second fails: "Job credential revoked".
_SETTLE_SECONDS = 2
_KEEN_SECONDS = 15
_REQUEUE_SECONDS = 600  # a job that is not requeued by then runs on without the node
_RESTARTS_AN_HOUR = 20


# How often each job was interrupted. The ledger counts, and so does the note that the job's owner sees.
#
# An agent has no ledger, and a site's tools may overwrite the note, so the higher count holds.


def interruptions_of(snapshot: Snapshot, job: Job) -> Interruptions:
    recorded = _recorded(snapshot, job)
    return max(recorded, job.interruptions, key=lambda tally: (tally.count, tally.last_run))


def last_run(job: Job) -> int:
    """The job's `restarts` during its latest run. A requeue raises the count while that is still ending."""
    requeued = job.past_run is not None or job.interruptions.last_run == job.restarts - 1 >= 0
    return job.restarts - (job.phase is Phase.PENDING or (job.phase is Phase.COMPLETING and requeued))


def was_lost_with(job: Job, node: Node) -> bool:
    """True if the job was requeued because the node was given up, and not for a reason of its own."""
    drain = node.drain or node.erased_drain
    if drain is None or drain.since is None or job.submitted_at is None:
        return False
    later = job.submitted_at - drain.since
    return later >= -_REQUEUE_SLACK if node.down else not node.powered and abs(later) <= _REQUEUE_SLACK


def count_interruption(snapshot: Snapshot, job: Job, cause: str) -> Iterator[Memo]:
    """Once for a run, however many nodes it loses. `cause` is a few words for the job's owner."""
    if _recorded(snapshot, job).last_run < last_run(job):
        count = interruptions_of(snapshot, job)
        if count.last_run < last_run(job):
            count = Interruptions(count.count + 1, last_run(job), cause)
        yield Topic.INTERRUPTIONS.memo(job.id, snapshot.now, count)


def keep_interruption_counts(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    jobs = snapshot.scheduler.jobs
    for job in jobs.values():
        noted = job.interruptions
        if noted.count and noted.last_run < job.restarts and noted.count > _recorded(snapshot, job).count:
            yield note(Topic.INTERRUPTIONS.memo(job.id, snapshot.now, noted))
    for memo in snapshot.ledger.memos.get(Topic.INTERRUPTIONS, {}).values():
        if memo.subject in jobs:
            yield from _tell_owner(snapshot, jobs[memo.subject], memo)
        else:
            yield note(Forget(memo))


def _tell_owner(snapshot: Snapshot, job: Job, memo: Memo) -> Iterator[Decision]:
    recorded = _recorded(snapshot, job)
    if job.phase is Phase.ENDED or recorded.last_run <= job.interruptions.last_run:
        return
    if job.restarts > recorded.last_run and job.takes_notes:
        call = NoteInterruption(job, recorded.last_run, recorded.cause)
        why = "its owner should see that it was interrupted"
        yield Action(Actions.NOTE_INTERRUPTED, Target.of_job(job.id), why, call, continues=True)
    elif job.restarts == recorded.last_run and snapshot.now - memo.at > _SURVIVED_SECONDS:
        # It ran on without the node, as --no-kill allows.
        yield note(Topic.INTERRUPTIONS.memo(job.id, memo.at, Interruptions(recorded.count - 1)))


def _recorded(snapshot: Snapshot, job: Job) -> Interruptions:
    return snapshot.recall(Topic.INTERRUPTIONS, job.id) or Interruptions()


# A job whose node was given up by the scheduler or by another provisioner is interrupted all the same.


def notice_other_losses(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    under_way = snapshot.ledger.repairs_of(RESTART)
    for job in snapshot.scheduler.jobs.values():
        run = job.past_run
        if run is None or run.started_at is None or job.phase is not Phase.PENDING:
            continue
        counted = interruptions_of(snapshot, job).last_run >= job.restarts - 1
        if counted or (job.leader or job.id) in under_way:
            continue
        if (eviction := snapshot.scheduler.evictions.get(job.id)) and eviction.run == job.restarts - 1:
            continue  # `evacuations` records those
        if node := _lost_node(snapshot, job, run):
            row = restart_row(snapshot, job, node.name, job.submitted_at)
            yield note(*count_interruption(snapshot, job, "node lost"), row)
            yield LookAgain(0)


def _lost_node(snapshot: Snapshot, job: Job, run: PastRun) -> Node | None:
    records = (snapshot.ledger.backing.get(name) for name in run.nodes)
    if any(record and not record.alive for record in records):
        return None  # the pool's own rules tell that story, with the provider's reason
    nodes = (snapshot.node(name) for name in run.nodes)
    return next((node for node in nodes if node and was_lost_with(job, node)), None)


# A job that lost its node runs again without sitting out the scheduler's requeue delay.


def interrupt_jobs(
    snapshot: Snapshot, node: str, record: InstanceRecord | None, *, only: str | None = None
) -> tuple[Write, ...]:
    """Begin the restart of a node's jobs, and of those that the scheduler has only just requeued from it.

    Only a job that loses work counts as interrupted: not one that waited for a boot, or was ending anyway.
    """
    scheduler = snapshot.scheduler
    if scheduler is None:
        return ()
    jobs = {job.id: job for job in scheduler.jobs_on(node)}
    for run in snapshot.ledger.runs.get(record.key, ()) if record else ():
        job = scheduler.jobs.get(run.job)
        if job and job.in_requeue_delay and job.restarts == run.restarts + 1:
            jobs[job.id] = job
    writes: list[Write] = []
    for job in (job for id, job in jobs.items() if only in (None, id)):
        under_way = (job.leader or job.id) in snapshot.ledger.repairs_of(RESTART)
        if under_way and job.phase in (Phase.COMPLETING, Phase.PENDING):
            continue
        if _loses_work(snapshot, job, node, record):
            cause = f"node lost: {record.end_reason}" if record and record.end_reason else "node lost"
            writes += (*count_interruption(snapshot, job, cause), *unseen_run(snapshot, job))
            if job.requeueable:
                writes.append(restart_row(snapshot, job, node, _failed_at(snapshot, node, record)))
        elif job.requeueable:
            writes.append(hasten(snapshot, job, node))
    return tuple(writes)


def _failed_at(snapshot: Snapshot, node: str, record: InstanceRecord | None) -> float | None:
    silent = snapshot.memo(Topic.SILENT, node)
    ended_at = record.ended_at if record else None
    return min(silent.at, ended_at or silent.at) if silent else ended_at


def _loses_work(snapshot: Snapshot, job: Job, name: str, record: InstanceRecord | None) -> bool:
    if job.phase is not Phase.PENDING:
        return job.phase is Phase.RUNNING
    node = snapshot.node(name)
    return bool(record and record.up_at is not None and node and was_lost_with(job, node))


def hasten(snapshot: Snapshot, job: Job, node: str | None = None) -> Repair:
    """The row that restarts a job which lost no work now. If it lost a node before, that still counts."""
    earlier = RESTART.read_if_whole(snapshot.ledger.repairs_of(RESTART).get(job.leader or job.id))
    restart = _restart_of(snapshot, job, node, None)
    return _row(snapshot, job, replace(restart, node=node or (earlier.node if earlier else None)), None)


def restart_row(
    snapshot: Snapshot, job: Job, node: str, ended: float | None = None, eviction: Eviction | None = None
) -> Repair:
    """The row that restarts a job which lost that node. An evicted job no longer shows that run."""
    return _row(snapshot, job, _restart_of(snapshot, job, node, eviction), ended)


def _restart_of(snapshot: Snapshot, job: Job, node: str | None, eviction: Eviction | None) -> Restart:
    assert snapshot.scheduler
    parts = snapshot.scheduler.components_of(job)
    runs = {part.id: eviction.run if eviction else last_run(part) for part in parts}
    return Restart(
        node, runs, len(parts) == 1 and (eviction.width == 1 if eviction else job.nodes == (node,))
    )


def _row(snapshot: Snapshot, job: Job, restart: Restart, ended: float | None) -> Repair:
    subject, now = job.leader or job.id, snapshot.now
    earlier = snapshot.ledger.repairs_of(RESTART).get(subject)
    return RESTART.row(
        subject, "requeue", earlier.started_at if earlier else min(ended or now, now), now, restart
    )


def restart_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return

    def follow(row: Repair) -> Iterator[Decision]:
        if job := scheduler.jobs.get(row.subject):
            yield from _next_restart_step(snapshot, job, scheduler.components_of(job), row)
        else:
            yield note(Forget(row))

    yield from each(
        snapshot.ledger.repairs_of(RESTART).values(), follow, lambda row: Target.of_job(row.subject)
    )


def _next_restart_step(snapshot: Snapshot, job: Job, parts: Sequence[Job], row: Repair) -> Iterator[Decision]:
    restart = RESTART.read(row)
    now, target = snapshot.now, Target.of_job(job.id, restart.node)
    requeued = [part for part in parts if part.restarts > restart.restarts.get(part.id, 0)]
    phases = {part.phase for part in parts}
    if any(part.cancelled_by_us for part in parts):
        return  # it is about to be requeued
    if (
        phases == {Phase.ENDED}
        or (len(requeued) == len(parts) and Phase.RUNNING in phases)
        or (not requeued and Phase.PENDING not in phases and now - row.stepped_at > _REQUEUE_SECONDS)
    ):
        yield note(Forget(row))
    elif requeued and any(p not in requeued and p.phase in (Phase.RUNNING, Phase.CONFIGURING) for p in parts):
        # Slurm requeues only the component that lost a node, and an early start would then fail the job.
        why = "one of its components was requeued, and the others must start afresh with it"
        yield Action(Actions.REQUEUE_REST, target, why, RequeueRest(job), continues=True)
    elif phases == {Phase.PENDING}:
        names = {restart.node, *(name for part in parts for name in _last_nodes(snapshot, part))}
        if not any(_may_run_on(snapshot, node, row) for node in map(snapshot.node, names) if node):
            yield from _start(now, parts, target, restart)
    elif Phase.COMPLETING in phases or now - row.stepped_at < _KEEN_SECONDS:
        yield LookAgain(0.5 if now - row.stepped_at < _KEEN_SECONDS else 2)


def _last_nodes(snapshot: Snapshot, job: Job) -> tuple[str, ...]:
    """Where a pending job last ran. Only the ledger knows that after a second requeue, or our own restart."""
    run = job.past_run or snapshot.ledger.last_ended_runs.get(job.id)
    return run.nodes if run else ()


def _may_run_on(snapshot: Snapshot, node: Node, row: Repair) -> bool:
    """True if the scheduler's time-out gave the node up, and it is not known to be off or empty.

    The old run may then be at work, and the requeue delay is all that keeps the new one from joining it.
    """
    record, since = snapshot.ledger.backing.get(node.name), node.drain.since if node.drain else None
    if not node.down or since is None or (record and not record.alive) or node.drained_for(Purpose.FENCED):
        return False
    # 22.05 keeps an earlier reason, and its time, with no word of the time-out.
    if not node.timed_out and (node.reachable or since >= row.started_at - _REQUEUE_SLACK):
        return False
    if node.power is not Power.ON:
        return record is not None
    report = node.current_report
    if report is None or report.health is None or report.written_at < since:
        return True
    return report.health.verdict not in (Verdict.CLEAN, Verdict.UNFIT)


def _start(now: float, parts: Sequence[Job], target: Target, restart: Restart) -> Iterator[Decision]:
    if any(part.held for part in parts):
        return
    wait = 0 if restart.alone else max(part.submitted_at or 0 for part in parts) + _SETTLE_SECONDS - now
    for part in (part for part in parts if part.in_requeue_delay):
        if wait > 0:
            yield LookAgain(wait)
        else:
            why = "it was requeued through no fault of its own, and need not sit out the delay"
            budget = Budget(f"restarts of job {part.id}", _RESTARTS_AN_HOUR, 3600)
            own = Target.of_job(part.id, target.node)
            yield Action(Actions.RESTART, own, why, StartNow(part), continues=True, budget=budget)
