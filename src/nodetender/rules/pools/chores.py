"""What one scheduler does by itself, and another has to be told. The view says which it is."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.decisions import Action, Decision, Kind, LookAgain, Target, note
from nodetender.model.jobs import Phase
from nodetender.model.node_calls import PowerDown, Reopen
from nodetender.model.nodes import Power, Purpose
from nodetender.model.snapshot import Snapshot
from nodetender.rules.books.runs import REQUEUED
from nodetender.rules.jobs import tally
from nodetender.rules.jobs.restarts import RESTART, begin_restart
from nodetender.rules.pools.lost_nodes import TAKING_DOWN
from nodetender.settings.root import Settings

_CLOSING_SECONDS = 15  # a closure is noted a moment before it is in force
_EVACUATED = (Purpose.EVACUATING, Purpose.RETIRING, Purpose.BY_HAND)


def give_up_on_late_boots(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or snapshot.scheduler.wakes_nodes:
        return
    under_way = snapshot.ledger.repairs_of(TAKING_DOWN)
    for name, pool in settings.pool_of.items():
        node = snapshot.node(name)
        if node and node.power is Power.WANTED and node.down and name not in under_way:
            target = Target.of_node(name, snapshot.ledger.backing.get(name), pool)
            yield Action("power-down", target, "it has not come up in time", "lost_nodes", PowerDown(node))


def forget_lifted_closures(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Otherwise a person's next closure of the node would pass for ours."""
    if snapshot.scheduler is None or snapshot.scheduler.keeps_reasons:
        return
    for node in snapshot.scheduler.nodes.values():
        lifted = node.erased_closure
        if lifted and node.understood and snapshot.now - (lifted.since or 0) > _CLOSING_SECONDS:
            target = Target.of_node(node.name, snapshot.ledger.backing.get(node.name))
            why = f"somebody has reopened it, which ends the closure ({lifted.text})"
            yield Action("reopen", target, why, "lost_nodes", Reopen(node), continues=True)


def record_evacuated_runs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """With no eviction kept beside the job, the sign is a run that was requeued from an evacuated node."""
    scheduler = snapshot.scheduler
    if scheduler is None or scheduler.keeps_evictions:
        return
    under_way = snapshot.ledger.repairs_of(RESTART)
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if node is None or not node.closed_for(*_EVACUATED):
            continue
        for run in snapshot.ledger.runs.get(record.key, ()):
            job = scheduler.jobs.get(run.job)
            if job and run.state == REQUEUED and run.ended_at == snapshot.now and job.id not in under_way:
                cut = replace(job, phase=Phase.RUNNING, restarts=run.restarts, nodes=(name,))
                target = Target(Kind.JOB, job.id, name, record.id, record.pool)
                books = tally.count(snapshot, cut, target, run.started_at, "it was evacuated", "evacuated")
                yield note(*books, begin_restart(snapshot, scheduler, cut, name))
                yield LookAgain(0)
