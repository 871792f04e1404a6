"""Steps that Slurm takes by itself and Grid Engine does not."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.actions import Actions
from nodetender.model.calls import PowerDown, Resume
from nodetender.model.decisions import Action, Decision, LookAgain, Target, note
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Power, Purpose
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import RESTART, TAKING_DOWN
from nodetender.rules.interruptions import LostRun, record_interruption
from nodetender.rules.sync_records import REQUEUED
from nodetender.settings.tables import Settings

_DRAINING_SECONDS = 15  # a drain is noted a moment before it is in force
_EVACUATED = (Purpose.EVACUATING, Purpose.RETIRING, Purpose.BY_HAND)


def give_up_on_late_boots(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or snapshot.scheduler.wakes_nodes:
        return
    under_way = snapshot.ledger.repairs_of(TAKING_DOWN)
    for name, pool in settings.pool_of.items():
        node = snapshot.node(name)
        if node and node.power is Power.POWERING_UP and node.down and name not in under_way:
            target = Target.of_node(name, snapshot.ledger.backing.get(name), pool)
            yield Action(Actions.POWER_DOWN, target, "it has not come up in time", PowerDown(node))


def forget_lifted_drains(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Drop our note of a drain that a person has lifted, or their next drain would pass for ours."""
    if snapshot.scheduler is None or snapshot.scheduler.keeps_reasons:
        return
    for node in snapshot.scheduler.nodes.values():
        lifted = node.erased_drain
        if lifted and node.understood and snapshot.now - (lifted.since or 0) > _DRAINING_SECONDS:
            target = Target.of_node(node.name, snapshot.ledger.backing.get(node.name))
            why = f"somebody has reopened it, which ends the closure ({lifted.text})"
            yield Action(Actions.CLEAR_REASON, target, why, Resume(node), continues=True)


def record_evacuated_runs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Record runs that were requeued from an evacuated node: Grid Engine keeps no mark of that."""
    scheduler = snapshot.scheduler
    if scheduler is None or scheduler.keeps_evictions:
        return
    under_way = snapshot.ledger.repairs_of(RESTART)
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if node is None or not node.drained_for(*_EVACUATED):
            continue
        for run in snapshot.ledger.runs.get(record.key, ()):
            job = scheduler.jobs.get(run.job)
            if job and run.state == REQUEUED and run.ended_at == snapshot.now and job.id not in under_way:
                cut = replace(job, phase=Phase.RUNNING, restarts=run.restarts, nodes=(name,))
                target, why = Target.of_job(job.id, name, record), f"it was on {name}: it was evacuated"
                lost = LostRun(cut, target, why, run.started_at, cause="evacuated")
                yield note(*record_interruption(snapshot, lost))
                yield LookAgain(0)
