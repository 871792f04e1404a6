"""The safety rules that say what must not last. Like the others, they go by what truly is."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from nodetender.model.nodes import Purpose
from nodetender.model.state import Topic
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.seeds.people import People
from nodetender_lab.simulation.seeds.safety import Safety, Violation, has_order
from nodetender_lab.simulation.slurm.state import Node

_LOOK_SECONDS = 10
_SILENCE_SECONDS = 600  # `completing_timeout` and `unexplained_after` make 420, and each step takes a pass
_PARKED = Purpose.PARKED.reason("")


class Overdue(NamedTuple):
    """Something that breaks a rule if it lasts for so many seconds."""

    rule: str
    what: str
    seconds: float


class Deadlines:
    """Time counts only while one controller runs, reads all its sources, and can write its ledger."""

    def __init__(self, cluster: SimulatedCluster, people: People, safety: Safety) -> None:
        self._cluster, self._people, self._safety = cluster, people, safety
        self._slurm = cluster.slurmctld
        self._since: dict[Overdue, float] = {}
        self._stretch: Hashable = None
        cluster.timeline.after(_LOOK_SECONDS, self._look)

    def untold(self) -> Iterator[str]:
        """What is wrong, unless nodetender says that something needs a person."""
        if not any(alert.needs_person for alert in self._cluster.books.view().alerts.values()):
            yield from self._wrongs()

    def _look(self) -> None:
        cluster, now = self._cluster, self._cluster.now()
        cluster.timeline.after(_LOOK_SECONDS, self._look)
        stretch = cluster.controller.starts, cluster.timeline.skew, id(cluster.settings)
        before, self._stretch = self._since if stretch == self._stretch else {}, stretch
        self._since = {each: before.get(each, now) for each in self._standing()} if self._can_see() else {}
        for (rule, what, seconds), since in self._since.items():
            if now - since > seconds:
                raise Violation(rule, f"for {now - since:.0f} s, {what}")

    def _can_see(self) -> bool:
        cluster = self._cluster
        reads = cluster.slurmctld.running and cluster.scheduler_faults.reads is None
        lists = cluster.cloud.faults.listing is None and cluster.provider.distortion is None
        return cluster.controller.running and reads and lists and not cluster.books.full

    def _standing(self) -> Iterator[Overdue]:
        cluster, people = self._cluster, self._people
        soon = 3 * cluster.settings.interval + 15
        for what in self.untold():
            yield Overdue("silence", f"{what}, and nothing was said to need a person", _SILENCE_SECONDS)
        if cluster.scheduler_faults.changes:
            return
        for node in self._slurm.nodes.values():
            if people.ignores(node) and has_order(node) and self._is_understood(node):
                yield Overdue("kill order", f"an order to its agent stood on the ignored {node.name}", soon)
            if (cluster.scheduler_faults.garbled or people.damaged) and self._waits_for_repair(node):
                what = f"one bad record held up the repair of {node.name}, whose instance had ended"
                yield Overdue("one record", what, soon)
        for job, process in self._safety.reappeared_runs():
            if self._may_act(self._slurm.nodes[process.host.node]):
                what = f"the old run of job {job.id} went on, though its instance was listed again"
                yield Overdue("two copies", what, soon)

    def _is_understood(self, node: Node) -> bool:
        garbled = self._cluster.scheduler_faults.garbled
        return not node.strange and not (garbled and garbled.name in (node.name, *(j.id for j in node.jobs)))

    def _may_act(self, node: Node) -> bool:
        cluster, people = self._cluster, self._people
        held_back = people.edits or people.keeps_off(node) or people.is_paused()
        occupied = node.maintenance or node.reboot or node.name in people.damaged
        tripped = Topic.BREAKER in cluster.books.view().memos
        return not (held_back or occupied or tripped) and self._is_understood(node)

    def _waits_for_repair(self, node: Node) -> bool:
        cluster = self._cluster
        if not (node.cloud and node.power == "ON" and node.host) or node.closed:
            return False
        instance = cluster.cloud.instance(node.host.instance)
        known = instance.token in cluster.books.held_tokens and instance.id not in cluster.provider.hidden
        return known and not instance.alive and self._may_act(node)

    def _wrongs(self) -> Iterator[str]:
        cluster, people, nodes = self._cluster, self._people, self._slurm.nodes
        if people.is_paused():
            return
        for node in nodes.values():
            if not self._is_well(node) and not self._is_in_known_hands(node):
                yield f"{node.name} neither served nor could start"
        # With no provider in the settings, only the ledger knows that there are instances.
        for instance in cluster.cloud.alive():
            node = nodes[instance.node or ""]
            backs = node.power == "ON" and node.host is not None and node.host.instance == instance.id
            kept = instance.state == "stopped" and self._is_in_known_hands(node)
            known = cluster.settings.providers or instance.token in cluster.books.held_tokens
            if known and not (backs or kept or people.keeps_off(node)):
                yield f"{instance.id} lived and backed no node"
        for job in self._slurm.queue.jobs.values():
            if job.held and not job.ended and job not in people.held and not cluster.settings.scope.nodes:
                yield f"job {job.id} was held, and by no person"

    def _is_well(self, node: Node) -> bool:
        if node.power == "ON":
            return node.responds and (not node.closed or any(job.active for job in node.jobs))
        return node.power == "POWERED_DOWN" and not node.closed and not node.not_responding

    def _is_in_known_hands(self, node: Node) -> bool:
        cluster, people = self._cluster, self._people
        if node in people.drained or node.maintenance or people.keeps_off(node):
            return True
        if node.closed and node.reason.startswith(people.reasons[0]):
            return True
        pool = cluster.settings.pools.get(cluster.settings.pool_of.get(node.name, ""))
        instances = [each for each in cluster.cloud.alive() if each.node == node.name]
        if any(map(people.keeps, instances)):
            return True
        if pool is None:
            return node.cloud and not instances
        if pool.keep_stopped and any(each.state == "stopped" for each in instances):
            return True
        return node.closed and node.reason.startswith(_PARKED) and not instances
