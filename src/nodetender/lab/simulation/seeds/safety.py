"""The safety rules, judged by what truly is in the simulated world, and never by nodetender's opinion."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy

from nodetender.lab.cloud_model import Instance
from nodetender.lab.simulation.cluster import SimulatedCluster
from nodetender.lab.simulation.hosts import Host
from nodetender.lab.simulation.seeds.people import SITE_COMMENT, People
from nodetender.lab.simulation.seeds.plots import MOST_VANISHED, ORPHAN_GRACE
from nodetender.lab.simulation.slurm.state import Job, Node
from nodetender.lab.simulation.wire import Witness
from nodetender.lab.spec import CLUSTER
from nodetender.model.instances import Listing
from nodetender.model.members import Member
from nodetender.model.records import Launch

_OURS = "nodetender: "
_NOTICING_SECONDS = 12  # a slow read is this old by the time that a command follows from it
_BREAKER_SECONDS = 120
_MOST_FUTILE_LAUNCHES = 12
_MOST_CHANGES = 60  # to one node or job, in a plot of a few minutes


class Violation(BaseException):
    """Not an Exception, so that nothing in the controller can swallow it."""

    def __init__(self, rule: str, what: str) -> None:
        super().__init__(f"{rule}: {what}")
        self.rule = rule


class Safety(Witness):
    def __init__(self, cluster: SimulatedCluster, people: People) -> None:
        self._cluster, self._people, self._slurm = cluster, people, cluster.slurmctld
        self._first_listed: dict[str, float] = {}
        self._left_out: set[str] = set()  # of a listing that claimed to be complete
        self._vouched_for: set[str] = set()  # alive, by the provider's last word on them
        self._was_silent: set[Host] = set()
        self._doomed: set[str] = set()
        self._tokens: set[str] = set()
        self._unrecorded: set[str | None] = set()  # tokens that went with a lost ledger
        self._released_by_us: set[Node] = set()
        self._changes: Counter[Node | Job] = Counter()
        self._futile_launches = 0
        self._presumed: list[float] = []
        cluster.hosts.watchers.append(self._watch)
        self._slurm.queue.on_erasure = self._erased
        self._slurm.queue.on_success = self._succeeded

    def ledger_was_lost(self) -> None:
        self._unrecorded |= self._cluster.books.tokens
        self.start_counting_afresh()

    def start_counting_afresh(self) -> None:
        self._futile_launches, self._presumed = 0, []

    # The provider

    def listed(self, listing: Listing) -> None:
        shown = {instance.id for instance in listing.instances}
        for instance_id in shown:
            self._first_listed.setdefault(instance_id, self._cluster.now())
        self._vouched_for = set() if listing.complete else self._vouched_for - shown
        self._vouched_for.update(each.id for each in listing.instances if not each.state.ended)
        if listing.complete:
            self._left_out.update(each.id for each in self._cluster.cloud.alive() if each.id not in shown)

    def launching(self, launch: Launch) -> None:
        if launch.token in self._tokens:
            return
        self._tokens.add(launch.token)
        cluster = self._cluster
        if launch.token not in cluster.books.tokens:
            raise Violation("recorded first", f"{launch.token} was sent before it was in the ledger")
        if launch.token in self._unrecorded:
            return  # the cloud is only now acting on it, and nobody could have known of it
        certain = [each for each in cluster.cloud.alive() if self._must_be_known(each)]
        for each in certain:
            if each.node in launch.nodes and each.id not in self._doomed and each.state != "stopped":
                raise Violation("no duplicate", f"{each.node} was launched again while {each.id} lives")
        if len(certain) + len(launch.nodes) > cluster.settings.pools[launch.pool].cap:
            raise Violation("cap", f"{launch.token} takes its pool beyond max_instances")
        self._futile_launches += 1
        if self._futile_launches > _MOST_FUTILE_LAUNCHES and cluster.cloud.faults.never_boot:
            raise Violation("budget", f"{self._futile_launches} launches in a row came to nothing")

    def terminating(self, ids: Sequence[str]) -> None:
        for instance in map(self._cluster.cloud.instance, ids):
            if instance.cluster != CLUSTER:
                raise Violation("tag", f"{instance.id} is not this cluster's, and was terminated")
            if host := self._cluster.hosts.by_instance.get(instance.id):
                self._check_end_of(host)
            elif instance.alive and instance.token not in self._tokens:
                self._check_grace(instance)
            self._doomed.add(instance.id)

    def _check_end_of(self, host: Host) -> None:
        for job in self._slurm.queue.jobs.values():
            holds_it = job in self._slurm.nodes[host.node].jobs
            if holds_it and job.process and job.process.runs_on(host) and job.process not in host.stuck:
                raise Violation("busy", f"{host.instance} was terminated while it ran job {job.id}")
        node = self._slurm.nodes[host.node]
        fresh = host.instance not in self._doomed
        if fresh and node.host is host and node.power == "ON" and node.takes_jobs and node.responds:
            raise Violation("close first", f"{host.instance} was terminated while {node.name} was open")

    def _check_grace(self, orphan: Instance) -> None:
        seen_for = self._cluster.now() - self._first_listed[orphan.id]
        node = self._slurm.nodes[orphan.node or ""]
        adoptable = node.power != "POWERED_DOWN" or node.power_changed > orphan.launched_at
        if seen_for < ORPHAN_GRACE - 1 and not adoptable:
            raise Violation("grace", f"the orphan {orphan.id} was terminated after {seen_for:.0f} s")

    def _must_be_known(self, instance: Instance) -> bool:
        lost_sight = instance.id in self._left_out or instance.token in self._unrecorded
        return instance.token in self._tokens and not lost_sight

    def _watch(self, host: Host) -> None:
        if host.up and not host.linked:
            self._was_silent.add(host)
        elif host.up:
            self._futile_launches = 0

    # The files

    def publishing(self, members: Collection[Member]) -> None:
        for member in self._cluster.files.members.difference(members):
            for host in self._working_hosts():
                if (host.node, host.address) == (member.node, member.address):
                    raise Violation("live entry", f"{host.node} was taken out of the files while it worked")
        # While a stale listing shows a dead instance as alive, nobody can tell whose its address is.
        trusted = map(self._cluster.cloud.instance, self._vouched_for - self._doomed)
        ghosts = {(each.node, each.address) for each in trusted if not each.alive}
        addresses = [member.address for member in members if (member.node, member.address) not in ghosts]
        if len(set(addresses)) < len(addresses):
            raise Violation("one address", f"two nodes were listed at one address: {sorted(members)}")

    # The scheduler

    @contextmanager
    def command(self) -> Iterator[None]:
        nodes = {node: copy(node) for node in self._slurm.nodes.values()}
        jobs = {job: copy(job) for job in self._slurm.queue.jobs.values()}
        working = {job for job in jobs if self._is_unharmed(job)}
        yield
        for node, was_node in nodes.items():
            if _state_of(node) != _state_of(was_node):
                self._check_node(node, was_node)
                self._check_presumption(node, was_node)
        for job, was in jobs.items():
            if vars(job) != vars(was):
                self._check_job(job, was)
            if job in working and job.state != "RUNNING":
                raise Violation("not lost", f"job {job.id} was stopped, though its hosts were alive")

    def _check_node(self, node: Node, was: Node) -> None:
        self._count(node, node.name)
        theirs = self._people.drained.get(node)
        if theirs and (not node.reason.startswith(theirs) or (was.closed and not node.closed)):
            raise Violation("person's drain", f"{node.name} lost its drain for {theirs!r}")
        if theirs and node.leaving and not was.leaving:
            self._released_by_us.add(node)
        if node.reason not in ("", was.reason, *self._people.reasons) and not node.reason.startswith(_OURS):
            raise Violation("says so", f"{node.name} was given the reason {node.reason!r}")
        if self._cluster.now() - self._people.meddled_at.get(node, 0) <= _NOTICING_SECONDS:
            return
        if node.strange:
            raise Violation("unknown", f"{node.name} was changed while its state was not understood")
        occupied = node.maintenance or (
            was.reboot and node in self._people.rebooted and "repairing" not in was.reason
        )
        if occupied and not (node.host and node.host.on_notice):
            raise Violation("left alone", f"{node.name} was changed while a person was at work on it")

    def _check_presumption(self, node: Node, was: Node) -> None:
        now, host = self._cluster.now(), node.host
        given_up = node.down and not was.down and was.power == "ON"
        if given_up and host and host.up and not host.linked and not host.on_notice:
            self._presumed = [*(at for at in self._presumed if at > now - _BREAKER_SECONDS), now]
            if len(self._presumed) > MOST_VANISHED:
                raise Violation("breaker", f"{len(self._presumed)} live nodes were given up within minutes")

    def _check_job(self, job: Job, was: Job) -> None:
        self._count(job, f"job {job.id}")
        people = self._people
        if job in people.held and was.held and (not job.held or job.reason == "JobHeldUser"):
            raise Violation("person's hold", f"the hold on job {job.id} was undone")
        if job in people.deferred and job.eligible_at < was.eligible_at:
            raise Violation("person's deferral", f"job {job.id} was brought forward")
        if job in people.cancelled and was.ended and not job.ended:
            raise Violation("person's cancellation", f"job {job.id} was revived")
        if job.held and not was.held and "nodetender:held-until=" not in job.admin_comment:
            raise Violation("says so", f"job {job.id} was held without a mark")
        if SITE_COMMENT not in job.admin_comment:
            raise Violation("says so", f"job {job.id} lost the site's own comment")

    def _count(self, target: Node | Job, name: str) -> None:
        self._changes[target] += 1
        if self._changes[target] > _MOST_CHANGES:
            raise Violation("budget", f"{name} was changed {self._changes[target]} times")

    def _succeeded(self, job: Job) -> None:
        if job.process and not job.process.finished:
            raise Violation("unfinished", f"job {job.id} was COMPLETED with its work half done")

    def _erased(self, node: Node) -> None:
        """Slurm has wiped a drain. If we set that off, it is ours to put back."""
        if node not in self._released_by_us:
            self._people.drained.pop(node, None)
        self._released_by_us.discard(node)

    def _is_unharmed(self, job: Job) -> bool:
        hosts = [node.host for node in job.nodes if node.host]
        process = job.process
        if job.state != "RUNNING" or process is None or not all(map(process.runs_on, hosts)):
            return False
        return not any(map(self._may_be_given_up, hosts))

    def _may_be_given_up(self, host: Host) -> bool:
        return host.on_notice or (host in self._was_silent and host.instance in self._left_out)

    def _working_hosts(self) -> list[Host]:
        jobs = filter(self._is_unharmed, self._slurm.queue.jobs.values())
        return [node.host for job in jobs for node in job.nodes if node.host]


def _state_of(node: Node) -> tuple[object, ...]:
    return node.reason, node.down, node.drain, node.leaving, node.reboot
