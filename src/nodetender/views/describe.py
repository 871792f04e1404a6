"""How one node, job, instance or pool is now, in sentences."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from nodetender.hostlists import fold
from nodetender.ledger.queries import InstanceHistory
from nodetender.model.decisions import TargetKind
from nodetender.model.jobs import Holder, Job, Phase
from nodetender.model.nodes import DrainedBy, MaintenanceWindow, Node
from nodetender.model.records import InstanceRecord
from nodetender.model.state import Topic
from nodetender.rules.lemons import tally_of
from nodetender.text import counted, duration, local_time
from nodetender.views.job_ids import QuotedJob
from nodetender.views.present import CurrentState, NodeState
from nodetender.views.sentences import subject

_DRAINERS = {DrainedBy.US: "nodetender", DrainedBy.SCHEDULER: "The scheduler", DrainedBy.OTHER: "Somebody"}


_WAITS = {
    "Resources": "the nodes that it needs are busy or out of service",
    "Priority": "other jobs come first",
    "Dependency": "a job that it depends on has not ended",
    "DependencyNeverSatisfied": "a job that it depends on did not end as required, so it never starts",
    "BeginTime": "its start time has not come",
    "JobHeldUser": "its owner holds it",
    "JobHeldAdmin": "it is held",
    "JobArrayTaskLimit": "its array has as many tasks running as it allows",
    "ReqNodeNotAvail": "a node that it needs is out of service or reserved",
    "Nodes": "the nodes that it needs are out of service or reserved",
    "PartitionDown": "its partition is down",
    "PartitionTimeLimit": "its time limit is longer than its partition allows",
}


def portrait(
    present: CurrentState, kind: TargetKind, name: str, instances: Sequence[InstanceHistory]
) -> Iterator[str]:
    """Of anything but a job."""
    records = [entry.record for entry in instances]
    if kind is TargetKind.NODE:
        yield from _node(present, name)
        yield from (_instance(record) for record in records if record.open)
        yield from (window(each, present.now) for each in present.maintenance_to_come if name in each.nodes)
    elif kind is TargetKind.INSTANCE:
        yield from map(_instance, records)
    else:
        pool, existing = present.settings.pools[name], present.standing.instances.get(name, 0)
        instance_count = f"{counted(existing, 'instance')} of at most {pool.cap:,}"
        if present.unseen:
            instance_count = f"at most {counted(pool.cap, 'instance')}"
        yield f"Pool {name} has {instance_count}, for {fold(pool.nodes)}"


def window(coming: MaintenanceWindow, now: float) -> str:
    end = f", and ends at {local_time(coming.until)}" if coming.until else ""
    begins = f"begins in {duration(coming.since - now)}, at {local_time(coming.since)}{end}"
    return f"Maintenance reservation {coming.name} on {fold(coming.nodes, 80)} {begins}"


def restraints(present: CurrentState, kind: TargetKind, name: str) -> Iterator[str]:
    """The reasons for doing nothing that leave no trace, because no action is even proposed."""
    troubled = False
    if kind is TargetKind.NODE and (node := present.nodes.get(name)):
        troubled = present.states[name] in (NodeState.NEEDS_PERSON, NodeState.DOWN)
        yield from _node_restraints(present, node)
    elif kind is TargetKind.JOB and (job := present.jobs.get(name)):
        troubled = job.held or job.in_requeue_delay
        if job.holder is Holder.OTHER:
            yield "Whoever held it must release it: nodetender never undoes another's hold"
        if not job.requeueable and job.ended_at is None:
            yield "It cannot be requeued, so it ends if it loses a node"
    modes = present.settings.repairs.model_dump()
    if troubled and (off := [repair for repair, mode in modes.items() if mode == "off"]):
        yield f"These repairs are off in the settings: {', '.join(off)}"


def _node_restraints(present: CurrentState, node: Node) -> Iterator[str]:
    scope = present.settings.scope
    limited = scope.nodes is not None or scope.partitions is not None
    inside = node.name in (scope.nodes or ()) or set(node.partitions) & set(scope.partitions or ())
    if limited and not inside:
        yield "It is outside [scope], so nodetender leaves it alone"
    if node.drained_by_others:
        yield "Whoever drained it must return it: nodetender never undoes another's drain"
    if node.in_maintenance:
        yield "It is in a maintenance reservation, so nodetender leaves it alone"


def _node(present: CurrentState, name: str) -> Iterator[str]:
    node, pool = present.nodes.get(name), present.settings.pool_of.get(name)
    if node is None or present.scheduler is None:
        yield (
            f"The scheduler does not list {name}" if present.scheduler else f"The state of {name} is unknown"
        )
        return
    state = present.states[name]
    place = f"pool {pool}" if pool else f"partition {', '.join(node.partitions)}" if node.partitions else ""
    verb = "" if state is NodeState.NEEDS_PERSON else "is "
    yield f"{name}{f', in {place},' if place else ''} {verb}{state}"
    if drain := node.drain:
        when = f" {duration(max(present.now - drain.since, 0))} ago" if drain.since else ""
        yield f'{_DRAINERS[drain.by]} took it out of service{when}: "{drain.text}"'
    if (report := node.current_report) and report.notice:
        deadline = report.notice.deadline
        yield f"It has had a notice ({report.notice.kind})" + (
            f" for {local_time(deadline)}" if deadline else ""
        )
    record = present.standing.memos_of(Topic.NODE_RECORD).get(name)
    if (tally := tally_of(record, present.settings.lemons, present.now)).faults:
        yield f"It has had {tally}"
    if jobs := present.scheduler.jobs_on(name):
        yield f"It holds {subject(TargetKind.JOB, [f'{job.id} ({job.user})' for job in jobs])}"


def job_portrait(present: CurrentState, quoted: QuotedJob) -> Iterator[str]:
    name, parts = quoted.name, quoted.listed
    if not parts:
        yield from _forgotten_job(present, quoted)
        return
    job = parts[0]
    counts: Counter[str] = Counter()
    for part in parts:
        counts[part.state] += part.size
    if counts.total() > 1:
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        yield f"Job {name} of {job.user} has {counts.total():,} parts: {states}"
        if waiting := next((part for part in parts if part.phase is Phase.PENDING and part.reason), None):
            yield f"Job {waiting.id} {_wait(waiting)}"
        return
    where = f"on {fold(job.nodes)}" if job.nodes else f"in partition {', '.join(job.partitions)}"
    verb = "ended as" if job.phase is Phase.ENDED else "is"
    yield f"Job {job.id} of {job.user} {verb} {job.state} {where}{exit_in_words(job.state, job.exit_code)}"
    if name != job.id and not job.tasks:
        yield f"Its own number is {job.raw_id}" if job.array else f"It is component {name}"
    yield from _circumstances(present, job)


def _circumstances(present: CurrentState, job: Job) -> Iterator[str]:
    if job.phase is Phase.PENDING and not job.reason:
        yield "The scheduler has not yet given a reason for its wait"
    elif job.phase is Phase.PENDING:
        yield f"It {_wait(job)}"
        if job.reason.startswith(("ReqNodeNotAvail", "Nodes", "Reserv")):
            yield from (window(each, present.now) for each in present.maintenance_to_come)
    if job.garbled:
        yield f"nodetender leaves it alone, since {job.garbled}"
    if job.held_until:
        yield f"nodetender holds it, until {local_time(job.held_until)} at the latest"
    elif job.held:
        yield f"The scheduler holds it ({job.stall})" if job.stall else "It is held"
    if job.moved:
        yield f"It was moved there from {', '.join(job.moved.source)}: {job.moved.cause}"
    if job.in_requeue_delay:
        yield "It is sitting out the scheduler's requeue delay"
    if job.restarts:
        yield f"It has been requeued {'once' if job.restarts == 1 else f'{job.restarts} times'}"
    if job.interruptions.count and present.unseen:
        yield f'nodetender has noted on it why it was last interrupted: "{job.interruptions.cause}"'


def exit_in_words(state: str, code: int | None) -> str:
    """The scheduler gives 0 for a job that never got to exit."""
    return f", with exit code {code}" if code or (code == 0 and state == "COMPLETED") else ""


def _wait(job: Job) -> str:
    meaning = _WAITS.get(re.split(r"\W", job.reason)[0])
    said = f'gives the reason "{job.reason}"'
    return f"waits because {meaning}; the scheduler {said}" if meaning else f"waits, and the scheduler {said}"


def _forgotten_job(present: CurrentState, quoted: QuotedJob) -> Iterator[str]:
    name, latest = quoted.name, {run.job: run for run in quoted.accounted}
    if present.scheduler is None:
        yield f"The state of job {name} is unknown"
    elif not latest:
        yield f"The scheduler no longer lists job {name}"
    elif len(latest) > 1:
        states = ", ".join(f"{n:,} {state}" for state, n in Counter(r.state for r in latest.values()).items())
        yield f"Job {name} of {quoted.accounted[-1].user} had {len(latest):,} parts: {states}"
    else:
        run = quoted.accounted[-1]
        where, when = (
            f" on {run.nodes}" * bool(run.nodes),
            f" at {local_time(run.ended_at)}" if run.ended_at else "",
        )
        code = exit_in_words(run.state, run.exit_code)
        yield f"Job {run.job} of {run.user} ended as {run.state}{where}{when}{code}"
    if latest:
        yield "The scheduler no longer lists it, so that is from its accounting"
    if quoted.trouble:
        yield f"The scheduler's accounting cannot be read: {quoted.trouble}"


def _instance(record: InstanceRecord) -> str:
    facts = ", ".join(filter(None, (record.node, str(record.offering), record.address)))
    named = f"{record.id} ({facts})" if facts else record.id
    text = f"Instance {named} was launched at {local_time(record.launched_at)}"
    if record.ended_at is None:
        return f"{text} and is {record.state}" + (f": {record.trouble}" if record.trouble else "")
    life = duration(max(record.ended_at - record.launched_at, 0))
    return f"{text} and ended {life} later: {record.end_reason}"
