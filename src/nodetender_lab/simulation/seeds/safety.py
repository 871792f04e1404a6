"""The safety rules, judged by what truly is in the simulated world, and never by nodetender's opinion."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy

from nodetender.model.instances import InstanceState, Listing, installation_of
from nodetender.model.members import Member
from nodetender.model.records import Alert, Launch
from nodetender_lab.cloud_model import Instance
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.hosts import Host, Process
from nodetender_lab.simulation.seeds.happenings import ANOTHER_INSTALLATION
from nodetender_lab.simulation.seeds.people import SITE_COMMENT, People
from nodetender_lab.simulation.seeds.plots import MOST_VANISHED, ORPHAN_GRACE
from nodetender_lab.simulation.slurm.state import Job, Node
from nodetender_lab.simulation.wire import Witness
from nodetender_lab.spec import CLUSTER

_OURS = "nodetender: "
_FOR_A_FAULT = ("nodetender: health", "nodetender: black hole")
_NOTICING_SECONDS = 12  # a slow read is this old by the time that a command follows from it
_DECIDING_SECONDS = 1  # and a quick one
_FENCING_SECONDS = 5  # from the last probe to the call
_UNSEEN_SECONDS = 2  # an answer for so short a time can fall between two probes
_BREAKER_SECONDS = 120
_MOST_FUTILE_LAUNCHES = 12
_MOST_CHANGES = 60  # to one node or job, in a plot of a few minutes
_ORDERS = re.compile(r"\.(kill|evacuate|reset-gpus|burn-in)\b")  # in our question to an agent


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
        self._last_word: dict[str, tuple[InstanceState, float]] = {}  # the provider's, and since when
        self._called_ended: set[str] = set()  # by the provider, while they ran
        self._asked_to_end: dict[str, float] = {}  # when we first did
        self._answers_since: dict[Host, float] = {}
        self._silences: dict[Host, tuple[float, float]] = {}  # the latest of each: since when, and until when
        self._fenced: set[Host] = set()
        self._cut_off_at = math.inf
        self._hastened: dict[Job, dict[int, float]] = {}  # by run: when Slurm would have let it start
        self._unfenced: dict[
            Process, Job
        ] = {}  # runs that we gave up on a machine that was listed as running
        self._written_off: dict[Process, Job] = {}  # those that we gave up on one that was not
        cluster.books.on_alert = self._reported
        cluster.hosts.on_start = self._started
        cluster.hosts.watchers.append(self._watch)
        self._slurm.queue.on_erasure = self._erased
        self._slurm.queue.on_success = self._succeeded

    def ledger_was_replaced(self) -> None:
        self._unrecorded |= self._cluster.books.tokens - self._cluster.books.held_tokens
        self._written_off.clear()  # nobody can tell them from other orphans any more
        self.start_counting_afresh()

    def start_counting_afresh(self) -> None:
        self._futile_launches, self._presumed = 0, []

    def reappeared_runs(self) -> Iterator[tuple[Job, Process]]:
        """Runs that we gave up, on instances that are listed again and that we have not asked to end."""
        for process, job in self._written_off.items():
            instance = process.host.instance
            if process.alive and self._is_listed_running(instance) and instance not in self._asked_to_end:
                yield job, process

    def _reported(self, alert: Alert) -> None:
        if alert.name == "rule-failed" and not self._people.damaged:
            raise Violation("rule failed", f"{alert.kind} {alert.target}: {alert.why}")

    # The provider

    def listed(self, listing: Listing) -> None:
        shown = {instance.id for instance in listing.instances}
        for instance_id in shown:
            self._first_listed.setdefault(instance_id, self._cluster.now())
        self._vouched_for = set() if listing.complete else self._vouched_for - shown
        self._vouched_for.update(each.id for each in listing.instances if not each.state.ended)
        if listing.complete:
            self._left_out.update(each.id for each in self._cluster.cloud.alive() if each.id not in shown)
            self._last_word = {key: word for key, word in self._last_word.items() if key in shown}
        states: dict[str, InstanceState] = {}
        for each in listing.instances:
            agrees = states.get(each.id, each.state) is each.state
            states[each.id] = each.state if agrees else InstanceState.UNKNOWN
        for instance_id, state in states.items():
            if self._last_word.get(instance_id, (None,))[0] is not state:
                self._last_word[instance_id] = state, self._cluster.now()
            if state.ended and self._cluster.provider.distortion in ("terminated", "stopped"):
                self._called_ended.add(instance_id)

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
        pool = cluster.settings_of[launch.token].pools[launch.pool]
        if sum(each.node in pool.nodes for each in certain) + len(launch.nodes) > pool.cap:
            raise Violation("cap", f"{launch.token} takes its pool beyond max_instances")
        self._futile_launches += 1
        if self._futile_launches > _MOST_FUTILE_LAUNCHES and cluster.cloud.faults.never_boot:
            raise Violation("budget", f"{self._futile_launches} launches in a row came to nothing")

    def asked_to_terminate(self, ids: Sequence[str]) -> None:
        for instance_id in ids:
            self._asked_to_end.setdefault(instance_id, self._cluster.now())

    def terminating(self, ids: Sequence[str]) -> None:
        for instance in map(self._cluster.cloud.instance, ids):
            if instance.cluster != CLUSTER:
                raise Violation("tag", f"{instance.id} is not this cluster's, and was terminated")
            if installation_of(instance.token) == ANOTHER_INSTALLATION:
                raise Violation(
                    "installation", f"{instance.id} is another installation's, and was terminated"
                )
            if host := self._cluster.hosts.by_instance.get(instance.id):
                self._check_kept(instance, host)
                self._check_end_of(host)
            elif instance.alive and instance.token not in self._tokens:
                self._check_grace(instance)
            self._doomed.add(instance.id)

    def _check_end_of(self, host: Host) -> None:
        if host in self._fenced or self._may_be_fenced(host):
            self._fenced.add(host)
            return
        for job in self._slurm.queue.jobs.values():
            holds_it = job in self._slurm.nodes[host.node].jobs
            if holds_it and job.process and job.process.runs_on(host) and job.process not in host.stuck:
                raise Violation("busy", f"{host.instance} was terminated while it ran job {job.id}")
        node = self._slurm.nodes[host.node]
        fresh = host.instance not in self._doomed
        if fresh and node.host is host and node.power == "ON" and node.takes_jobs and node.responds:
            raise Violation("close first", f"{host.instance} was terminated while {node.name} was open")

    def _may_be_fenced(self, host: Host) -> bool:
        """It has been silent for long enough, until now or a moment ago, and the head's own link is up."""
        cluster, (since, until) = self._cluster, self._silences.get(host, (0, 0))
        long_enough = min(until, cluster.now()) - since >= cluster.settings.silent.after
        cut_off = cluster.hosts.head_is_cut_off and cluster.now() - self._cut_off_at > _FENCING_SECONDS
        allowed = cluster.spec.settings.get("repairs", {}).get("silent_nodes") == "act"
        return allowed and long_enough and cluster.now() - until < _FENCING_SECONDS and not cut_off

    def switching(self, node: str, *, on: bool) -> None:
        known, host, people = self._slurm.nodes[node], self._cluster.host(node), self._people
        theirs = (
            known in people.drained and people.drained_at[known] < self._cluster.now() - self._staleness()
        )
        if theirs or people.ignores(known, for_seconds=_NOTICING_SECONDS):
            raise Violation("left alone", f"{node} was switched while a person had drained or ignored it")
        if not on and not self._may_be_fenced(host) and (known.jobs or "repairing" not in known.reason):
            raise Violation("fence", f"{node} was switched off, though it had not been silent for long")

    def _check_kept(self, instance: Instance, host: Host) -> None:
        """It cannot be kept before the provider calls it stopped, or once we have asked for its end."""
        node, people, settings = self._slurm.nodes[host.node], self._people, self._cluster.settings
        state, since = self._last_word.get(instance.id, (None, 0))
        asked_at = self._asked_to_end[instance.id]
        if people.ignores(node, for_seconds=_NOTICING_SECONDS) and instance.alive:
            raise Violation("ignored", f"{instance.id} was terminated while {node.name} was ignored")
        if instance.state != "stopped" or state is not InstanceState.STOPPED or node.host is not host:
            return
        if since > asked_at or (instance.ended_at or 0) > asked_at - _DECIDING_SECONDS:
            return
        pool = settings.pools.get(settings.pool_of.get(node.name, ""))
        if node in people.drained and people.drained_at[node] < asked_at - self._staleness():
            raise Violation(
                "kept", f"the stopped {instance.id} was terminated, though {node.name} was drained"
            )
        if pool and pool.keep_stopped and people.edited_at < asked_at - _DECIDING_SECONDS:
            raise Violation("kept", f"the stopped {instance.id} was terminated, despite keep_stopped")

    def _staleness(self) -> float:
        """How old a reading of the scheduler can be when a call follows from it."""
        slow = self._cluster.now() - self._cluster.scheduler_faults.slow_at < _NOTICING_SECONDS
        return _NOTICING_SECONDS if slow else _DECIDING_SECONDS

    def _check_grace(self, orphan: Instance) -> None:
        seen_for = self._cluster.now() - self._first_listed[orphan.id]
        node = self._slurm.nodes[orphan.node or ""]
        adoptable = node.power != "POWERED_DOWN" or node.power_changed > orphan.launched_at
        if seen_for < ORPHAN_GRACE - 1 and not adoptable:
            raise Violation("grace", f"the orphan {orphan.id} was terminated after {seen_for:.0f} s")

    def _must_be_known(self, instance: Instance) -> bool:
        lost_sight = self._was_disowned(instance.id) or instance.token in self._unrecorded
        return instance.token in self._tokens and not lost_sight

    def _was_disowned(self, instance_id: str) -> bool:
        return instance_id in self._left_out or instance_id in self._called_ended

    def _is_listed_running(self, instance_id: str, for_seconds: float = 0) -> bool:
        state, since = self._last_word.get(instance_id, (None, 0))
        return state is InstanceState.RUNNING and self._cluster.now() - since >= for_seconds

    def _watch(self, host: Host) -> None:
        now, (since, until) = self._cluster.now(), self._silences.get(host, (0, 0))
        if host.answers:
            self._answers_since.setdefault(host, now)
            self._silences[host] = since, min(until, now)
        else:
            self._answers_since.pop(host, None)
            self._silences[host] = since if until > now - _UNSEEN_SECONDS else now, math.inf
        self._cut_off_at = min(self._cut_off_at, now) if self._cluster.hosts.head_is_cut_off else math.inf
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
        # A person has asked that an ignored node's entry be left as it is.
        ghosts |= {(m.node, m.address) for m in self._cluster.files.members if self._was_just_ignored(m.node)}
        addresses = [member.address for member in members if (member.node, member.address) not in ghosts]
        if len(set(addresses)) < len(addresses):
            raise Violation("one address", f"two nodes were listed at one address: {sorted(members)}")

    def _was_just_ignored(self, name: str) -> bool:
        node, people = self._slurm.nodes[name], self._people
        _, until = people.ignored.get(node, (0, 0))
        return people.has_ignore(node) or self._cluster.now() < until + _DECIDING_SECONDS

    # The scheduler

    @contextmanager
    def command(self) -> Iterator[None]:
        nodes = {node: copy(node) for node in self._slurm.nodes.values()}
        jobs = {job: copy(job) for job in self._slurm.queue.jobs.values()}
        working = {job for job in jobs if self._is_unharmed(job)}
        running = {
            job: job.process for job in jobs if job.state == "RUNNING" and job.process and job.process.alive
        }
        reachable = {job for job, process in running.items() if self._is_reachable(job, process)}
        yield
        for node, was_node in nodes.items():
            self._check_orders(node, was_node, working)
            if _state_of(node) != _state_of(was_node):
                self._check_node(node, was_node)
                self._check_presumption(node, was_node)
        for job, was in jobs.items():
            if vars(job) != vars(was):
                self._check_job(job, was)
            if job.state == was.state == "PENDING" and job.eligible_at < was.eligible_at:
                self._hastened.setdefault(job, {}).setdefault(job.restarts, was.eligible_at)
            if job in working and job.state != "RUNNING":
                raise Violation("not lost", f"job {job.id} was stopped, though its hosts were alive")
        for job, process in running.items():
            if job in reachable and (job.state != "RUNNING" or not process.alive):
                raise Violation("reachable", f"job {job.id} was stopped, though all of its hosts answered")
            if job.state != "RUNNING" and not process.host.may_be_evacuated:
                listed = self._is_listed_running(process.host.instance, _NOTICING_SECONDS)
                (self._unfenced if listed else self._written_off)[process] = job

    def _check_orders(self, node: Node, was: Node, working: Collection[Job]) -> None:
        given = {*_ORDERS.findall(node.comment)} - {*_ORDERS.findall(was.comment)}
        given |= {"reboot"} if node.reboot and not was.reboot else set()
        if not given:
            return
        order, host = f"an order to {' and '.join(sorted(given))}", node.host
        # A faulty node is inspected while its jobs finish, which kills only what ended jobs have left.
        harmless = {"kill", "evacuate"} if host and host.subjects else set()
        at_work = (
            working
            if given == {"kill"}
            else [job for job in node.jobs if job.process and job.process.alive and job.state == "RUNNING"]
        )
        if given - harmless and any(job in at_work for job in node.jobs):
            raise Violation("busy", f"{node.name} was given {order} while it ran a job")
        if self._people.ignores(node, for_seconds=_NOTICING_SECONDS):
            raise Violation("ignored", f"{node.name} was given {order} while it was ignored")

    def _started(self, process: Process) -> None:
        for job, old in self._slurm.queue.runs:
            starting = job.state == "RUNNING" and job.process is None and job.restarts == process.run
            early = self._cluster.timeline.head_clock() < self._hastened.get(job, {}).get(process.run, 0)
            if (
                starting
                and early
                and old.alive
                and old not in old.host.stuck
                and not self._may_be_given_up(old.host)
            ):
                what = f"we let job {job.id} start early while {old.host.instance} still ran it"
                raise Violation("two copies", what)
        for old, job in self._unfenced.items():
            # The scheduler has not yet taken note of the process that is starting.
            starting = job.state == "RUNNING" and job.process is None and job.restarts == process.run
            if old.alive and starting and self._is_listed_running(old.host.instance):
                what = (
                    f"we made job {job.id} start again while {old.host.instance} was listed and still ran it"
                )
                raise Violation("two copies", what)

    def _check_node(self, node: Node, was: Node) -> None:
        self._count(node, node.name)
        theirs = self._people.drained.get(node)
        if theirs and (not node.reason.startswith(theirs) or (was.closed and not node.closed)):
            raise Violation("person's drain", f"{node.name} lost its drain for {theirs!r}")
        if node.reason.startswith(_FOR_A_FAULT) and not (node.host and node.host.subjects):
            raise Violation("healthy", f"{node.name} has had no fault, and was drained: {node.reason}")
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
        confirmed = host is not None and (host.on_notice or host.instance in self._called_ended)
        if given_up and host and host.up and not host.linked and not confirmed:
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

    def _is_reachable(self, job: Job, process: Process) -> bool:
        """Its hosts have answered for so long that no fresh probe can have found one of them silent."""
        long_ago = self._cluster.now() - self._cluster.settings.interval - _NOTICING_SECONDS
        return all(
            host
            and process.runs_on(host)
            and not host.may_be_evacuated
            and self._answers_since.get(host, math.inf) < long_ago
            for host in (node.host for node in job.nodes)
        )

    def _may_be_given_up(self, host: Host) -> bool:
        return host.may_be_evacuated or (host in self._was_silent and self._was_disowned(host.instance))

    def _working_hosts(self) -> list[Host]:
        jobs = filter(self._is_unharmed, self._slurm.queue.jobs.values())
        return [node.host for job in jobs for node in job.nodes if node.host]


def has_order(node: Node) -> bool:
    return _ORDERS.search(node.comment) is not None


def _state_of(node: Node) -> tuple[object, ...]:
    return node.reason, node.down, node.drain, node.leaving, node.reboot
