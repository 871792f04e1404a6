"""Keeping the rest of the ledger current: boots, jobs' runs, rows that are done with, and clock jumps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import floor
from typing import TypeVar

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import NO_CAPACITY, PREEMPTED, InstanceState
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Cause, DrainedBy, Node, Power
from nodetender.model.records import Attempt, Forget, InstanceRecord, Launch, Memo, Repair, Run, Write
from nodetender.model.snapshot import CLOCK_SLACK, SchedulerView, Snapshot
from nodetender.model.state import Boots, Topic
from nodetender.rules import supply
from nodetender.rules.lost_runs import FORGOTTEN, REQUEUED, requeued_at
from nodetender.rules.stopped_instances import is_stopped_for_keeping
from nodetender.settings.tables import Settings
from nodetender.text import DAY, duration

_MOST_FAILED_LAUNCHES = 3
_REST_SECONDS = 60


_TERMINATING_SECONDS = 120  # by then a termination that was accepted shows in the listing

R = TypeVar("R", InstanceRecord, Launch, Attempt, Repair)


def record_boots(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    if snapshot.scheduler is None:
        return
    up, failed = defaultdict(list), defaultdict(list)
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if node is None or record.up_at is not None or record.pool is None:
            continue
        if _has_come_up(node, record):
            up[record.pool].append(record)
            up_at = min([snapshot.now, *_job_starts(snapshot.scheduler, name, record)])
            why = f"{record.id} came up {duration(up_at - record.launched_at)} after its launch"
            event = Target.of_node(name, record).event(snapshot.now, "up", why)
            yield note(replace(record, up_at=up_at), event)
        elif _has_failed(snapshot.scheduler, node, record, snapshot.now) and not snapshot.memo(
            Topic.BOOT_FAILED, record.id
        ):
            failed[record.pool].append(record)
            yield note(*_failure(snapshot, name, record))
    for pool in sorted(up.keys() | failed.keys()):
        yield note(*_tally(snapshot, pool, up[pool], failed[pool]))


def _job_starts(scheduler: SchedulerView, name: str, record: InstanceRecord) -> Iterator[float]:
    """They tell when it came up, if no controller was there to see that."""
    for job in scheduler.jobs_seen_on(name):
        if (
            job.phase in (Phase.RUNNING, Phase.ENDED)
            and job.started_at
            and job.started_at > record.launched_at + 1
        ):
            yield job.started_at


def _has_come_up(node: Node, record: InstanceRecord) -> bool:
    registered = node.power is Power.ON and not node.drained_because(Cause.INVALID_REGISTRATION)
    too_late = node.down and (record.alive or record.terminate_at is not None)
    return registered and not too_late


def _has_failed(scheduler: SchedulerView, node: Node, record: InstanceRecord, now: float) -> bool:
    if record.terminate_at is not None:
        return False
    if node.power is Power.POWERING_UP:
        return not record.alive
    given_up = node.power is not Power.ON and node.drain is not None and node.drain.by is DrainedBy.SCHEDULER
    # One that waited for room in its pool was launched too late to stand a chance.
    return given_up and now - record.launched_at >= scheduler.boot_timeout / 2


def _failure(snapshot: Snapshot, name: str, record: InstanceRecord) -> Iterator[Write]:
    now = snapshot.now
    why = f"{record.id} never came up" + (f": {record.end_reason}" if record.end_reason else "")
    yield Target.of_node(name, record).event(now, "boot-failed", why)
    yield Memo(Topic.BOOT_FAILED, record.id, now, now + DAY)
    if record.alive:
        yield Memo(Topic.RESTING, name, now, now + _REST_SECONDS)  # so that its job goes to another


def _tally(
    snapshot: Snapshot, pool: str, up: Sequence[InstanceRecord], failed: Sequence[InstanceRecord]
) -> Iterator[Write]:
    """Count the pool's failed launches. Not its instances: one hiccup can take a whole batch."""
    boots = snapshot.recall(Topic.BOOTS, pool) or Boots()
    good = max([boots.good, *(record.launched_at for record in up)])
    bad = {*boots.bad, *(record.launched_at for record in failed)}
    bad = {launched_at for launched_at in bad if launched_at > good}
    last = failed[-1] if failed else None
    too_many = len(bad) >= _MOST_FAILED_LAUNCHES
    if last and (last.end_reason == NO_CAPACITY or (too_many and last.end_reason == PREEMPTED)):
        yield from supply.avoid(snapshot, pool, last.offering, "its instances end before they come up")
        bad.clear()
    elif last and too_many and not snapshot.memo(Topic.POOL_STOPPED, pool):
        yield supply.stop(
            snapshot, pool, f"{len(bad)} launches in a row never booted, the last being {last.id}"
        )
        bad.clear()
    yield Topic.BOOTS.memo(pool, snapshot.now, Boots(good, sorted(bad)))


# Which jobs ran on which instance, and how they ended.


def record_runs(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    for key, runs in snapshot.ledger.runs.items():
        for run in runs:
            updated = _followed(
                run, scheduler.jobs.get(run.job), snapshot.ledger.instances.get(key), snapshot.now
            )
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
                run = replace(run, account=job.account or None, cpus=job.cpus / len(job.nodes) or None)
                yield note(_followed(run, job, record, snapshot.now))


def _ran_on(job: Job, record: InstanceRecord, recorded: set[tuple[str, int]]) -> bool:
    """True if the job ran on this instance, and not on an earlier one with the node's name."""
    if job.phase is Phase.UNKNOWN:
        return False
    if job.phase is Phase.COMPLETING and (job.id, job.restarts - 1) in recorded:
        return False  # being requeued: the count has gone up, but this is still the old run
    if job.phase is Phase.CONFIGURING and (record.up_at is not None or not record.alive):
        return record.alive and record.terminate_at is None
    return job.ended_at is None or job.ended_at >= floor(record.launched_at)


def _followed(run: Run, job: Job | None, record: InstanceRecord | None, now: float) -> Run:
    """No run outlasts its instance, however late the scheduler learns of that."""
    if run.ended_at is not None or (job and job.phase is Phase.UNKNOWN):
        return run
    latest = max(min(now, (record and record.ended_at) or now), run.started_at)
    if job is None:
        return replace(run, state=FORGOTTEN, ended_at=latest)
    if job.restarts != run.restarts or job.phase is Phase.PENDING:
        return replace(run, state=REQUEUED, ended_at=min(requeued_at(job, run.started_at, now), latest))
    if job.phase is Phase.ENDED:
        return replace(
            run, state=job.state, ended_at=min(job.ended_at or now, latest), exit_code=job.exit_code
        )
    return run if job.state == run.state else replace(run, state=job.state)


def record_privacy(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    """For a dashboard that has no reading of the scheduler, such as a standby's."""
    public = snapshot.memo(Topic.PUBLIC_JOBS)
    if snapshot.scheduler and snapshot.scheduler.private_jobs == bool(public):
        yield note(Forget(public) if public else Memo(Topic.PUBLIC_JOBS, "", snapshot.now))


# Closing the rows that need no more watching, and forgetting what has expired.


def close_records(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    ledger, now = snapshot.ledger, snapshot.now
    for record in ledger.instances.values():
        if not record.exists and _node_is_dealt_with(snapshot, record):
            yield note(replace(record, open=False))
        elif record.terminate_at is not None and _is_wanted_after_all(snapshot, settings, record):
            why = (
                "its termination never took effect, and it is in service again, or is stopped and to be kept"
            )
            event = Target.of_instance(record).event(now, "spared", why)
            unfenced = map(Forget, filter(None, [snapshot.memo(Topic.FENCED, record.id)]))
            yield note(replace(record, terminate_at=None, end_reason=None), event, *unfenced)
    memos = (memo for by_subject in ledger.memos.values() for memo in by_subject.values())
    yield from (note(Forget(memo)) for memo in memos if memo.until is not None and memo.until <= now)
    yield from (note(Forget(use)) for use in ledger.budget_uses.values() if use.until <= now)


def _is_wanted_after_all(snapshot: Snapshot, settings: Settings, record: InstanceRecord) -> bool:
    node, sighting = snapshot.node(record.node), snapshot.provider(record.provider).sighting(record.id)
    if node is None or sighting is None or Target.of_instance(record) in snapshot.in_flight:
        return False
    lives_on = sighting[1] > (record.terminate_at or 0) + _TERMINATING_SECONDS
    serving = record.backs_node and node.power is Power.ON and node.drain is None and node.reachable
    running = record.state is InstanceState.RUNNING
    return lives_on and ((running and serving) or is_stopped_for_keeping(snapshot, settings, record))


def _node_is_dealt_with(snapshot: Snapshot, record: InstanceRecord) -> bool:
    if not record.backs_node or record.node is None:
        return True
    if snapshot.scheduler is None:
        return False
    node = snapshot.scheduler.nodes.get(record.node)
    return node is None or (node.understood and node.power is not Power.ON)


# After the clock was set back, the ledger holds times that are still to come.
#
# Whatever waits for a later reading, or for a pause to end, would wait for as long as the jump.


_TIMES_IN_DATA = ("found_at", "asked_at")  # of a node's repair


def bring_times_back(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    ledger, now = snapshot.ledger, snapshot.now
    limit = now + CLOCK_SLACK
    for record in ledger.instances.values():
        if max(record.recorded_at, record.orphan_since or 0, record.terminate_at or 0) > limit:
            yield note(_by(now, record, "recorded_at", "missing_since", "orphan_since", "terminate_at"))
    for launch in ledger.launches.values():
        if max(launch.sent_at, launch.answered_at or 0) > limit:
            yield note(_by(now, launch, "sent_at", "answered_at"))
    yield from (note(_by(now, attempt, "at")) for attempt in ledger.attempts.values() if attempt.at > limit)
    for row in (row for rows in ledger.repairs.values() for row in rows.values()):
        late = [
            key for key in _TIMES_IN_DATA if isinstance(at := row.data.get(key), float | int) and at > limit
        ]
        if late or row.stepped_at > limit:
            data = {**row.data, **dict.fromkeys(late, now)}
            yield note(replace(_by(now, row, "started_at", "stepped_at"), data=data))
    for memo in (memo for memos in ledger.memos.values() for memo in memos.values() if memo.at > limit):
        yield note(replace(memo, at=now, until=memo.until and now + memo.until - memo.at))


def _by(now: float, record: R, *names: str) -> R:
    late = [name for name in names if (getattr(record, name) or 0) > now]
    return replace(record, **dict.fromkeys(late, now))  # type: ignore[arg-type]
