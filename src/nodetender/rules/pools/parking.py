"""A powered-down pool node is open exactly when its pool could launch it.

Left open, it would take a job that then waits in vain for the scheduler's boot time-out. Left closed, as
the scheduler leaves it after a failed boot, it would be lost to the pool for good.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.decisions import Action, Decision, Note, Target, note
from nodetender.model.job_calls import StartNow
from nodetender.model.jobs import Job
from nodetender.model.node_calls import Park, Reopen
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.pools.lost_nodes import TAKING_DOWN
from nodetender.rules.pools.supply import RESTING, nodes_of, supply_of
from nodetender.settings.root import Settings

_NOT_RETIRED = (None, Purpose.SET_ASIDE)
_FULL = "pool full"
_RETURNED = "nodes returned"
_FULL_SECONDS = 60  # how long after being full a pool still opens no more nodes than it has room for


def park_and_return(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    parks = snapshot.scheduler.wakes_nodes
    for pool in settings.pools:
        supply = supply_of(snapshot, settings, pool)
        spare = [node for node in nodes_of(snapshot, settings, pool) if _is_spare(snapshot, node)]
        room = supply.room - len(supply.unserved)
        yield from _remember_fullness(snapshot, pool, room <= 0)
        obstacle = supply.obstacle or f"pool {pool} is at max_instances"
        blocked = supply.obstacle is not None or room <= 0
        rationed = snapshot.memo(_FULL, pool) and _waiting_jobs(snapshot.scheduler, spare)
        openings = room - sum(node.closure is None for node in spare) if rationed else len(spare)
        for node in spare:
            if parks and snapshot.memo(RESTING, node.name):
                yield from _park(node, pool, "its last instance never booted")
            elif parks and (blocked or (node.closure and openings <= 0)):
                yield from _park(node, pool, obstacle)
            elif node.closure or _retired_by_us(node):
                openings -= node.closure is not None
                returned = Memo(_RETURNED, pool, snapshot.now, snapshot.now + 10)
                target = Target.of_node(node.name, pool=pool)
                why = "it has no instance, and its pool can launch one"
                yield Action("return", target, why, "lost_nodes", Reopen(node), after=(returned,))


def prompt_the_queue(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Slurm would take up to a minute to notice that nodes are back. A change to any job makes it look."""
    for pool in settings.pools:
        memo = snapshot.memo(_RETURNED, pool)
        if memo is None or snapshot.scheduler is None:
            continue
        yield note(Forget(memo))
        if waiting := _waiting_jobs(snapshot.scheduler, list(nodes_of(snapshot, settings, pool))):
            # Its age in the queue starts afresh, so take the job that has least to lose.
            job = max(waiting, key=lambda job: job.submitted_at or 0)
            why = f"it waits for nodes, and some have returned to pool {pool}"
            yield Action("prompt", Target.of_job(job.id), why, "lost_nodes", StartNow(job), patience=None)


def _is_spare(snapshot: Snapshot, node: Node) -> bool:
    if (
        node.powered
        or node.busy
        or node.leaving
        or node.closed_by_others
        or node.closed_for(Purpose.SET_ASIDE)
    ):
        return False
    ledger = snapshot.ledger
    return node.name not in ledger.backing and node.name not in ledger.repairs_of(TAKING_DOWN)


def _retired_by_us(node: Node) -> bool:
    """Its instance is known to be gone, so the name need not wait out the scheduler's time for that."""
    erased = node.erased_closure
    return node.power is Power.RELEASED and erased is not None and erased.purpose not in _NOT_RETIRED


def _park(node: Node, pool: str, why: str) -> Iterator[Action]:
    reason = Purpose.PARKED.reason(why)
    if node.down or node.closure is None or node.closure.text != reason:
        yield Action("park", Target.of_node(node.name, pool=pool), why, "launches", Park(node, reason))


def _remember_fullness(snapshot: Snapshot, pool: str, full: bool) -> Iterator[Note]:
    memo = snapshot.memo(_FULL, pool)
    if full and (memo is None or memo.until is not None):
        yield note(Memo(_FULL, pool, snapshot.now))
    elif not full and memo and memo.until is None:
        yield note(replace(memo, until=snapshot.now + _FULL_SECONDS))


def _waiting_jobs(scheduler: SchedulerView, nodes: Sequence[Node]) -> list[Job]:
    partitions = {partition for node in nodes for partition in node.partitions}
    waiting = (job for job in scheduler.jobs.values() if job.waits_for_nodes and job.leader is None)
    return [job for job in waiting if partitions.intersection(job.partitions)]
