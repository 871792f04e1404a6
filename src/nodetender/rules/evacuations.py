"""The controller's part in an evacuation. The agent drives it; the controller helps, and takes over."""

import math
from collections.abc import Iterator, Sequence

from nodetender.evacuation.job_eviction import CUT_SHORT
from nodetender.evacuation.marks import awaits_rerun, was_requeued
from nodetender.evacuation.nodes import drained_before_boot
from nodetender.evacuation.timing import AFTERMATH, STALE_NOTICE
from nodetender.model.actions import Actions, ActionType
from nodetender.model.calls import (
    JobCall,
    MarkDown,
    NoteInterruption,
    PowerUp,
    Release,
    Requeue,
    Rerun,
    Resume,
)
from nodetender.model.decisions import Action, Decision, LookAgain, Note, Probe, Target, note
from nodetender.model.evacuations import Occasion, Progress
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, Memo, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import RESTART, OutlivedWarning, Topic
from nodetender.rules.interruptions import interrupt_jobs, restart_row
from nodetender.rules.lost_runs import requeued_at
from nodetender.rules.supply import nodes_of, supply_of
from nodetender.rules.terminations import terminate
from nodetender.settings.tables import Settings

_WATCH_SECONDS = 1

_GRACE = 1  # the deadline is by the node's clock
_FRESH_PROBE = 10
_WHY = "its node's evacuation was left unfinished"

_REMEMBERED = 900


def restart_evicted(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """The agent may not live to do that."""
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    for name, eviction in scheduler.evictions.items():
        job, run, until = scheduler.jobs[name], f"{name} run {eviction.run}", eviction.deadline + AFTERMATH
        if snapshot.now >= until or snapshot.memo(Topic.EVICTION_RECORDED, run):
            continue
        if job.restarts > eviction.run:
            writes: list[Write] = [Memo(Topic.EVICTION_RECORDED, run, snapshot.now, until)]
            if job.restarts == eviction.run + 1:
                ended = requeued_at(job, eviction.started_at, snapshot.now)
                writes.append(restart_row(snapshot, job, eviction.node, ended, eviction))
            yield note(*writes)
            yield LookAgain(0)
        elif job.requeueable and job.holds_nodes and snapshot.now < eviction.deadline:
            yield LookAgain(_WATCH_SECONDS)


# An evacuation is finished by the controller once its deadline has passed or its node is lost.


def finish_evacuations(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    yield from _note_outlived(snapshot, scheduler)
    for name, deadline in _deadlines(snapshot, scheduler).items():
        node = snapshot.node(name)
        # On a node whose state is unknown nothing is stopped, but a job that has ended there is still rerun.
        lost = name not in scheduler.nodes or (node is not None and _is_lost(snapshot, node))
        if not lost and snapshot.now < deadline + _GRACE:
            if deadline - snapshot.now < settings.interval and scheduler.jobs_on(name):
                yield LookAgain(deadline + _GRACE - snapshot.now)
            continue
        answers = None
        if node and not lost and node.drain and scheduler.jobs_on(name):
            probe = Probe(node.address or name, node.port) if node.port else None
            yield from [probe] if probe else ()
            answers = _answers(snapshot, probe, deadline)
            if answers is False and _notice_deadline(node, snapshot.now) and name not in settings.pool_of:
                yield _give_up_on(snapshot, node)
        if node and answers and node.reachable:
            yield from _requeue_stragglers(snapshot, scheduler, node, deadline)
        yield from _finish(snapshot, scheduler, name)


def _note_outlived(snapshot: Snapshot, scheduler: SchedulerView) -> Iterator[Note]:
    """Note the jobs that run on long after their warning: whenever they end, it was not on that."""
    memos = snapshot.ledger.memos.get(Topic.WARNING_OUTLIVED, {})
    yield from (note(Forget(memo)) for name, memo in memos.items() if name not in scheduler.evictions)
    for name, eviction in scheduler.evictions.items():
        job, since = scheduler.jobs[name], max(eviction.deadline, scheduler.started_at or 0)
        nodes = (snapshot.node(each) for each in job.nodes)
        runs_on = job.phase is Phase.RUNNING and all(node and node.reachable for node in nodes)
        if (
            runs_on
            and eviction.run == job.restarts
            and snapshot.now > since + AFTERMATH
            and not _has_outlived(snapshot, job)
        ):
            yield note(Topic.WARNING_OUTLIVED.memo(name, snapshot.now, OutlivedWarning(eviction.deadline)))


def _has_outlived(snapshot: Snapshot, job: Job) -> bool:
    outlived = snapshot.recall(Topic.WARNING_OUTLIVED, job.id)
    return bool(outlived and job.eviction and outlived.deadline == job.eviction.deadline)


def _awaits_rerun(snapshot: Snapshot, scheduler: SchedulerView, job: Job) -> bool:
    return awaits_rerun(scheduler, job) and not _has_outlived(snapshot, job)


def _deadlines(snapshot: Snapshot, scheduler: SchedulerView) -> dict[str, float]:
    """For each node with an evacuation, under way or recent, the latest deadline that anybody works to."""
    deadlines: dict[str, float] = {}
    for name, eviction in scheduler.evictions.items():
        # A controller that was away for long still finds the job that ended on its signal.
        recent = snapshot.now < eviction.deadline + AFTERMATH
        if recent or _awaits_rerun(snapshot, scheduler, scheduler.jobs[name]):
            deadlines[eviction.node] = max(deadlines.get(eviction.node, 0), eviction.deadline)
    for node in scheduler.nodes.values():
        if node.drain and node.busy and (deadline := _notice_deadline(node, snapshot.now)):
            deadlines[node.name] = max(deadlines.get(node.name, 0), deadline)
    return deadlines


def _notice_deadline(node: Node, now: float) -> float | None:
    report = node.current_report
    deadline = report.notice.deadline if report and report.notice else None
    return deadline if deadline and now < deadline + STALE_NOTICE else None


def _is_lost(snapshot: Snapshot, node: Node) -> bool:
    record = snapshot.ledger.backing.get(node.name)
    ended = record is not None and (not record.alive or record.terminate_at is not None)
    return ended or node.down or node.power is not Power.ON


def _answers(snapshot: Snapshot, probe: Probe | None, deadline: float) -> bool | None:
    """Whether the node answers a fresh probe. A requeue from a dead node would leave the job COMPLETING."""
    result = snapshot.probes.get(probe) if probe else None
    fresh = result is not None and result.began_at >= max(deadline, snapshot.now - _FRESH_PROBE)
    return result.answered if result and fresh else None


def _give_up_on(snapshot: Snapshot, node: Node) -> Action:
    """Mark down a node outside the pools, whose end no provider confirms. Slurm would take minutes."""
    assert node.drain
    why = "the deadline of its notice has passed, and it does not answer"
    jobs = interrupt_jobs(snapshot, node.name, None)
    return Action(
        Actions.DOWN_EVACUATED, Target.of_node(node.name), why, MarkDown(node, node.drain.text), jobs
    )


def _requeue_stragglers(
    snapshot: Snapshot, scheduler: SchedulerView, node: Node, deadline: float
) -> Iterator[Action]:
    here = (scheduler.jobs.get(part.leader or part.id) for part in scheduler.jobs_on(node.name))
    for job in dict.fromkeys(job for job in here if job and job.requeueable):
        eviction, target = job.eviction, Target.of_job(job.id, node.name)
        if job.phase not in (Phase.RUNNING, Phase.CONFIGURING):
            continue
        if eviction and eviction.run == job.restarts and snapshot.now < eviction.deadline + AFTERMATH:
            yield Action(Actions.REQUEUE, target, _WHY, Requeue(job), continues=True)
        # The notice was not about a job that began after its deadline, or whose time limit came first.
        elif _notice_deadline(node, snapshot.now) and (job.started_at or 0) <= deadline < (
            job.time_limit_at or math.inf
        ):
            # The agent never got to it, so it has no eviction to be recorded by.
            record, recorded = (
                snapshot.ledger.backing.get(node.name),
                job.id in snapshot.ledger.repairs_of(RESTART),
            )
            writes = () if recorded else interrupt_jobs(snapshot, node.name, record, only=job.id)
            yield Action(Actions.REQUEUE, target, _WHY, Requeue(job), writes)


def _finish(snapshot: Snapshot, scheduler: SchedulerView, node: str) -> Iterator[Action]:
    """What follows a run's end. Only a job warned with no exit gate is rerun, or has held dependents."""

    def action(what: ActionType, call: JobCall, why: str) -> Action:
        return Action(what, Target.of_job(call.job.id, node), why, call, continues=True)

    now, evicted = snapshot.now, [scheduler.jobs[id] for id in scheduler.evicted_by(node)]
    for job in evicted:
        eviction = scheduler.evictions[job.id]
        unnoted = eviction.occasion is not Occasion.BY_HAND and job.interruptions.last_run < eviction.run
        if _awaits_rerun(snapshot, scheduler, job):
            yield action(Actions.REQUEUE, Rerun(job), CUT_SHORT)
        elif unnoted and was_requeued(job, now):
            yield action(
                Actions.NOTE_EVACUATED,
                NoteInterruption(job, eviction.run, eviction.occasion),
                "so its owner can see",
            )
    if not any(_awaits_rerun(snapshot, scheduler, job) or _may_yet_exit(job, now) for job in evicted):
        why = "no job that it waits for is about to be cut short"
        yield from (
            action(Actions.RELEASE_OUR_HOLD, Release(job, node), why) for job in scheduler.held_for(node)
        )


def _may_yet_exit(job: Job, now: float) -> bool:
    eviction = job.eviction
    if eviction is None or eviction.progress is not Progress.WARNED or eviction.run != job.restarts:
        return False
    return job.phase is not Phase.ENDED and job.requeueable and now < eviction.deadline + AFTERMATH


# While a pool node's jobs are saving their work, their next node boots.


def power_up_replacements(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    leaving: dict[str, dict[str, list[Job]]] = {}
    for name, job in _jobs_about_to_move(snapshot, scheduler):
        record = snapshot.ledger.backing.get(name)
        if record and name in settings.pool_of and not snapshot.memo(Topic.REPLACED, record.id):
            leaving.setdefault(settings.pool_of[name], {}).setdefault(name, []).append(job)
    for pool, jobs_by_node in leaving.items():
        yield from _replace(snapshot, settings, pool, jobs_by_node)


def _jobs_about_to_move(snapshot: Snapshot, scheduler: SchedulerView) -> Iterator[tuple[str, Job]]:
    """Each evacuated job, with each node that it is losing. A pending job gets a node from Slurm."""
    for name, eviction in scheduler.evictions.items():
        job = scheduler.jobs[name]
        in_that_run = job.restarts == eviction.run or (
            job.phase is Phase.COMPLETING and job.restarts == eviction.run + 1
        )
        if job.requeueable and job.holds_nodes and in_that_run and snapshot.now < eviction.deadline:
            for part in scheduler.components_of(job):
                yield from ((each, part) for each in part.nodes if (n := snapshot.node(each)) and n.drain)


def _replace(
    snapshot: Snapshot, settings: Settings, pool: str, jobs_by_node: dict[str, list[Job]]
) -> Iterator[Decision]:
    supply = supply_of(snapshot, settings, pool)
    room = 0 if supply.obstacle else supply.room - len(supply.unserved)
    promised = {
        memo.text
        for memo in snapshot.ledger.memos.get(Topic.REPLACED, {}).values()
        if memo.at > snapshot.now - 120
    }
    free = [
        node
        for node in nodes_of(snapshot, settings, pool)
        if not (node.drain or node.busy or node.leaving or node.in_maintenance or node.name in promised)
    ]
    ready = [node for node in free if node.powered]
    off = [node for node in free if node.power is Power.OFF and node.name not in snapshot.ledger.backing]
    for name, jobs in jobs_by_node.items():
        spare = _take(ready, jobs) or (_take(off, jobs) if room > 0 else None)
        if spare is None:
            continue
        instance = snapshot.ledger.backing[name].id
        memo = Memo(Topic.REPLACED, instance, snapshot.now, snapshot.now + _REMEMBERED, spare.name)
        if spare.powered:
            yield note(memo)
        else:
            room -= 1
            why = f"{name} is being evacuated, and its jobs will need a node"
            target = Target.of_node(spare.name, pool=pool)
            yield Action(Actions.POWER_UP_REPLACEMENT, target, why, PowerUp(spare), after=(memo,))


def _take(nodes: list[Node], jobs: Sequence[Job]) -> Node | None:
    partitions = {partition for job in jobs for partition in job.partitions}
    index = next((i for i, node in enumerate(nodes) if not partitions.isdisjoint(node.partitions)), None)
    return None if index is None else nodes.pop(index)


# What becomes of an evacuated node: its instance is retired, and our drain ends with the machine.


def retire_evacuated(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Also a node that is idle ahead of a notice: it would take no job until then, perhaps for weeks."""
    scheduler = snapshot.scheduler
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if (
            not scheduler
            or not node
            or not node.drain
            or not node.drained_for(Purpose.EVACUATING, Purpose.NOTICE)
        ):
            continue
        notice = node.current_report and node.current_report.notice
        pool = settings.pools.get(record.pool or "")
        doomed = (notice and not notice.survives) or (record.trouble and node.drained_for(Purpose.NOTICE))
        if (pool and pool.keep_stopped) or not doomed or not scheduler.is_idle(node):
            continue
        # Until that job is requeued, the agent has work to do and its dependents are held.
        evicted = (scheduler.jobs[id] for id in scheduler.evicted_by(name))
        if not any(awaits_rerun(scheduler, job) for job in evicted):
            yield from terminate(snapshot, record, node.drain.unsigned, Actions.TERMINATE_EVACUATED)


def resume_outlived(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for node in snapshot.scheduler.nodes.values() if snapshot.scheduler else ():
        if node.drain and node.understood and (why := _outlived(snapshot, settings, node)):
            target = Target.of_node(node.name, snapshot.ledger.backing.get(node.name))
            yield Action(Actions.RESUME_EVACUATED, target, why, Resume(node))


def _outlived(snapshot: Snapshot, settings: Settings, node: Node) -> str | None:
    in_pool = node.name in settings.pool_of or node.name in snapshot.ledger.backing
    if node.power is Power.OFF and not in_pool and not node.busy:  # a pool returns its own names
        gone = node.drained_for(Purpose.NOTICE, Purpose.EVACUATING, Purpose.RETIRING)
        return "the machine that it was drained for is gone" if gone else None
    if node.power is not Power.ON or not node.drained_for(Purpose.NOTICE, Purpose.EVACUATING):
        return None
    notice = node.report and node.report.notice
    # After an ordinary reboot the notice still stands. Only the agent can tell, and resumes the node if not.
    in_force = notice and (
        node.current_report or (notice.kind != "shutdown" and (notice.deadline or 0) > snapshot.now)
    )
    if in_force or not node.reachable or node.leaving:
        return None
    if drained_before_boot(node):
        return "it has booted again since it was evacuated"
    # Times are whole seconds, so a boot just after the drain does not show.
    since = node.drain and node.drain.since
    idle_for_long = since and snapshot.now - since > STALE_NOTICE and not node.busy
    return "no notice stands for it" if idle_for_long and node.drained_for(Purpose.EVACUATING) else None
