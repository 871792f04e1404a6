"""A job whose node was given up by the scheduler or by another provisioner is interrupted all the same."""

from collections.abc import Iterator

from nodetender.model.decisions import Decision, LookAgain, Target, note
from nodetender.model.jobs import Job, PastRun, Phase
from nodetender.model.nodes import Node
from nodetender.model.snapshot import Snapshot
from nodetender.rules.jobs import tally
from nodetender.rules.jobs.restarts import RESTART, begin_restart
from nodetender.settings.root import Settings


def notice_other_losses(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    under_way = snapshot.ledger.repairs_of(RESTART)
    for job in snapshot.scheduler.jobs.values():
        run = job.past_run
        if run is None or run.started_at is None or job.phase is not Phase.PENDING:
            continue
        if (job.leader or job.id) in under_way or tally.interruptions_of(
            snapshot, job
        ).last_run >= job.restarts - 1:
            continue
        if (eviction := snapshot.scheduler.evictions.get(job.id)) and eviction.run == job.restarts - 1:
            continue  # an evacuation has its own books
        if node := _lost_node(snapshot, job, run):
            target, why = Target.of_job(job.id, node.name), "the node went down"
            yield note(
                *tally.count(snapshot, job, target, run.started_at, why, "node lost"),
                begin_restart(snapshot, snapshot.scheduler, job, node.name, job.submitted_at),
            )
            yield LookAgain(0)


def _lost_node(snapshot: Snapshot, job: Job, run: PastRun) -> Node | None:
    records = (snapshot.ledger.backing.get(name) for name in run.nodes)
    if any(record and not record.alive for record in records):
        return None  # the pool's own rules tell that story, with the provider's reason
    nodes = (snapshot.node(name) for name in run.nodes)
    return next((node for node in nodes if node and tally.was_lost_with(job, node)), None)
