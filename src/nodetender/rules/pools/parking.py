"""A powered-down pool node is open exactly when its pool could launch it.

Left open, it would take a job that then waits in vain for the scheduler's boot time-out. Left closed, as
the scheduler leaves it after a failed boot, it would be lost to the pool for good. So would one that counts
as unreachable, as anybody's resume leaves it: Slurm passes it over from its next reconfigure or restart on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.decisions import Action, Decision, Note, Target, note
from nodetender.model.job_calls import StartNow
from nodetender.model.jobs import Job
from nodetender.model.node_calls import Park, PowerDownAgain, Reopen
from nodetender.model.nodes import Closer, Node, Power, Purpose
from nodetender.model.records import Forget, Memo, Repair
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.pools.lost_nodes import TAKING_DOWN
from nodetender.rules.pools.supply import RESTING, nodes_of, supply_of
from nodetender.settings.root import Settings

_NOT_RETIRED = (None, Purpose.SET_ASIDE)
_FULL = "pool full"
_RETURNED = "nodes returned"
_FULL_SECONDS = 60  # how long after being full a pool still opens no more nodes than it has room for
_MOST_AT_ONCE = 30  # open nodes taken out to be powered down again; SuspendRate may keep them waiting
_UNREACHABLE = "it is off and marked as not responding, which only a power-down clears"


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
        unreachable = _unreachable(snapshot, spare) if parks else set()
        for node in spare:
            if node.name in unreachable:
                yield _power_down_again(snapshot, node, pool)
            elif parks and snapshot.memo(RESTING, node.name):
                yield from _park(node, pool, "its last instance never booted")
            elif parks and (blocked or (node.closure and openings <= 0)):
                yield from _park(node, pool, obstacle)
            elif node.closure or _retired_by_us(node):
                openings -= node.closure is not None
                returned = Memo(_RETURNED, pool, snapshot.now, snapshot.now + 10)
                target = Target.of_node(node.name, pool=pool)
                why = "it has no instance, and its pool can launch one"
                yield Action("return", target, why, "lost_nodes", Reopen(node), after=(returned,))
            elif parks and _has_stale_reason(node):
                why = "it is open, and still shows why it was last closed"
                yield Action("reopen", Target.of_node(node.name, pool=pool), why, "lost_nodes", Reopen(node))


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
            job = job.task(job.tasks[0]) if job.tasks else job
            why = f"it waits for nodes, and some have returned to pool {pool}"
            yield Action("prompt", Target.of_job(job.id), why, "lost_nodes", StartNow(job), patience=None)


def _is_spare(snapshot: Snapshot, node: Node) -> bool:
    if (
        node.powered
        or node.busy
        or node.leaving
        or (node.misregistered and node.closure and node.power is Power.RELEASED)  # that ends by itself
        or node.closed_by_others
        or node.closed_for(Purpose.SET_ASIDE)
    ):
        return False
    if node.closed_for(Purpose.STOPPED) and not all(view.counted for view in snapshot.providers.values()):
        return False  # its kept instance may be one that a lost ledger knew
    ledger = snapshot.ledger
    return node.name not in ledger.backing and node.name not in ledger.repairs_of(TAKING_DOWN)


def _unreachable(snapshot: Snapshot, spare: Sequence[Node]) -> set[str]:
    """Those whose turn it is. An open one may still be able to take jobs, so they do not all go at once."""
    nodes = [node for node in spare if node.power is Power.OFF and not node.reachable]
    room = max(_MOST_AT_ONCE - len(snapshot.ledger.repairs_of(TAKING_DOWN)), 0)
    opened = [node.name for node in nodes if node.closure is None]
    return {*opened[:room], *(node.name for node in nodes if node.closure)}


def _power_down_again(snapshot: Snapshot, node: Node, pool: str) -> Action:
    """The row keeps it from being taken for a lost node meanwhile. It returns as any other that is down."""
    data = {"repair": "lost_nodes", "pool": pool}
    row = Repair(TAKING_DOWN, node.name, "down", snapshot.now, snapshot.now, data)
    call = PowerDownAgain(node, Purpose.PARKED.reason("powering it down again, to clear NOT_RESPONDING"))
    target = Target.of_node(node.name, pool=pool)
    return Action("power-down", target, _UNREACHABLE, "lost_nodes", call, after=(row,))


def _has_stale_reason(node: Node) -> bool:
    """A person's may be all that is left of a drain that Slurm erased, so it stays."""
    stale = node.erased_closure
    return node.power is Power.OFF and node.reachable and stale is not None and stale.by is not Closer.OTHER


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
