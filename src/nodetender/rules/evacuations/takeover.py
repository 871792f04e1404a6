"""An evacuation is finished by the controller once its deadline has passed or its node is lost."""

import math
from collections.abc import Iterator

from nodetender.evacuation.job_eviction import CUT_SHORT
from nodetender.evacuation.marks import awaits_rerun, was_requeued
from nodetender.evacuation.timing import AFTERMATH, STALE_NOTICE
from nodetender.model.decisions import Action, Decision, LookAgain, Note, Probe, Target, note
from nodetender.model.evacuations import Occasion, Progress
from nodetender.model.job_calls import JobCall, NoteInterruption, Release, Requeue, Rerun
from nodetender.model.jobs import Job, Phase
from nodetender.model.node_calls import MarkDown
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Event, Forget, Memo, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.jobs.restarts import RESTART, interrupt_jobs
from nodetender.settings.root import Settings

_OUTLIVED = "warning outlived"
_GRACE = 1  # the deadline is by the node's clock
_FRESH_PROBE = 10
_WHY = "its node's evacuation was left unfinished"


def take_over(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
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
        if node and not lost and node.closure and scheduler.jobs_on(name):
            probe = Probe(node.address or name, node.port) if node.port else None
            yield from [probe] if probe else ()
            answers = _answers(snapshot, probe, deadline)
            if answers is False and _notice_deadline(node, snapshot.now) and name not in settings.pool_of:
                yield _give_up_on(snapshot, node)
        if node and answers and node.reachable:
            yield from _requeue_stragglers(snapshot, scheduler, node, deadline)
        yield from _finish(snapshot, scheduler, name)


def _note_outlived(snapshot: Snapshot, scheduler: SchedulerView) -> Iterator[Note]:
    """A job that is seen running long after its warning did not end on it, whenever it ends."""
    memos = snapshot.ledger.memos.get(_OUTLIVED, {})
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
            yield note(Memo(_OUTLIVED, name, snapshot.now, data={"deadline": eviction.deadline}))


def _has_outlived(snapshot: Snapshot, job: Job) -> bool:
    memo = snapshot.memo(_OUTLIVED, job.id)
    return bool(memo and job.eviction and memo.data.get("deadline") == job.eviction.deadline)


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
        if node.closure and node.busy and (deadline := _notice_deadline(node, snapshot.now)):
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
    """Requeueing from a dead node would leave the job COMPLETING, so only an answer allows it."""
    result = snapshot.probes.get(probe) if probe else None
    fresh = result is not None and result.began_at >= max(deadline, snapshot.now - _FRESH_PROBE)
    return result.answered if result and fresh else None


def _give_up_on(snapshot: Snapshot, node: Node) -> Action:
    """Outside the pools no provider confirms the end, and the scheduler would take minutes to notice."""
    assert node.closure
    why = "the deadline of its notice has passed, and it does not answer"
    jobs = interrupt_jobs(snapshot, node.name, None, why)
    return Action(
        "down", Target.of_node(node.name), why, "evacuations", MarkDown(node, node.closure.text), jobs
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
            yield Action("requeue", target, _WHY, "evacuations", Requeue(job), continues=True)
        # The notice was not about a job that began after its deadline, or whose time limit came first.
        elif _notice_deadline(node, snapshot.now) and (job.started_at or 0) <= deadline < (
            job.time_limit_at or math.inf
        ):
            books = _interruption(snapshot, node.name, job.id)
            yield Action("requeue", target, _WHY, "evacuations", Requeue(job), books)


def _finish(snapshot: Snapshot, scheduler: SchedulerView, node: str) -> Iterator[Action]:
    """What follows a run's end. Only a job warned with no exit gate is rerun, or has held dependents."""

    def action(name: str, call: JobCall, why: str, repair: str | None = "evacuations") -> Action:
        return Action(name, Target.of_job(call.job.id, node), why, repair, call, continues=True)

    now, evicted = snapshot.now, [scheduler.jobs[id] for id in scheduler.evicted_by(node)]
    for job in evicted:
        eviction = scheduler.evictions[job.id]
        unnoted = eviction.occasion is not Occasion.BY_HAND and job.interruptions.last_run < eviction.run
        if _awaits_rerun(snapshot, scheduler, job):
            yield action("requeue", Rerun(job), CUT_SHORT)
        elif unnoted and was_requeued(job, now):
            yield action(
                "note", NoteInterruption(job, eviction.run, eviction.occasion), "so its owner can see"
            )
    if not any(_awaits_rerun(snapshot, scheduler, job) or _may_yet_exit(job, now) for job in evicted):
        why = "no job that it waits for is about to be cut short"
        yield from (action("release", Release(job, node), why, None) for job in scheduler.held_for(node))


def _may_yet_exit(job: Job, now: float) -> bool:
    eviction = job.eviction
    if eviction is None or eviction.progress is not Progress.WARNED or eviction.run != job.restarts:
        return False
    return job.phase is not Phase.ENDED and job.requeueable and now < eviction.deadline + AFTERMATH


def _interruption(snapshot: Snapshot, node: str, job: str) -> tuple[Write, ...]:
    """For a job that the agent never got to, and that so has no eviction to be recorded by."""
    if job in snapshot.ledger.repairs_of(RESTART):
        return ()
    writes = interrupt_jobs(snapshot, node, snapshot.ledger.backing.get(node), "its notice has run out")
    return tuple(write for write in writes if _subject(write) == job)


def _subject(write: Write) -> str | None:
    return write.job if isinstance(write, Event) else getattr(write, "subject", None)
