"""The cluster's administrators and users. What they did is remembered here, not read back from Slurm."""

from typing import Literal

from nodetender.controller.controls import Controls
from nodetender.lab.simulation.cluster import SimulatedCluster
from nodetender.lab.simulation.slurm.state import Job, Node
from nodetender.model.records import Topic

SITE_COMMENT = "billing=physics"

_FOR_A_PERSON = ("left-out", "no-evidence", "unresponsive", "quarantined")


class People:
    reasons = ("bad DIMM", "reboot timed out")  # that stem from what they do

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self.drained: dict[Node, str] = {}
        self.held: set[Job] = set()
        self.deferred: set[Job] = set()
        self.cancelled: set[Job] = set()
        self.rebooted: set[Node] = set()
        self.meddled_at: dict[Node, float] = {}

    @property
    def controls(self) -> Controls:
        cluster = self._cluster
        return Controls(cluster.settings, cluster.books, cluster.timeline.head_clock(), "admin")

    def drain(self, node: Node) -> None:
        # One at a time, so that every job still has nodes enough.
        others = (each for each in self._cluster.slurmctld.nodes.values() if each.closed)
        if not self.drained and not any(each.reason.startswith(self.reasons[0]) for each in others):
            self._cluster.run(
                "scontrol", "update", f"nodename={node.name}", "state=drain", f"reason={self.reasons[0]}"
            )
            self.drained[node] = node.reason

    def resume(self, node: Node) -> None:
        self._cluster.run("scontrol", "update", f"nodename={node.name}", "state=resume")
        self.drained.pop(node, None)

    def hold(self, job: Job) -> None:
        self._cluster.run("scontrol", "hold", job.id)
        self.held.add(job)

    def defer(self, job: Job) -> None:
        self._cluster.run("scontrol", "update", f"jobid={job.id}", "starttime=now+86400")
        if not job.completing:  # or Slurm itself will overwrite it
            self.deferred.add(job)

    def cancel(self, job: Job) -> None:
        self._cluster.run("scancel", job.id)
        self.cancelled.add(job)

    def reboot(self, node: Node) -> None:
        if not node.reboot and not node.closed:
            self._cluster.run("scontrol", "reboot", node.name)
            self.rebooted.add(node)
            self.meddled_at[node] = self._cluster.now()

    def flag(self, node: Node, name: Literal["maintenance", "strange"], *, value: bool) -> None:
        setattr(node, name, value)
        self.meddled_at[node] = self._cluster.now()
        self._cluster.slurmctld.changed()

    def answer_calls_for_help(self) -> bool:
        """Do what nodetender asks of a person when it has stopped. True if it had a breaker to reset."""
        books, nodes = self._cluster.books.view(), self._cluster.slurmctld.nodes
        for concern in books.concerns.values():
            if concern.needs_person and concern.name in _FOR_A_PERSON:
                self._mend(nodes[concern.target])
            elif concern.needs_person and concern.name == "outage":
                for node in [node for node in nodes.values() if node.closed or node.not_responding]:
                    self._mend(node)
        if asked := Topic.BREAKER in books.memos or Topic.POOL_STOPPED in books.memos:
            self._cluster.cloud.mend()
            self.controls.reset_breaker()
        return asked

    def _mend(self, node: Node) -> None:
        """A node that Slurm will power down by itself needs no help."""
        cluster = self._cluster
        if node in self.drained:
            return
        if node.closed and "set aside" in node.reason and node.power == "POWERED_DOWN":
            self.resume(node)
        elif node.host and any(job.completing for job in node.jobs) and node.host.stuck:
            cluster.hosts.unstick(node.host)
            cluster.slurmctld.changed()
        elif node.host is None or cluster.slurmctld.suspends(node):
            return
        elif node.responds and node.closed:
            cluster.hosts.unstick(node.host)
            self.resume(node)
        elif not node.host.powered and cluster.cloud.instance(node.host.instance).alive:
            cluster.cloud.start(node.host.instance)
            cluster.hosts.start(node.host)
        elif not node.host.powered:  # a namesake has gone, and the node's own instance never booted
            for instance in cluster.cloud.alive():
                if instance.node == node.name and not instance.boots:
                    cluster.cloud.end(instance.id)
