"""A powered-down pool node is undrained exactly when its pool could launch it.

Left undrained, it would take a job that then waits in vain for the scheduler's boot time-out. Left drained,
as the scheduler leaves it after a failed boot, it would be lost to the pool for good. So would one that
counts as unreachable, as anybody's resume leaves it: Slurm passes it over from its next reconfigure or
restart on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.actions import Actions
from nodetender.model.calls import Park, PowerDownAgain, Resume, StartNow
from nodetender.model.decisions import Action, Decision, Note, Target, note
from nodetender.model.jobs import Job
from nodetender.model.nodes import DrainedBy, Node, Power, Purpose
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import TAKING_DOWN, Topic
from nodetender.rules.lost_nodes import taking_down
from nodetender.rules.supply import nodes_of, supply_of
from nodetender.settings.tables import Settings

_NOT_RETIRED = (None, Purpose.SET_ASIDE)
_FULL_SECONDS = 60  # how long after being full a pool still resumes no more nodes than it has room for
_MOST_AT_ONCE = 30  # undrained nodes taken out to be powered down again; SuspendRate may keep them waiting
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
        rationed = snapshot.memo(Topic.POOL_FULL, pool) and _waiting_jobs(snapshot.scheduler, spare)
        openings = room - sum(node.drain is None for node in spare) if rationed else len(spare)
        unreachable = _unreachable(snapshot, spare) if parks else set()
        for node in spare:
            if node.name in unreachable:
                yield _power_down_again(snapshot, node, pool)
            elif parks and snapshot.memo(Topic.RESTING, node.name):
                yield from _park(node, pool, "its last instance never booted")
            elif parks and (blocked or (node.drain and openings <= 0)):
                yield from _park(node, pool, obstacle)
            elif node.drain or _retired_by_us(node):
                openings -= node.drain is not None
                returned = Memo(Topic.NODES_RETURNED, pool, snapshot.now, snapshot.now + 10)
                target = Target.of_node(node.name, pool=pool)
                why = "it has no instance, and its pool can launch one"
                yield Action(Actions.RETURN, target, why, Resume(node), after=(returned,))
            elif parks and _has_stale_reason(node):
                why = "it is in service, and still shows why it was last drained"
                yield Action(Actions.CLEAR_REASON, Target.of_node(node.name, pool=pool), why, Resume(node))


def prompt_the_queue(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Touch a waiting job, which makes Slurm notice returned nodes now rather than in a minute."""
    for pool in settings.pools:
        memo = snapshot.memo(Topic.NODES_RETURNED, pool)
        if memo is None or snapshot.scheduler is None:
            continue
        yield note(Forget(memo))
        if waiting := _waiting_jobs(snapshot.scheduler, list(nodes_of(snapshot, settings, pool))):
            # Its age in the queue starts afresh, so take the job that has least to lose.
            job = max(waiting, key=lambda job: job.submitted_at or 0)
            job = job.task(job.tasks[0]) if job.tasks else job
            why = f"it waits for nodes, and some have returned to pool {pool}"
            yield Action(Actions.PROMPT, Target.of_job(job.id), why, StartNow(job), retry_delay=None)


def _is_spare(snapshot: Snapshot, node: Node) -> bool:
    if (
        node.powered
        or node.busy
        or node.leaving
        or (node.misregistered and node.drain and node.power is Power.POWERING_DOWN)  # that ends by itself
        or node.drained_by_others
        or node.drained_for(Purpose.SET_ASIDE)
    ):
        return False
    if node.drained_for(Purpose.STOPPED) and not all(view.counted for view in snapshot.providers.values()):
        return False  # its kept instance may be one that a lost ledger knew
    ledger = snapshot.ledger
    return node.name not in ledger.backing and node.name not in ledger.repairs_of(TAKING_DOWN)


def _unreachable(snapshot: Snapshot, spare: Sequence[Node]) -> set[str]:
    """The NOT_RESPONDING nodes to power down again now. Undrained ones may take jobs, so only some go."""
    nodes = [node for node in spare if node.power is Power.OFF and not node.reachable]
    room = max(_MOST_AT_ONCE - len(snapshot.ledger.repairs_of(TAKING_DOWN)), 0)
    opened = [node.name for node in nodes if node.drain is None]
    return {*opened[:room], *(node.name for node in nodes if node.drain)}


def _power_down_again(snapshot: Snapshot, node: Node, pool: str) -> Action:
    """Clear NOT_RESPONDING. The row keeps the node from being taken for a lost one meanwhile."""
    row = taking_down(snapshot, node, Actions.POWER_DOWN, pool)
    call = PowerDownAgain(node, Purpose.PARKED.reason("powering it down again, to clear NOT_RESPONDING"))
    target = Target.of_node(node.name, pool=pool)
    return Action(Actions.POWER_DOWN, target, _UNREACHABLE, call, after=(row,))


def _has_stale_reason(node: Node) -> bool:
    """True if it shows an old reason that is not a person's, which may be all that is left of a drain."""
    stale = node.erased_drain
    return (
        node.power is Power.OFF and node.reachable and stale is not None and stale.by is not DrainedBy.OTHER
    )


def _retired_by_us(node: Node) -> bool:
    """True if we terminated its instance, so that its name need not wait out SuspendTimeout."""
    erased = node.erased_drain
    return node.power is Power.POWERING_DOWN and erased is not None and erased.purpose not in _NOT_RETIRED


def _park(node: Node, pool: str, why: str) -> Iterator[Action]:
    reason = Purpose.PARKED.reason(why)
    if node.down or node.drain is None or node.drain.text != reason:
        yield Action(Actions.PARK, Target.of_node(node.name, pool=pool), why, Park(node, reason))


def _remember_fullness(snapshot: Snapshot, pool: str, full: bool) -> Iterator[Note]:
    memo = snapshot.memo(Topic.POOL_FULL, pool)
    if full and (memo is None or memo.until is not None):
        yield note(Memo(Topic.POOL_FULL, pool, snapshot.now))
    elif not full and memo and memo.until is None:
        yield note(replace(memo, until=snapshot.now + _FULL_SECONDS))


def _waiting_jobs(scheduler: SchedulerView, nodes: Sequence[Node]) -> list[Job]:
    partitions = {partition for node in nodes for partition in node.partitions}
    waiting = (job for job in scheduler.jobs.values() if job.waits_for_nodes and job.leader is None)
    return [job for job in waiting if partitions.intersection(job.partitions)]
