"""Each evicted run is recorded once, and its job is restarted as soon as it is pending."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.evacuation.timing import AFTERMATH
from nodetender.model.decisions import Decision, Kind, LookAgain, Target, note
from nodetender.model.evacuations import Eviction, Occasion, Progress
from nodetender.model.jobs import Job
from nodetender.model.records import Event, Memo, Repair, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.jobs.restarts import RESTART, begin_restart
from nodetender.settings.root import Settings

_RECORDED = "eviction recorded"
_WATCH_SECONDS = 1


def record_interruptions(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    for name, eviction in scheduler.evictions.items():
        job, run, until = scheduler.jobs[name], f"{name} run {eviction.run}", eviction.deadline + AFTERMATH
        if snapshot.now >= until or snapshot.memo(_RECORDED, run):
            continue
        # A warned job that turns its requeue off and exits 0 has finished.
        cut_short = eviction.progress is Progress.DISMISSED or (job.cancelled or bool(job.exit_code))
        ended_by_us = (
            not job.requeueable
            and not job.holds_nodes
            and eviction.progress is not Progress.CLAIMED
            and cut_short
        )
        if job.restarts > eviction.run or ended_by_us:
            yield note(Memo(_RECORDED, run, snapshot.now, until), *_books(snapshot, scheduler, job, eviction))
            yield LookAgain(0)
        elif job.requeueable and job.holds_nodes and snapshot.now < eviction.deadline:
            yield LookAgain(_WATCH_SECONDS)


def _books(snapshot: Snapshot, scheduler: SchedulerView, job: Job, eviction: Eviction) -> Iterator[Write]:
    # A requeue resets the time of submission, once the old run is over.
    ended = job.ended_at if job.restarts == eviction.run else job.submitted_at
    ended = min(ended, snapshot.now) if ended and ended >= eviction.since else snapshot.now
    earlier = snapshot.ledger.repairs_of(RESTART).get(job.id)
    # A node that was lost under the running job has had it recorded already.
    if earlier is None or earlier.data.get("unharmed") or earlier.stepped_at < eviction.since:
        yield _event(snapshot, job, eviction, ended)
    if job.restarts == eviction.run + 1:
        yield _restart(snapshot, scheduler, job, eviction, ended)


def _event(snapshot: Snapshot, job: Job, eviction: Eviction, ended: float) -> Event:
    record = snapshot.ledger.backing.get(eviction.node)
    place = (eviction.node, record.id, record.pool) if record else (eviction.node,)
    occasion = "by hand" if eviction.occasion is Occasion.BY_HAND else f"({eviction.occasion})"
    facts = {
        "lost_seconds": max(ended - eviction.started_at, 0),
        "nodes": eviction.width,
        "occasion": str(eviction.occasion),
        "warned": eviction.progress is not Progress.CLAIMED,
    }
    why = f"it was evacuated from {eviction.node} {occasion}"
    return Target(Kind.JOB, job.id, *place).event(snapshot.now, "interrupted", why, facts=facts)


def _restart(
    snapshot: Snapshot, scheduler: SchedulerView, job: Job, eviction: Eviction, ended: float
) -> Repair:
    """The job has been requeued by now, so what its run was like comes from the eviction."""
    row, parts = begin_restart(snapshot, scheduler, job, eviction.node, ended), scheduler.components_of(job)
    before = {part.id: eviction.run for part in parts}
    return replace(
        row, data={**row.data, "restarts": before, "alone": eviction.width == 1 and len(parts) == 1}
    )
