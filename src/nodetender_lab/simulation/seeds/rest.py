"""What must be true once the faults have stopped: no leak, no stuck job, no stale entry, nothing held."""

from collections.abc import Iterator

from nodetender.model.members import Member
from nodetender.model.nodes import OUR_PREFIX
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.seeds.people import People
from nodetender_lab.simulation.slurm.state import Job

Unrest = Iterator[tuple[str, str]]  # a kind, and a sentence


def unrest(cluster: SimulatedCluster, people: People) -> Unrest:
    yield from _jobs(cluster, people)
    yield from _nodes(cluster, people)
    yield from _instances(cluster)
    yield from _ledger(cluster)


def _jobs(cluster: SimulatedCluster, people: People) -> Unrest:
    queue = cluster.slurmctld.queue

    def waits_for_a_person(job: Job) -> bool:
        if job in people.held or job in people.deferred:
            return True
        other = job.awaited
        return other is not None and other.state != "COMPLETED" and (other.ended or waits_for_a_person(other))

    done: set[Job] = set()
    for job, process in queue.runs:  # in the order of their starts
        if job.awaited and job.awaited not in done:
            yield "early dependent", f"job {job.id} ran before job {job.awaited.id} had done its work"
        if process.holds_daemon:
            yield "stopped daemon", f"the step daemon of job {job.id} is still stopped"
        done.update([job] if process.finished else [])
    for job in queue.submitted:
        if not job.ended and not (job.state == "PENDING" and waits_for_a_person(job)):
            yield "stuck job", f"job {job.id} is {job.shown_state} ({job.reason})"
        elif not job.ended and "held-until" in job.admin_comment:
            yield "hold", f"job {job.id} still carries our hold"
        elif job.ended and job.requeueable and job not in people.cancelled and job not in done:
            yield "lost job", f"job {job.id} ended {job.state} without having done its work"


def _nodes(cluster: SimulatedCluster, people: People) -> Unrest:
    for node in cluster.slurmctld.nodes.values():
        if theirs := people.drained.get(node):
            if not node.closed or not node.reason.startswith(theirs):
                yield "person's drain", f"{node.name} is no longer drained for {theirs!r}"
        elif node.closed and node.cloud and not node.reason.startswith(people.reasons):
            yield "closed node", f"{node.name} is still closed ({node.reason})"
        elif node.cloud and node.power == "ON" and not node.responds:
            yield "dead node", f"{node.name} is on, and no host is behind it"
        elif node.power == "POWERED_DOWN" and not node.closed and node.not_responding:
            yield "silent node", f"{node.name} is off and NOT_RESPONDING, so a reconfigure would strand it"
        elif node.power == "POWERED_DOWN" and not node.closed and node.reason.startswith(OUR_PREFIX):
            yield "stale reason", f"{node.name} is open, and still has the reason {node.reason!r}"


def _instances(cluster: SimulatedCluster) -> Unrest:
    alive, nodes = cluster.cloud.alive(), cluster.slurmctld.nodes
    for instance in alive:
        node = nodes[instance.node or ""]
        if node.power != "ON" or node.host is None or node.host.instance != instance.id:
            yield "leak", f"{instance.id} lives, and is not {node.name}"
    wanted = sum(pool.min_instances for pool in cluster.settings.pools.values())
    if not wanted <= len(alive) <= 2 * wanted:
        yield "instances", f"{len(alive)} instances live, where the pools keep {wanted}"
    live = {Member(each.node or "", each.address or "") for each in alive}
    if cluster.settings.hosts and cluster.files.members != live:
        yield "stale entry", f"the files list {sorted(cluster.files.members)}, not {sorted(live)}"


def _ledger(cluster: SimulatedCluster) -> Unrest:
    books = cluster.books.view()
    if (rows := {r.id for r in books.instances.values()}) != {each.id for each in cluster.cloud.alive()}:
        yield "open row", f"the ledger has open rows for {sorted(rows)}"
    for token in books.launches:
        yield "open launch", f"{token} is unresolved"
    out = {each.node for each in books.incidents.values() if each.ending is None}
    for name, node in cluster.slurmctld.nodes.items():
        if name in out and node.takes_jobs:
            yield "open incident", f"{name} takes jobs, and its incident is still open"
        elif name not in out and node.closed and not node.reason.startswith(OUR_PREFIX):
            yield "no incident", f"{name} is out of service ({node.reason}), and has no open incident"
    waiting = {job.id for job in cluster.slurmctld.queue.jobs.values() if job.state == "PENDING"}
    for kind, rows_of_kind in books.repairs.items():
        for subject in rows_of_kind.keys() - waiting:
            yield "open repair", f"{kind} {subject} is unfinished"
