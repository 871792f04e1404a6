"""Where a waiting job could start now.

Only the scheduler knows all that a job needs, so this is a cautious guess: a node with enough free CPUs has
room for one job, and the next pass sees what that has left of it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from math import ceil, inf

from nodetender.model.jobs import Job
from nodetender.model.nodes import Node, Power
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.supply import supply_of
from nodetender.settings.tables import Settings


class FreeNodes:
    def __init__(self, snapshot: Snapshot, scheduler: SchedulerView, settings: Settings) -> None:
        self._free: dict[str, dict[str, Node]] = defaultdict(dict)  # by partition and name
        for node in _usable(snapshot, scheduler, settings):
            for partition in node.partitions:
                self._free[partition][node.name] = node
        self._all = {partition: dict(nodes) for partition, nodes in self._free.items()}
        self._too_large: set[tuple[str, int, int, bool]] = set()  # so that a long queue costs one walk
        self._fits: dict[tuple[str, int, int], bool] = {}
        for job in scheduler.jobs.values():  # those that wait there already come first
            if job.waits_for_nodes or (job.in_requeue_delay and not job.held):
                for _ in range(job.size):
                    if not self.take(job, job.partitions):
                        break

    def has_room(self, job: Job, partitions: Sequence[str]) -> bool:
        """For it alone, whatever else waits."""
        for partition in partitions:
            if (key := (partition, job.node_count, job.cpus)) not in self._fits:
                self._fits[key] = bool(_chosen(job, self._all.get(partition, {}), idle_only=False))
            if self._fits[key]:
                return True
        return False

    def take(self, job: Job, partitions: Sequence[str], *, idle_only: bool = False) -> bool:
        """Set nodes aside for it, if there are any."""
        for partition in partitions:
            if (key := (partition, job.node_count, job.cpus, idle_only)) in self._too_large:
                continue
            if chosen := _chosen(job, self._free[partition], idle_only=idle_only):
                for node in chosen:
                    for each in node.partitions:
                        del self._free[each][node.name]
                return True
            self._too_large.add(key)
        return False


def _chosen(job: Job, nodes: dict[str, Node], *, idle_only: bool) -> list[Node]:
    share = ceil(job.cpus / job.node_count)
    suited = (node for node in nodes.values() if _free_cpus(node) >= share and not (idle_only and node.busy))
    if len(chosen := list(islice(suited, job.node_count))) == job.node_count:
        return chosen
    # A job that names only its tasks is listed with one node, however many it takes.
    chosen, cpus = [], 0.0
    for node in (node for node in nodes.values() if not node.busy):
        chosen.append(node)
        cpus += _free_cpus(node)
        if cpus >= job.cpus and len(chosen) >= job.node_count:
            return chosen
    return []


def _free_cpus(node: Node) -> float:
    return (0 if node.busy else inf) if node.free_cpus is None else node.free_cpus


def _usable(snapshot: Snapshot, scheduler: SchedulerView, settings: Settings) -> Iterator[Node]:
    supplies = {pool: supply_of(snapshot, settings, pool) for pool in settings.pools}
    room = {pool: 0 if each.obstacle else each.room - len(each.unserved) for pool, each in supplies.items()}
    for node in scheduler.nodes.values():
        closed = (
            node.drain
            or node.leaving
            or node.in_maintenance
            or node.rebooting
            or node.power is Power.POWERING_DOWN
        )
        if closed or not node.understood or not _free_cpus(node):
            continue
        pool = settings.pool_of.get(node.name)
        if node.power is Power.ON:
            if not snapshot.unreachable(node):
                yield node
        elif pool is None or (node.powered and not supplies[pool].obstacle):
            yield node
        elif room[pool] > 0:
            room[pool] -= 1
            yield node
