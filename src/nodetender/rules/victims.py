"""The jobs that failed within minutes of their node's confirmed fault: listing them, and requeueing them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.actions import Actions
from nodetender.model.calls import Rerun
from nodetender.model.decisions import Action, Budget, Decision, Target, note
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import FOR_A_FAULT, Node
from nodetender.model.records import Event, Forget, Memo, Write
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import ConfirmedFault, Topic
from nodetender.rules.black_holes import RECENT_SECONDS, Streak
from nodetender.rules.interruptions import hasten
from nodetender.rules.isolation import each
from nodetender.rules.node_faults import key_of
from nodetender.settings.tables import Settings
from nodetender.text import DAY

_SECONDS = 300  # before and after the drain
_REQUEUES_A_DAY = 2  # of one job, which may be what breaks one node after another
_FAILED = ("FAILED", "NODE_FAIL")


def confirmation(snapshot: Snapshot, node: Node, why: str, streak: Streak | None) -> Iterator[Write]:
    """What is written once a node is drained for a fault."""
    now, report = snapshot.now, node.current_report
    unlaunched = {each.job.id: each for each in streak.deaths if not each.launched} if streak else {}
    yield from (
        _event(snapshot, node.name, death.job, why, "could not start") for death in unlaunched.values()
    )
    fault = ConfirmedFault(
        since=streak.deaths[0].at if streak else now - _SECONDS,
        report_at=report.written_at if report else None,
        victims=[_run(death.job, death.run) for death in unlaunched.values()],
    )
    yield Topic.CONFIRMED_FAULT.memo(node.name, now, fault, text=why)


def tend_victims(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is not None:
        memos = snapshot.ledger.memos.get(Topic.CONFIRMED_FAULT, {}).values()
        yield from each(
            memos, lambda memo: _tend(snapshot, settings, memo), lambda m: Target.of_node(m.subject)
        )


def _tend(snapshot: Snapshot, settings: Settings, memo: Memo) -> Iterator[Decision]:
    assert snapshot.scheduler
    node, fault = snapshot.scheduler.nodes.get(memo.subject), Topic.CONFIRMED_FAULT.read(memo)
    if node is None or snapshot.now > memo.at + RECENT_SECONDS:
        # It stays while the report that it was drained on does, so that a dead agent drains it only once.
        if node is None or node.report is None or node.report.written_at != fault.report_at:
            yield note(Forget(memo))
        return
    if not node.drain:
        return
    failed = {
        _run(job, job.restarts): job for job in _failed(snapshot, node, fault.since, memo.at + _SECONDS)
    }
    if fresh := [run for run in failed if run not in fault.victims]:
        listed = replace(fault, victims=[*fault.victims, *fresh])
        yield note(
            Topic.CONFIRMED_FAULT.memo(node.name, memo.at, listed, text=memo.text),
            *(_event(snapshot, node.name, failed[run], memo.text, "failed") for run in fresh),
        )
    for run in fault.victims[: settings.health.requeue_victims] if node.drained_for(*FOR_A_FAULT) else ():
        if (job := failed.get(run)) and job.requeueable and job.leader is None:
            yield Action(
                Actions.REQUEUE_VICTIM.under(key_of(node)),
                Target.of_job(job.id, node.name),
                f"it failed within minutes of the fault of {node.name}",
                Rerun(job),
                after=(hasten(snapshot, job, node.name),),
                budget=Budget(f"requeues of job {job.id}", _REQUEUES_A_DAY, DAY, failures_count=False),
            )


def _failed(snapshot: Snapshot, node: Node, since: float, until: float) -> Sequence[Job]:
    assert snapshot.scheduler
    jobs = (
        job
        for job in snapshot.scheduler.jobs_seen_on(node.name)
        if job.phase is Phase.ENDED
        and job.state in _FAILED
        and since <= (job.ended_at or 0) <= until
        and not (job.eviction and job.eviction.run == job.restarts)  # its evacuation sees to that one
    )
    return sorted(jobs, key=lambda job: job.ended_at or 0)


def _run(job: Job, run: int) -> str:
    return f"{job.id}/{run}"


def _event(snapshot: Snapshot, node: str, job: Job, why: str, fate: str) -> Event:
    target = Target.of_job(job.id, node, snapshot.ledger.backing.get(node))
    return target.event(
        snapshot.now, "victim", f"it {fate} on {node}, which is drained: {why}", facts={"user": job.user}
    )
