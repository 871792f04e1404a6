"""An evacuation is finished by the controller once its deadline has passed or its node is lost."""

from collections.abc import Iterator

from nodetender.evacuation.evicting import Knowledge, awaits_rerun
from nodetender.evacuation.step import evict_jobs
from nodetender.evacuation.timing import AFTERMATH
from nodetender.model.decisions import Action, Decision, LookAgain, Probe, Target
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.job_calls import NoteInterruption, Release, Requeue, Rerun
from nodetender.model.node_calls import MarkDown
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Event, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.jobs.restarts import RESTART, interrupt_jobs
from nodetender.settings.root import Settings

_GRACE = 1  # the deadline is by the node's clock
_FRESH_PROBE = 10
_WHY = "its node's evacuation was left unfinished"


def take_over(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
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
            if answers is False and _notice_deadline(node) and name not in settings.pool_of:
                yield _give_up_on(snapshot, node)
        yield from _finish(snapshot, scheduler, name, requeue=bool(answers))


def _deadlines(snapshot: Snapshot, scheduler: SchedulerView) -> dict[str, float]:
    """For each node with an evacuation, under way or recent, the latest deadline that anybody works to."""
    deadlines: dict[str, float] = {}
    for name, eviction in scheduler.evictions.items():
        # A controller that was away for long still finds the job that ended on its signal.
        recent = snapshot.now < eviction.deadline + AFTERMATH
        if recent or awaits_rerun(scheduler, scheduler.jobs[name], eviction):
            deadlines[eviction.node] = max(deadlines.get(eviction.node, 0), eviction.deadline)
    for node in scheduler.nodes.values():
        if node.closure and node.busy and (deadline := _notice_deadline(node)):
            deadlines[node.name] = max(deadlines.get(node.name, 0), deadline)
    return deadlines


def _notice_deadline(node: Node) -> float | None:
    report = node.current_report
    return report.notice.deadline if report and report.notice else None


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


def _finish(snapshot: Snapshot, scheduler: SchedulerView, name: str, *, requeue: bool) -> Iterator[Decision]:
    now, node = snapshot.now, scheduler.nodes.get(name)
    # With no time left, the step warns nobody: it requeues, reruns and releases.
    evacuation = Evacuation(name, Occasion.PREEMPTION, _WHY, deadline=now)
    for move in evict_jobs(evacuation, scheduler, Knowledge({}), now).moves:
        match move.call:
            case Rerun(job=job) | Release(job=job) | NoteInterruption(job=job):
                target = Target.of_job(job.id, name)
                yield Action(move.name, target, move.why, "evacuations", move.call, continues=True)
            case Requeue(job=job) if requeue and node:
                eviction, target = scheduler.evictions.get(job.id), Target.of_job(job.id, name)
                if eviction and eviction.run == job.restarts and now < eviction.deadline + AFTERMATH:
                    yield Action(move.name, target, _WHY, "evacuations", move.call, continues=True)
                elif _notice_deadline(node):
                    books = _interruption(snapshot, name, job.id)
                    yield Action(move.name, target, _WHY, "evacuations", move.call, books)


def _interruption(snapshot: Snapshot, node: str, job: str) -> tuple[Write, ...]:
    """For a job that the agent never got to, and that so has no eviction to be recorded by."""
    if job in snapshot.ledger.repairs_of(RESTART):
        return ()
    writes = interrupt_jobs(snapshot, node, snapshot.ledger.backing.get(node), "its notice has run out")
    return tuple(write for write in writes if _subject(write) == job)


def _subject(write: Write) -> str | None:
    return write.job if isinstance(write, Event) else getattr(write, "subject", None)
