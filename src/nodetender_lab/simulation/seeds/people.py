"""The cluster's administrators and users. What they did is remembered here, not read back from Slurm."""

from typing import Literal

from nodetender import hostlists
from nodetender.commands.controls import Controls
from nodetender.model.instances import installation_of
from nodetender.model.state import RollOrder, Topic
from nodetender_lab.cloud_model import Instance
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.seeds.edits import Edit
from nodetender_lab.simulation.slurm.state import Job, Node

SITE_COMMENT = "billing=physics"

_FOR_A_PERSON = (
    "left-out",
    "no-evidence",
    "unfit",
    "dirty",
    "unresponsive",
    "quarantined",
    "silent",
    "unfenced",
    "fence-failed",
)
_KEEPING_SECONDS = 150  # for which a person keeps a stopped instance that they did not stop themselves


class People:
    reasons = ("bad DIMM", "reboot timed out")  # that stem from what they do

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self.drained: dict[Node, str] = {}
        self.held: set[Job] = set()
        self.deferred: set[Job] = set()
        self.cancelled: set[Job] = set()
        self.rebooted: set[Node] = set()
        self.rolled = False
        self.meddled_at: dict[Node, float] = {}
        self.drained_at: dict[Node, float] = {}  # when they last did, even if the drain is gone
        self.edits: dict[str, Edit] = {}  # of the settings, by what they are about
        self.edited_at = 0.0
        self.ignored: dict[Node, tuple[float, float]] = {}  # since when, and until when
        self.damaged: set[str] = set()  # the subjects of rows in the ledger that they have damaged
        self.former_installations: set[str] = set()
        self._kept_by_pool: set[str] = set()  # instances that were stopped when `keep_stopped` was taken out

    @property
    def controls(self) -> Controls:
        cluster = self._cluster
        return Controls(cluster.settings, cluster.books, cluster.timeline.head_clock(), "admin")

    def drain(self, node: Node) -> None:
        # One at a time, so that every job still has nodes enough.
        others = (each for each in self._cluster.slurmctld.nodes.values() if each.closed)
        # A drain that Slurm has erased is put back for as long as the node's instance is kept.
        kept = self._cluster.books.view().memos.get(Topic.KEPT, {}).values()
        if any(memo.text.startswith(self.reasons[0]) for memo in kept):
            return
        if not self.drained and not any(each.reason.startswith(self.reasons[0]) for each in others):
            self._cluster.run(
                "scontrol", "update", f"nodename={node.name}", "state=drain", f"reason={self.reasons[0]}"
            )
            self.drained[node] = node.reason
            self.drained_at[node] = self._cluster.now()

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

    def roll(self, at_once: int) -> None:
        """Every node, once in a plot."""
        cluster = self._cluster
        if not self.rolled:
            order = RollOrder(hostlists.fold(cluster.slurmctld.nodes), at_once)
            cluster.books.write([Topic.ROLL.memo("", cluster.timeline.head_clock(), order, text="admin")])
            self.rolled = True

    def flag(self, node: Node, name: Literal["maintenance", "strange"], *, value: bool) -> None:
        setattr(node, name, value)
        self.meddled_at[node] = self._cluster.now()
        self._cluster.slurmctld.changed()

    def edit(self, subject: str, edit: Edit) -> None:
        """It takes the place of any earlier edit on that subject."""
        self.edits[subject] = edit
        self._reload()

    def revert(self, subject: str, edit: Edit) -> None:
        if self.edits.get(subject) is edit:
            del self.edits[subject]
            self._reload()

    def is_paused(self) -> bool:
        """The ledger is where a pause stands, and a restored one can bring it back."""
        return Topic.PAUSED in self._cluster.books.view().memos

    def ignore(self, node: Node, seconds: float) -> None:
        self.controls.ignore(node.name, span=f"{seconds:g}s")
        now = self._cluster.now()
        self.ignored[node] = now, now + seconds

    def unignore(self, node: Node) -> None:
        self.controls.unignore(node.name)
        if node in self.ignored:
            since, until = self.ignored[node]
            self.ignored[node] = since, min(until, self._cluster.now())

    def ignores(self, node: Node, *, for_seconds: float = 0) -> bool:
        """True if it certainly is ignored, and has been for so long."""
        since, until = self.ignored.get(node, (0, 0))
        return since + for_seconds <= self._cluster.now() < until

    def notice_clock_jump(self, seconds: float) -> None:
        """What lasts until a time by the head node's clock ends sooner when that jumps ahead."""
        self.ignored = {
            node: (since, until - max(seconds, 0)) for node, (since, until) in self.ignored.items()
        }

    def keeps_off(self, node: Node) -> bool:
        """Whether they may have told nodetender to leave it alone."""
        scope = self._cluster.settings.scope.nodes
        return self.has_ignore(node) or (scope is not None and node.name not in scope)

    def has_ignore(self, node: Node) -> bool:
        """Whether the ledger holds one. A restored ledger can bring it back."""
        return node.name in self._cluster.books.view().memos.get(Topic.IGNORED, ())

    def keeps(self, instance: Instance) -> bool:
        """True for a stopped instance whose node they had drained, or that its pool was told to keep."""
        drained = self._cluster.slurmctld.nodes[instance.node or ""] in self.drained_at
        return instance.state == "stopped" and (drained or instance.id in self._kept_by_pool)

    def answer_calls_for_help(self) -> bool:
        """Do what nodetender asks of a person when it has stopped. True if it had a breaker to reset."""
        books, nodes = self._cluster.books.view(), self._cluster.slurmctld.nodes
        for alert in books.alerts.values():
            if alert.needs_person and alert.name in _FOR_A_PERSON:
                self._mend(nodes[alert.target])
            elif alert.needs_person and alert.name == "outage":
                for host in self._cluster.hosts.by_instance.values():
                    host.faults.clear()
                for node in [node for node in nodes.values() if node.closed or node.not_responding]:
                    self._mend(node)
            elif alert.needs_person and alert.name == "other-installation":
                self._end_former_instances()
            elif alert.needs_person and alert.target in books.memos.get(Topic.KEPT, ()):
                self._reboot_kept(alert.target)
        self._end_kept_instances()
        if asked := Topic.BREAKER in books.memos or Topic.POOL_STOPPED in books.memos:
            self._cluster.cloud.mend()
            self.controls.reset_breaker()
        return asked

    def _reload(self) -> None:
        cluster = self._cluster
        if any(pool.keep_stopped for pool in cluster.settings.pools.values()):
            self._kept_by_pool.update(each.id for each in cluster.cloud.alive() if each.state == "stopped")
            self._kept_by_pool.update(cluster.books.view().memos.get(Topic.KEPT, ()))  # or were called so
        self.edited_at = cluster.now()
        cluster.reload({key: table for edit in self.edits.values() for key, table in edit.items()})

    def _end_former_instances(self) -> None:
        """Those launched before the state folder was lost, as far as no node runs on them."""
        cluster = self._cluster
        for instance in cluster.cloud.alive():
            node = cluster.slurmctld.nodes[instance.node or ""]
            in_use = node.power == "ON" and node.responds and node.host and node.host.instance == instance.id
            if (
                installation_of(instance.token)
                in self.former_installations - {cluster.controller.installation}
                and not in_use
            ):
                cluster.cloud.end(instance.id)

    def _reboot_kept(self, instance: str) -> None:
        """It runs behind a powered-down node. Its slurmd has to register anew; with none, it is of no use."""
        cluster = self._cluster
        host = cluster.hosts.by_instance.get(instance)
        if host is None:
            cluster.cloud.end(instance)
            return
        booting, node = host.powered and not host.up, cluster.slurmctld.nodes[host.node]
        if (
            cluster.cloud.instance(instance).state == "running"
            and node.power == "POWERED_DOWN"
            and not booting
        ):
            cluster.hosts.start(host)

    def _end_kept_instances(self) -> None:
        """It is for them to be done with those."""
        cluster = self._cluster
        for instance in cluster.cloud.alive():
            if self.keeps(instance) and cluster.now() - (instance.ended_at or 0) > _KEEPING_SECONDS:
                cluster.cloud.end(instance.id)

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
            node.host.faults.clear()
            self.resume(node)
        elif not node.host.powered and cluster.cloud.instance(node.host.instance).alive:
            cluster.cloud.start(node.host.instance)
            cluster.hosts.start(node.host)
        elif not node.host.powered:  # a namesake has gone, and the node's own instance never booted
            for instance in cluster.cloud.alive():
                if instance.node == node.name and not instance.boots:
                    cluster.cloud.end(instance.id)
