"""Which jobs ran on which instance, and how they ended."""

from collections.abc import Iterator
from dataclasses import replace
from math import floor

from nodetender.model.decisions import Note, note
from nodetender.model.jobs import Job, Phase
from nodetender.model.records import InstanceRecord, Run
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings

REQUEUED = "REQUEUED"
FORGOTTEN = "UNKNOWN"  # the scheduler dropped the job before we saw how it ended


def record_runs(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    for key, runs in snapshot.ledger.runs.items():
        for run in runs:
            updated = _followed(run, scheduler.jobs.get(run.job), snapshot.now)
            still_seen = key in snapshot.ledger.instances and run.job in scheduler.jobs
            if updated.ended_at is not None and not still_seen:
                updated = replace(updated, open=False)
            if updated is not run:
                yield note(updated)
    for name, record in snapshot.ledger.backing.items():
        recorded = {(run.job, run.restarts) for run in snapshot.ledger.runs.get(record.key, ())}
        for job in scheduler.jobs_seen_on(name):
            if (job.id, job.restarts) not in recorded and _ran_on(job, record, recorded):
                started = job.started_at or snapshot.now
                run = Run(record.provider, record.id, job.id, job.restarts, job.user, job.state, started)
                yield note(_followed(run, job, snapshot.now))


def _ran_on(job: Job, record: InstanceRecord, recorded: set[tuple[str, int]]) -> bool:
    """A name is reused, so a job that ended on the node may have been an earlier instance's."""
    if job.phase is Phase.UNKNOWN:
        return False
    if job.phase is Phase.COMPLETING and (job.id, job.restarts - 1) in recorded:
        return False  # being requeued: the count has gone up, but this is still the old run
    if job.phase is Phase.CONFIGURING and (record.up_at is not None or not record.alive):
        return record.alive and record.terminate_at is None
    return job.ended_at is None or job.ended_at >= floor(record.launched_at)


def _followed(run: Run, job: Job | None, now: float) -> Run:
    if run.ended_at is not None:
        return run
    if job is None:
        return replace(run, state=FORGOTTEN, ended_at=now)
    if job.phase is Phase.UNKNOWN:
        return run
    if job.restarts != run.restarts or job.phase is Phase.PENDING:
        return replace(run, state=REQUEUED, ended_at=now)
    if job.phase is Phase.ENDED:
        return replace(run, state=job.state, ended_at=job.ended_at or now, exit_code=job.exit_code)
    return run if job.state == run.state else replace(run, state=job.state)
