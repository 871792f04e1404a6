"""While a pool node's jobs are saving their work, their next node boots."""

from collections.abc import Iterator, Sequence

from nodetender.model.decisions import Action, Decision, Target, note
from nodetender.model.jobs import Job, Phase
from nodetender.model.node_calls import PowerUp
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Memo
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.pools.supply import nodes_of, supply_of
from nodetender.settings.root import Settings

_REPLACED = "replaced"
_REMEMBERED = 900


def power_up_replacements(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    leaving: dict[str, dict[str, list[Job]]] = {}
    for name, job in _jobs_about_to_move(snapshot, scheduler):
        record = snapshot.ledger.backing.get(name)
        if record and name in settings.pool_of and not snapshot.memo(_REPLACED, record.id):
            leaving.setdefault(settings.pool_of[name], {}).setdefault(name, []).append(job)
    for pool, jobs_by_node in leaving.items():
        yield from _replace(snapshot, settings, pool, jobs_by_node)


def _jobs_about_to_move(snapshot: Snapshot, scheduler: SchedulerView) -> Iterator[tuple[str, Job]]:
    """With each node that it is losing. Once a job is pending, the scheduler finds it a node by itself."""
    for name, eviction in scheduler.evictions.items():
        job = scheduler.jobs[name]
        in_that_run = job.restarts == eviction.run or (
            job.phase is Phase.COMPLETING and job.restarts == eviction.run + 1
        )
        if job.requeueable and job.holds_nodes and in_that_run and snapshot.now < eviction.deadline:
            for part in scheduler.components_of(job):
                yield from ((each, part) for each in part.nodes if (n := snapshot.node(each)) and n.closure)


def _replace(
    snapshot: Snapshot, settings: Settings, pool: str, jobs_by_node: dict[str, list[Job]]
) -> Iterator[Decision]:
    supply = supply_of(snapshot, settings, pool)
    room = 0 if supply.obstacle else supply.room - len(supply.unserved)
    promised = {
        memo.text
        for memo in snapshot.ledger.memos.get(_REPLACED, {}).values()
        if memo.at > snapshot.now - 120
    }
    free = [
        node
        for node in nodes_of(snapshot, settings, pool)
        if not (node.closure or node.busy or node.leaving or node.in_maintenance or node.name in promised)
    ]
    ready = [node for node in free if node.powered]
    off = [node for node in free if node.power is Power.OFF and node.name not in snapshot.ledger.backing]
    for name, jobs in jobs_by_node.items():
        spare = _take(ready, jobs) or (_take(off, jobs) if room > 0 else None)
        if spare is None:
            continue
        instance = snapshot.ledger.backing[name].id
        memo = Memo(_REPLACED, instance, snapshot.now, snapshot.now + _REMEMBERED, spare.name)
        if spare.powered:
            yield note(memo)
        else:
            room -= 1
            why = f"{name} is being evacuated, and its jobs will need a node"
            target = Target.of_node(spare.name, pool=pool)
            yield Action("power-up", target, why, "evacuations", PowerUp(spare), after=(memo,))


def _take(nodes: list[Node], jobs: Sequence[Job]) -> Node | None:
    partitions = {partition for job in jobs for partition in job.partitions}
    index = next((i for i, node in enumerate(nodes) if not partitions.isdisjoint(node.partitions)), None)
    return None if index is None else nodes.pop(index)
