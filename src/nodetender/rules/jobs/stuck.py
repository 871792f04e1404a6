"""A job that is starting or ending on a node that is gone waits for an answer that never comes.

Only giving the node up frees it. A node that we closed for this is opened again once it can be used.
"""

from collections.abc import Iterator, Sequence

from nodetender.model.decisions import Action, Budget, Decision, Inference, Report, Target, note
from nodetender.model.jobs import Job, Phase
from nodetender.model.node_calls import MarkDown, Reopen
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.jobs.restarts import hasten
from nodetender.settings.root import Settings
from nodetender.text import counted, duration

_STUCK = "jobs stuck"  # on this node, since the memo's time
_REASON = Purpose.LOST.reason("it was gone, and jobs were stuck on it")
_CLEARINGS_A_DAY = 3
_WAITING = frozenset((Phase.COMPLETING, Phase.CONFIGURING))


def clear_stuck_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    waiting = (job for job in scheduler.jobs.values() if job.nodes and job.phase in _WAITING)
    nodes = (snapshot.node(name) for name in sorted({name for job in waiting for name in job.nodes}))
    stuck = {node.name: node for node in nodes if node and _strands_jobs(snapshot, scheduler, settings, node)}
    memos = snapshot.ledger.memos.get(_STUCK, {})
    yield from (note(Forget(memo)) for name, memo in memos.items() if name not in stuck)
    for name, node in stuck.items():
        jobs = scheduler.jobs_on(name)
        runs = sorted(f"{job.id}/{job.restarts}" for job in jobs)
        if name not in memos or not set(runs) <= set(memos[name].data.get("runs", ())):
            yield note(Memo(_STUCK, name, snapshot.now, data={"runs": runs}))
        elif snapshot.now - memos[name].at >= settings.jobs.stuck_after:
            yield _clear(snapshot, scheduler, settings, node, jobs)


def _strands_jobs(snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, node: Node) -> bool:
    record = snapshot.ledger.backing.get(node.name)
    if (record and record.alive) or (node.name in settings.pool_of and node.power is Power.ON):
        return False  # its provider knows best
    phases = {job.phase for job in scheduler.jobs_on(node.name)}
    if not phases <= _WAITING:
        return False  # a job that runs may well be working on, out of the scheduler's sight
    if node.power is Power.ON:
        return snapshot.unreachable(node)
    # A starting job is meant to wait for a node that is off; for long, if few are booted at a time.
    return (
        node.power is Power.RELEASED
        or node.down
        or (node.power is Power.OFF and phases == {Phase.COMPLETING})
    )


def _clear(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, node: Node, jobs: Sequence[Job]
) -> Decision:
    target, gone = (
        Target.of_node(node.name),
        "does not answer" if node.power is Power.ON else "is powered down",
    )
    why = (
        f"it {gone}, and has kept {counted(len(jobs), 'job')} ({jobs[0].id}, {jobs[0].state}) "
        f"waiting for over {duration(settings.jobs.stuck_after)}"
    )
    # Up to 23.11, a job that is being requeued when its node goes down ends up unplaceable.
    risky = any(job.phase is Phase.COMPLETING and job.restarts for job in jobs)
    if risky and {settings.repairs.held_jobs, settings.repairs.cancel_and_requeue} != {"act"}:
        why += "; marking it down could stall a requeued job, and [repairs] forbids the cure for that"
        return Report("stuck-jobs", target, why, needs_person=True)
    return Action(
        "clear-jobs",
        target,
        why,
        "stuck_jobs",
        MarkDown(node, node.closure.text if node.closure else _REASON),
        before=tuple(hasten(snapshot, scheduler, job, node.name) for job in jobs if job.requeueable),
        inference=Inference.VANISHED if node.power is Power.ON else None,
        budget=Budget(f"clearings of {node.name}", _CLEARINGS_A_DAY, 86400),
        patience=30,
    )


def return_cleared_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Those that are powered down. One that answers again has to pass the checks of `rules.nodes`."""
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    for node in scheduler.nodes.values():
        ours = node.power is Power.OFF and node.closure and node.closure.text == _REASON
        if ours and node.name not in settings.pool_of and scheduler.is_idle(node):
            why = "its jobs are cleared, and it can be powered up afresh"
            yield Action("return", Target.of_node(node.name), why, "stuck_jobs", Reopen(node), continues=True)
