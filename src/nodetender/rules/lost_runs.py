"""Which runs each incident cut short, when their work really stopped, and what became of their jobs.

The scheduler forgets a run at its requeue, so every run under way has a row. A run that ends badly keeps it
for a few minutes, since its node's failure may come to light only later. One that was requeued keeps it until
its job runs again, since it may still be at work on a node that was cut off.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nodetender.model.actions import Actions
from nodetender.model.calls import TellJob
from nodetender.model.decisions import Action, Decision, LookAgain, Note, Target, TargetKind, note
from nodetender.model.evacuations import Eviction, Progress
from nodetender.model.incidents import ANNOUNCED, Ending, Fate, IncidentCause, what_happened
from nodetender.model.jobs import Job, Phase
from nodetender.model.records import Event, Forget, Incident, LostRun, SeenRun, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import Topic
from nodetender.settings.tables import Settings
from nodetender.text import duration, zoned_time

REQUEUED = "REQUEUED"
FORGOTTEN = "UNKNOWN"  # the scheduler dropped the job before we saw how it ended

_NODE_FAIL = "NODE_FAIL"
_FATES = {REQUEUED: Fate.WAITING, FORGOTTEN: Fate.UNKNOWN}
_KILLED = 128  # exit codes from here on stand for signals
_LINGER_SECONDS = 300
_SLACK = 2  # the scheduler rounds its times down, and has a clock of its own
_RETURN_SLACK = 10  # a node that has rebooted loses its jobs as it returns
_STARTING_SECONDS = 3  # before that, a job may have no step daemon to take a line


def follow_runs(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    scheduler, seen = snapshot.scheduler, snapshot.ledger.seen_runs
    if scheduler is None:
        return
    running = Phase.RUNNING
    under_way = {
        (job.id, job.restarts, job.started_at): job
        for job in scheduler.jobs.values()
        if job.phase is running and job.started_at and job.nodes
    }
    writes: list[Write] = [
        _seen(job, key[1], key[2], job.nodes) for key, job in under_way.items() if key not in seen
    ]
    for key, run in seen.items():
        if run.noticed_at is None and key not in under_way:
            writes += _end_of(snapshot, run, scheduler.jobs.get(run.job))
        elif _is_long_over(run, snapshot.now) and not _is_still_queued(run, scheduler.jobs.get(run.job)):
            writes.append(Forget(run))
    yield note(*writes, *_never_seen_running(snapshot, scheduler))


def had_work_lately(snapshot: Snapshot, node: str) -> bool:
    runs = snapshot.ledger.seen_runs.values()
    return any(node in run.nodes and not _is_long_over(run, snapshot.now) for run in runs)


def _is_long_over(run: SeenRun, now: float) -> bool:
    return run.noticed_at is not None and abs(now - run.noticed_at) > _LINGER_SECONDS


def _is_still_queued(run: SeenRun, job: Job | None) -> bool:
    if job is None or run.state != REQUEUED:
        return False
    return job.phase not in (Phase.RUNNING, Phase.ENDED) or job.cancelled_by_us


def unseen_run(snapshot: Snapshot, job: Job) -> Iterator[SeenRun]:
    """The row of a run that a command is about to end, and that no controller has read yet."""
    if (
        job.phase is Phase.RUNNING
        and job.started_at
        and (job.id, job.restarts, job.started_at) not in snapshot.ledger.seen_runs
    ):
        yield _seen(job, job.restarts, job.started_at, job.nodes)


def _seen(job: Job, run: int, started_at: float, nodes: tuple[str, ...]) -> SeenRun:
    return SeenRun(job.id, run, started_at, job.raw_id, job.user, job.account, nodes)


def _end_of(snapshot: Snapshot, run: SeenRun, job: Job | None) -> Iterator[Write]:
    now = snapshot.now
    if job is None or (job.phase is not Phase.UNKNOWN and (job.user != run.user or job.restarts < run.run)):
        ended_at = max(snapshot.read_before_at or now, run.started_at)
        yield replace(run, ended_at=ended_at, noticed_at=now, state=FORGOTTEN)
    elif job.phase is Phase.RUNNING and (job.restarts, job.nodes) == (run.run, run.nodes):
        yield Forget(run)  # only its start has been corrected
    elif _has_moved_on(job, run.run, run.started_at):
        yield replace(run, ended_at=requeued_at(job, run.started_at, now), noticed_at=now, state=REQUEUED)
    elif job.phase is Phase.ENDED and _has_succeeded(job):
        yield Forget(run)
    elif job.phase is Phase.ENDED:
        # Grid Engine shows a job that ended with our mark-down of its node as one that failed by itself.
        counted = Topic.INTERRUPTIONS.read_if_whole(snapshot.memo(Topic.INTERRUPTIONS, run.job))
        ours = job.state == "FAILED" and counted is not None and counted.last_run == run.run
        state = _NODE_FAIL if ours else job.state
        yield replace(run, ended_at=min(job.ended_at or now, now), noticed_at=now, state=state)


def _has_moved_on(job: Job, run: int, started_at: float) -> bool:
    """Grid Engine does not count every rerun."""
    again = job.phase is Phase.RUNNING and (job.started_at or 0) > started_at
    return job.phase is not Phase.UNKNOWN and (job.restarts > run or job.phase is Phase.PENDING or again)


def _has_succeeded(job: Job) -> bool:
    return job.state == "COMPLETED" and not (job.eviction and job.eviction.run == job.restarts)


def requeued_at(job: Job, started_at: float, now: float) -> float:
    """A requeue resets the time of submission once the old run is over, unless it wedges the job."""
    known = job.phase is not Phase.COMPLETING and job.submitted_at and job.submitted_at > started_at
    return min(job.submitted_at or now, now) if known else now


def _never_seen_running(snapshot: Snapshot, scheduler: SchedulerView) -> Iterator[SeenRun]:
    """Runs on a node with an incident that began and ended between two readings."""
    ledger, now = snapshot.ledger, snapshot.now
    found: dict[tuple[str, int], SeenRun] = {}
    for name, incidents in ledger.incidents_on.items():
        since = incidents[0].failed_at - _LINGER_SECONDS
        for job in scheduler.jobs_seen_on(name):
            failed = job.phase is Phase.ENDED and not _has_succeeded(job) and not job.cancelled
            if failed and job.started_at and since <= (job.ended_at or 0):
                run = _seen(job, job.restarts, job.started_at, job.nodes)
                found[job.id, run.run] = replace(run, ended_at=job.ended_at, state=job.state)
        for job in (scheduler.jobs[id] for id in scheduler.evicted_by(name)):
            mark = scheduler.evictions[job.id]
            if mark.since >= since and (job.restarts > mark.run or job.phase is Phase.ENDED):
                run = _seen(job, mark.run, mark.started_at, (name,))
                requeued = job.restarts > mark.run
                ended_at = requeued_at(job, mark.started_at, now) if requeued else job.ended_at
                state = REQUEUED if requeued else job.state
                found[job.id, run.run] = replace(run, ended_at=ended_at, state=state)
    if found:
        known = {key[:2] for key in ledger.seen_runs} | {key[1:] for key in ledger.lost_runs}
        # Those that ended long ago have been judged, unless this is the first look since.
        fresh = (run for key, run in found.items() if key not in known)
        for run in fresh:
            noticed_at = max(
                each.noticed_at for name in run.nodes for each in ledger.incidents_on.get(name, ())
            )
            if now - max(run.ended_at or 0, noticed_at) < _LINGER_SECONDS or not snapshot.read_before_at:
                yield replace(run, ended_at=min(run.ended_at or now, now), noticed_at=now)


def was_taken_off(snapshot: Snapshot, run: SeenRun) -> bool:
    """True if the run was ended for it, as happens to one that loses a node."""
    assert snapshot.scheduler
    return (
        run.state in (REQUEUED, _NODE_FAIL)
        or _eviction_of(snapshot.scheduler.jobs.get(run.job), run) is not None
    )


def _eviction_of(job: Job | None, run: SeenRun) -> Eviction | None:
    """If one ended this run. A warned job that turns its requeue off and exits 0 has finished."""
    eviction = job.eviction if job else None
    if job is None or eviction is None or eviction.run != run.run:
        return None
    cut_short = eviction.progress is Progress.DISMISSED or job.cancelled or bool(job.exit_code)
    ended_by_us = not job.requeueable and eviction.progress is not Progress.CLAIMED and cut_short
    return eviction if job.restarts > run.run or ended_by_us else None


# Which of the runs that have ended were hit.


def record_lost_runs(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    scheduler, ledger = snapshot.scheduler, snapshot.ledger
    if scheduler is None or not ledger.incidents:
        return
    rows = dict(ledger.lost_runs)
    counted = {(row.job, row.run) for row in rows.values() if row.counted}
    for run in ledger.seen_runs.values():
        if run.ended_at is None:
            continue
        incidents = [each for name in run.nodes for each in ledger.incidents_on.get(name, ())]
        hitting = [each for each in incidents if _has_hit(snapshot, each, run)]
        stopped_at = min((each.lost_at or run.ended_at for each in hitting), default=run.ended_at)
        for incident in sorted(hitting, key=lambda each: each.lost_at or each.failed_at):
            if (incident.id, run.job, run.run) not in rows:
                row = _lost_run(snapshot, incident, run, stopped_at, first=(run.job, run.run) not in counted)
                rows[incident.id, run.job, run.run] = row
                counted |= {(run.job, run.run)} if row.counted else set()
                yield note(row, *_interruption(snapshot, incident, row))
    for row in list(rows.values()):
        followed = _followed(row, scheduler.jobs.get(row.job))
        if followed != row:
            rows[row.incident, row.job, row.run] = followed
            yield note(followed, *_recovery(snapshot, row, followed))
    yield from _close(snapshot, rows)


def _has_hit(snapshot: Snapshot, incident: Incident, run: SeenRun) -> bool:
    assert snapshot.scheduler
    assert run.ended_at is not None
    if incident.returned_at is not None and (
        run.started_at >= incident.returned_at or run.ended_at > incident.returned_at + _RETURN_SLACK
    ):
        return False
    if incident.ending is None and _is_victim(snapshot, incident.node, run.job, run.run):
        return True
    if run.ended_at < incident.failed_at - _SLACK:
        return False
    eviction, node = _eviction_of(snapshot.scheduler.jobs.get(run.job), run), snapshot.node(incident.node)
    if incident.ending == Ending.OVERTAKEN and run.ended_at >= (incident.returned_at or 0) - _SLACK:
        return False
    if (eviction and eviction.node == incident.node) or run.state == _NODE_FAIL:
        return True
    if incident.lost_at is not None and run.ended_at >= incident.lost_at - _SLACK:
        return not _ended_by_itself(snapshot.scheduler.jobs.get(run.job), run, incident.lost_at)
    if run.state != REQUEUED:
        return False
    # Nodes are read before jobs, so a node may show as down one reading after its job's requeue.
    just_now = (run.noticed_at or 0) >= snapshot.read_before_at
    evacuated = incident.cause in ANNOUNCED or (
        incident.cause == IncidentCause.BY_HAND and not snapshot.scheduler.keeps_evictions
    )
    return evacuated or (just_now and node is not None and node.down)


def _ended_by_itself(job: Job | None, run: SeenRun, lost_at: float) -> bool:
    """An exit code of its own shows that its one node was still there to report it."""
    if run.state in (REQUEUED, FORGOTTEN):
        return False
    exited = job is not None and len(run.nodes) == 1 and 0 < (job.exit_code or 0) < _KILLED
    return run.state == "COMPLETED" or exited or (run.ended_at or 0) < int(lost_at)


def _is_victim(snapshot: Snapshot, node: str, job: str, run: int) -> bool:
    fault = Topic.CONFIRMED_FAULT.read_if_whole(snapshot.memo(Topic.CONFIRMED_FAULT, node))
    return fault is not None and f"{job}/{run}" in fault.victims


def _lost_run(
    snapshot: Snapshot, incident: Incident, run: SeenRun, stopped_at: float, *, first: bool
) -> LostRun:
    assert snapshot.scheduler
    assert run.ended_at is not None
    eviction = _eviction_of(snapshot.scheduler.jobs.get(run.job), run)
    ended_at = min(run.ended_at, stopped_at)
    # It may have finished before the failure, if both came while no controller watched.
    doubtful = (
        run.state == FORGOTTEN and run.ended_at == run.noticed_at and incident.noticed_at >= run.ended_at
    )
    return LostRun(
        incident=incident.id,
        job=run.job,
        run=run.run,
        raw_id=run.raw_id,
        user=run.user,
        account=run.account,
        nodes=max(len(run.nodes), eviction.width if eviction else 1),
        started_at=run.started_at,
        ended_at=max(ended_at, run.started_at),
        counted=first and not doubtful,
        fate=_FATES.get(run.state, Fate.ENDED),
        state="" if run.state in (REQUEUED, FORGOTTEN) else run.state,
    )


def _followed(row: LostRun, job: Job | None) -> LostRun:
    if row.fate in (Fate.RESTARTED, Fate.UNKNOWN) or (job and job.cancelled_by_us):
        return row
    if job is None or (job.user != row.user and job.phase is not Phase.UNKNOWN):
        return replace(row, fate=Fate.UNKNOWN) if row.fate == Fate.WAITING else row
    if not _has_moved_on(job, row.run, row.started_at):
        return row
    still_ending = job.phase is Phase.COMPLETING  # which may be the old run, or already the new one
    has_run = job.phase in (Phase.RUNNING, Phase.ENDED) or (
        still_ending and (job.started_at or 0) > row.ended_at
    )
    if has_run and job.nodes and job.started_at and job.started_at >= row.ended_at - _SLACK:
        at = max(job.started_at, row.ended_at)
        return replace(row, fate=Fate.RESTARTED, state="", restarted_at=at, restarted_on=job.nodes[0])
    ended = job.phase is Phase.ENDED
    return replace(row, fate=Fate.ENDED if ended else Fate.WAITING, state=job.state if ended else "")


def _close(snapshot: Snapshot, rows: Mapping[tuple[int, str, int], LostRun]) -> Iterator[Note]:
    now, incidents = snapshot.now, snapshot.ledger.incidents
    unsettled = {
        row.incident
        for row in rows.values()
        if row.fate == Fate.WAITING or (row.restarted_at and abs(now - row.restarted_at) < _LINGER_SECONDS)
    }
    over = {
        id
        for id, each in incidents.items()
        if each.closed_at and abs(now - each.closed_at) > 2 * _LINGER_SECONDS and id not in unsettled
    }
    yield note(
        *(replace(incidents[id], open=False) for id in over),
        *(replace(row, open=False) for row in rows.values() if row.incident in over),
    )


def _target(incident: Incident, job: str) -> Target:
    return Target(TargetKind.JOB, job, incident.node, incident.instance, incident.pool)


def _interruption(snapshot: Snapshot, incident: Incident, row: LostRun) -> Iterator[Event]:
    assert snapshot.scheduler
    if not row.counted or _is_victim(snapshot, incident.node, row.job, row.run):  # which has its own event
        return
    facts = {
        "lost_seconds": row.ended_at - row.started_at,
        "nodes": row.nodes,
        "run": row.run,
        "incident": incident.id,
        "user": row.user,
        "fate": row.fate,
        "ended_at": row.ended_at,
    }
    eviction = snapshot.scheduler.evictions.get(row.job)
    if eviction and eviction.run == row.run:
        facts |= {"occasion": str(eviction.occasion), "warned": eviction.progress is not Progress.CLAIMED}
    why = f"its node {what_happened(incident.node, incident.cause)}"
    yield _target(incident, row.job).event(snapshot.now, "interrupted", why, facts=facts)


def _recovery(snapshot: Snapshot, before: LostRun, row: LostRun) -> Iterator[Event]:
    incident, seconds = snapshot.ledger.incidents.get(row.incident), row.recovery_seconds
    if incident and row.counted and seconds is not None and before.restarted_at is None:
        why = f"it started again on {row.restarted_on} {duration(seconds)} after it was interrupted"
        facts = {"seconds": seconds, "incident": incident.id}
        yield _target(incident, row.job).event(snapshot.now, "recovered", why, facts=facts)


# The owner reads what happened in the output of the next run, which may have emptied that of the last.


def tell_restarted_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler, now = snapshot.scheduler, snapshot.now
    if scheduler is None or not settings.jobs.tell_in_output or settings.repairs.restarts != "act":
        return
    for row in snapshot.ledger.lost_runs.values():
        job, incident = scheduler.jobs.get(row.job), snapshot.ledger.incidents.get(row.incident)
        if row.told or not (row.counted and row.restarted_at and job and incident):
            continue
        if job.phase is not Phase.RUNNING or not job.takes_notes or job.suspended or job.stopped:
            continue
        if any(node is None or node.drain or not node.reachable for node in map(snapshot.node, job.nodes)):
            continue  # its step daemon may be stopped, and would keep the node's own daemon waiting
        if (wait := (job.started_at or now) + _STARTING_SECONDS - now) > 0:
            yield LookAgain(wait)
        elif now - row.restarted_at < _LINGER_SECONDS:
            text = (
                f"nodetender: job {row.job} has started again from the top of its script, because its node "
                f"{what_happened(incident.node, incident.cause)} at {zoned_time(row.ended_at)}. "
                f"`nodetender why {row.job}` tells more."
            )
            why, told = "its owner reads its output", (replace(row, told=True),)
            yield Action(Actions.TELL, Target.of_job(job.id), why, TellJob(job, text), told, continues=True)
