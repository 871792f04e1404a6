"""How often each job was interrupted. The ledger counts, and so does the note that the job's owner sees.

An agent has no ledger, and a site's tools may overwrite the note, so the higher count holds.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace

from nodetender.model.decisions import Action, Decision, Target, note
from nodetender.model.job_calls import NoteInterruption
from nodetender.model.jobs import Interruptions, Job, Phase
from nodetender.model.nodes import Node
from nodetender.model.records import Forget, Memo, Write, known_fields
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings

_TOPIC = "interruptions"
_CLOCK_SLACK = 3  # between the scheduler's giving up on a node and its requeueing the jobs
_SURVIVED_SECONDS = 600


def interruptions_of(snapshot: Snapshot, job: Job) -> Interruptions:
    recorded = _recorded(snapshot, job)
    return max(recorded, job.interruptions, key=lambda tally: (tally.count, tally.last_run))


def last_run(job: Job) -> int:
    """The job's `restarts` during its latest run. A requeue raises the count while that is still ending."""
    requeued = job.past_run is not None or job.interruptions.last_run == job.restarts - 1 >= 0
    return job.restarts - (job.phase is Phase.PENDING or (job.phase is Phase.COMPLETING and requeued))


def was_lost_with(job: Job, node: Node) -> bool:
    """The job was requeued because the node was given up: not by itself, nor for a job of higher priority."""
    closure = node.closure or node.erased_closure
    if closure is None or closure.since is None or job.submitted_at is None:
        return False
    later = job.submitted_at - closure.since
    return later >= -_CLOCK_SLACK if node.down else not node.powered and abs(later) <= _CLOCK_SLACK


def count(
    snapshot: Snapshot, job: Job, target: Target, began: float | None, why: str, cause: str
) -> Iterator[Write]:
    """Record that the job's latest run, which began at `began`, was cut short."""
    run, before = last_run(job), interruptions_of(snapshot, job)
    if _recorded(snapshot, job).last_run >= run:
        return
    after = before if before.last_run >= run else Interruptions(before.count + 1, run, cause)
    yield Memo(_TOPIC, job.id, snapshot.now, data=asdict(after))
    nodes = job.nodes or (job.past_run.nodes if job.past_run else (target.node,))
    facts = {"lost_seconds": snapshot.now - began if began else 0, "nodes": len(nodes)}
    yield target.event(snapshot.now, "interrupted", f"it was on {target.node}: {why}", facts=facts)


def keep_tally(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    jobs = snapshot.scheduler.jobs
    for job in jobs.values():
        noted = job.interruptions
        if noted.count and noted.last_run < job.restarts and noted.count > _recorded(snapshot, job).count:
            yield note(Memo(_TOPIC, job.id, snapshot.now, data=asdict(noted)))
    for memo in snapshot.ledger.memos.get(_TOPIC, {}).values():
        if memo.subject in jobs:
            yield from _follow(snapshot, jobs[memo.subject], memo)
        else:
            yield note(Forget(memo))


def _follow(snapshot: Snapshot, job: Job, memo: Memo) -> Iterator[Decision]:
    recorded = _recorded(snapshot, job)
    if job.phase is Phase.ENDED or recorded.last_run <= job.interruptions.last_run:
        return
    if job.restarts > recorded.last_run and job.takes_notes:
        call = NoteInterruption(job, recorded.last_run, recorded.cause)
        why = "its owner should see that it was interrupted"
        yield Action("note", Target.of_job(job.id), why, "restarts", call, continues=True)
    elif job.restarts == recorded.last_run and snapshot.now - memo.at > _SURVIVED_SECONDS:
        # It ran on without the node, as --no-kill allows.
        yield note(replace(memo, data=asdict(Interruptions(recorded.count - 1))))


def _recorded(snapshot: Snapshot, job: Job) -> Interruptions:
    memo = snapshot.memo(_TOPIC, job.id)
    return Interruptions(**known_fields(Interruptions, memo.data)) if memo else Interruptions()
