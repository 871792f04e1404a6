"""A job that is starting or ending on a node that is gone waits for an answer that never comes.

Only giving the node up frees it. A node that we drained for this is resumed once it can be used.
"""

from collections.abc import Iterable, Iterator, Sequence

from nodetender.model.actions import Actions
from nodetender.model.calls import MarkDown, Release, Resume
from nodetender.model.decisions import Action, Budget, Decision, Inference, Report, Target, note
from nodetender.model.jobs import Holder, Job, Phase
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import StuckRuns, Topic
from nodetender.rules.interruptions import count_interruption, hasten, restart_row
from nodetender.settings.tables import Settings
from nodetender.text import DAY, counted, duration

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
    memos = snapshot.ledger.memos.get(Topic.JOBS_STUCK, {})
    yield from (note(Forget(memo)) for name, memo in memos.items() if name not in stuck)
    for name, node in stuck.items():
        jobs = scheduler.jobs_on(name)
        runs = sorted(f"{job.id}/{job.restarts}" for job in jobs)
        if _is_given_up(snapshot, settings, node):
            yield _clear(snapshot, scheduler, settings, node, jobs)
        elif name not in memos or not set(runs) <= set(Topic.JOBS_STUCK.read(memos[name]).runs):
            yield note(Topic.JOBS_STUCK.memo(name, snapshot.now, StuckRuns(runs)))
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
        return snapshot.unreachable(node) or _is_given_up(snapshot, settings, node)
    # A starting job is meant to wait for a node that is off; for long, if few are booted at a time.
    return (
        node.power is Power.POWERING_DOWN
        or node.down
        or (node.power is Power.OFF and phases == {Phase.COMPLETING})
    )


def _is_given_up(snapshot: Snapshot, settings: Settings, node: Node) -> bool:
    """True if its provisioner has ended it. A job that is ending on a node that answers is left to finish."""
    ours = node.name in settings.pool_of or node.name in snapshot.ledger.backing
    if ours or not node.given_up_by_provisioner:
        return False
    contact = snapshot.heartbeats.contacts.get(node.name) if snapshot.heartbeats else None
    return node.power is Power.ON and not (contact and contact.answer.heard)


def _clear(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, node: Node, jobs: Sequence[Job]
) -> Decision:
    target, gone = (
        Target.of_node(node.name),
        "does not answer" if node.power is Power.ON else "is powered down",
    )
    kept = f"job {jobs[0].id} {jobs[0].state}" if len(jobs) == 1 else f"{counted(len(jobs), 'job')} waiting"
    why = f"it {gone}, and has kept {kept} for over {duration(settings.jobs.stuck_after)}"
    given_up, theirs = _is_given_up(snapshot, settings, node), node.drain or node.erased_drain
    if given_up:
        why = f"its provisioner has given it up, and job {jobs[0].id} would wait on it for minutes"
    # Up to 23.11, a job that is being requeued when its node goes down ends up unplaceable.
    risky = any(job.may_be_requeueing for job in jobs)
    if risky and {settings.repairs.held_jobs, settings.repairs.cancel_and_requeue} != {"act"}:
        why += "; marking it down could stall a requeued job, and [repairs] forbids the cure for that"
        return Report("stuck-jobs", target, why, needs_person=True)
    return Action(
        Actions.CLEAR_JOBS,
        target,
        why,
        MarkDown(node, theirs.text if theirs and (node.drain or given_up) else _REASON),
        before=tuple(
            write for job in jobs if job.requeueable for write in _restart(snapshot, job, node, given_up)
        ),
        inference=Inference.VANISHED if node.power is Power.ON and not given_up else None,
        budget=None if given_up else Budget(f"clearings of {node.name}", _CLEARINGS_A_DAY, DAY),
        retry_delay=30,
    )


def _restart(snapshot: Snapshot, job: Job, node: Node, given_up: bool) -> Sequence[Write]:
    """A job that its node's provisioner requeued has lost its work. Any other was ending anyway."""
    if not (given_up and job.may_be_requeueing):
        return [hasten(snapshot, job, node.name)]
    return [*count_interruption(snapshot, job, "node lost"), restart_row(snapshot, job, node.name)]


def return_cleared_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Resume cleared nodes that are powered down. One that answers again goes through `node_repair`."""
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    for node in scheduler.nodes.values():
        ours = node.power is Power.OFF and node.drain and node.drain.text == _REASON
        if ours and node.name not in settings.pool_of and scheduler.is_idle(node):
            why = "its jobs are cleared, and it can be powered up afresh"
            yield Action(Actions.RETURN_CLEARED, Target.of_node(node.name), why, Resume(node), continues=True)


# No hold of ours is stranded, whoever made it and whatever [repairs] says.


def release_expired_holds(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    for call in expired_holds(snapshot.scheduler.jobs.values(), snapshot.now):
        if call.job.holder is Holder.US:
            what, why = Actions.RELEASE_OUR_HOLD, "nodetender's hold on it has expired"
        else:
            what, why = Actions.UNMARK, "it still carries the mark of a hold that is no longer nodetender's"
        yield Action(what, Target.of_job(call.job.id), why, call, continues=True)


def expired_holds(queue: Iterable[Job], now: float) -> list[Release]:
    """Where the hold is gone or a person has taken it over, the call only takes our mark away."""
    return [
        Release(job)
        for job in queue
        if job.claims and job.phase is not Phase.ENDED and all(claim.until <= now for claim in job.claims)
    ]
