"""How one node, job, instance or pool is now, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodetender.hostlists import fold
from nodetender.ledger.queries import InstanceHistory
from nodetender.model.decisions import TargetKind
from nodetender.model.jobs import Holder, Job
from nodetender.model.nodes import DrainedBy, Node
from nodetender.model.records import InstanceRecord
from nodetender.model.state import Topic
from nodetender.rules.lemons import tally_of
from nodetender.text import counted, duration, local_time
from nodetender.views.present import CurrentState, NodeState
from nodetender.views.sentences import subject

_DRAINERS = {DrainedBy.US: "nodetender", DrainedBy.SCHEDULER: "The scheduler", DrainedBy.OTHER: "Somebody"}


def portrait(
    present: CurrentState, kind: TargetKind, name: str, instances: Sequence[InstanceHistory]
) -> Iterator[str]:
    records = [entry.record for entry in instances]
    if kind is TargetKind.NODE:
        yield from _node(present, name)
        yield from (_instance(record) for record in records if record.open)
    elif kind is TargetKind.JOB:
        yield from _job(present, name)
    elif kind is TargetKind.INSTANCE:
        yield from map(_instance, records)
    else:
        pool, existing = present.settings.pools[name], present.standing.instances.get(name, 0)
        instance_count = f"{counted(existing, 'instance')} of at most {pool.cap:,}"
        yield f"Pool {name} has {instance_count}, for {fold(pool.nodes)}"


def parts_of(present: CurrentState, name: str) -> list[Job]:
    """The job of that id, or the tasks of that array, or the components of that heterogeneous job."""
    parts = [job for job in present.jobs.values() if name in (job.id, job.leader, job.array)]
    return parts or ([present.jobs[name]] if name in present.jobs else [])  # a task in a group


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
        yield f'{_DRAINERS[drain.by]} closed it to new jobs{when}: "{drain.text}"'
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


def _job(present: CurrentState, name: str) -> Iterator[str]:
    parts = parts_of(present, name)
    if not parts:
        known = present.scheduler is not None
        yield f"The scheduler no longer lists job {name}" if known else f"The state of job {name} is unknown"
        return
    job = parts[0]
    counts: Counter[str] = Counter()
    for part in parts:
        counts[part.state] += part.size
    if counts.total() > 1:
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        yield f"Job {name} of {job.user} has {counts.total():,} parts: {states}"
        return
    where = f"on {fold(job.nodes)}" if job.nodes else f"in partition {', '.join(job.partitions)}"
    code = "" if job.exit_code is None else f", with exit code {job.exit_code}"
    yield f"Job {job.id} of {job.user} is {job.state} {where}{code}"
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


def _instance(record: InstanceRecord) -> str:
    facts = ", ".join(filter(None, (record.node, str(record.offering), record.address)))
    named = f"{record.id} ({facts})" if facts else record.id
    text = f"Instance {named} was launched at {local_time(record.launched_at)}"
    if record.ended_at is None:
        return f"{text} and is {record.state}" + (f": {record.trouble}" if record.trouble else "")
    life = duration(max(record.ended_at - record.launched_at, 0))
    return f"{text} and ended {life} later: {record.end_reason}"
