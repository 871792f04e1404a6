"""slurmctld: power saving, pings, registrations and the prolog."""

from collections.abc import Callable, Iterator

from nodetender import hostlists
from nodetender.model.nodes import Purpose
from nodetender_lab.simulation.hosts import Host, Hosts
from nodetender_lab.simulation.slurm.queue import Queue
from nodetender_lab.simulation.slurm.state import Config, Job, Node, Power
from nodetender_lab.simulation.timeline import Alarm
from nodetender_lab.spec import STATIC_PARTITION, Spec

_REACTION = 1.0  # seconds until it acts on a change
_SCHEDULING_PERIOD = 60


class Slurmctld:
    """A `Service`. It keeps its state when it is stopped."""

    def __init__(self, spec: Spec, hosts: Hosts) -> None:
        self.timeline, self.hosts = hosts.timeline, hosts
        self.config = Config.from_lines(spec.slurm_conf)
        self.nodes = {
            name: Node(name, pool.name, spec.cpus, True, "POWERED_DOWN")
            for pool in spec.pools
            for name in hostlists.expand(pool.nodes)
        } | {name: Node(name, STATIC_PARTITION, spec.cpus, False, "ON") for name in spec.static_names}
        self.queue = Queue(hosts, self.config, self.nodes, self.changed)
        self.wake: Callable[[], None] = lambda: None  # its ResumeProgram and SuspendProgram
        self.resume_keeps_reason = False  # it is 24.11 without accounting, rather than 22.05
        self.running = True
        self.started_at = self.timeline.head_clock()
        self.version = 0  # goes up with every change
        always_on = self.config.never_suspended
        self._always_on = hostlists.expand(always_on) if always_on else ()
        self._has_prolog = spec.prolog
        self._unregistered: dict[Host, None] = {}
        self._next_pass = 0.0
        self._alarm = Alarm(self.timeline, self._tend)
        hosts.watchers.append(self._host_changed)

    def start(self) -> None:
        if not self.running:
            self.running, self.started_at = True, self.timeline.head_clock()
            for node in self.nodes.values():
                # Until its first ping, it has heard from nobody.
                node.not_responding |= node.power == "ON"
                node.silent_since = None
            self.reconfigure()
            self.changed(_REACTION * 20)

    def reconfigure(self) -> None:
        """It works out afresh which nodes are available, and does not ask whether a silent one is off."""
        for node in self.nodes.values():
            node.withheld = node.not_responding
        self.queue.wants_pass = True

    def stop(self) -> int:
        self.running = False
        return 0

    def kill(self) -> None:
        self.stop()

    def log(self) -> str:
        return ""

    def changed(self, reaction: float = _REACTION) -> None:
        self.version += 1
        self._alarm.set(reaction)

    def suspends(self, node: Node) -> bool:
        return node.cloud and node.name not in self._always_on

    def set_reason(self, node: Node, reason: str) -> None:
        node.blank_reason = reason.isspace()
        node.reason, node.reason_at = "" if node.blank_reason else reason, self.timeline.head_clock()

    def set_down(self, node: Node, reason: str) -> None:
        node.down = True
        if reason != node.shown_reason:
            self.set_reason(node, reason)
        self.queue.evict(node)

    def set_power(self, node: Node, power: Power) -> None:
        node.power, node.power_changed, node.silent_since = power, self.timeline.now(), None

    def _set_down_for(self, node: Node, cause: str) -> None:
        """22.05 keeps a reason that is there already, and 24.11 appends to it."""
        reason = node.shown_reason
        appends = reason and self.resume_keeps_reason and f" : {cause}" not in reason
        self.set_down(node, f"{reason} : {cause}" if appends else reason or cause)

    def _host_changed(self, host: Host) -> None:
        node = self.nodes.get(host.node)
        if node and host.up and (node.host, node.boot) != (host, host.boot):
            self._unregistered[host] = None
        self._alarm.set(_REACTION / 4)

    def _tend(self) -> None:
        if not self.running:
            return
        self.version += 1
        now, queue = self.timeline.now(), self.queue
        for host in [host for host in self._unregistered if host.linked or not host.up]:
            del self._unregistered[host]
            if host.up:
                self._register(self.nodes[host.node], host)
        for job in list(queue.jobs.values()):
            queue.follow(job)
            if job.forgotten_at is not None and job.forgotten_at <= now and not job.completing:
                del queue.jobs[job.id]
        if now >= self._next_pass:
            self._next_pass, queue.wants_pass = now + _SCHEDULING_PERIOD, True
            queue.judge_dependencies()
        if queue.wants_pass:
            queue.place_jobs()
        for job in queue.jobs.values():
            if job.state == "CONFIGURING":
                self._run_prolog(job)
        waits = [wait for node in self.nodes.values() for wait in self._tend_node(node)]
        self._alarm.set(_REACTION if queue.wants_pass else min([self._next_pass - now, *waits]))

    def _run_prolog(self, job: Job) -> None:
        if all(node.power == "ON" and (node.address or not node.cloud) for node in job.nodes):
            for node in job.nodes:
                if self._has_prolog and "nodetender:single-use" in node.comment and not node.drain:
                    node.drain = node.leaving = True
                    self.set_reason(node, Purpose.RETIRING.reason("single use"))
            self.queue.start(job)
            self.queue.follow(job)

    def _register(self, node: Node, host: Host) -> None:
        awaited = node.power == "POWERING_UP" or node.reboot == "REBOOT_ISSUED"
        if node.power == "POWERING_DOWN" or (awaited and host.powered_at < node.power_changed):
            return
        if node.power == "POWERED_DOWN":
            if not self.resume_keeps_reason:
                node.clear_reason()  # even a person's
                self.queue.on_erasure(node)
        elif node.host and not awaited:
            known = node.shown_reason not in ("", "Not responding")
            self.set_down(node, node.shown_reason if known else "Node unexpectedly rebooted")
        node.down &= self.config.return_to_service != 2
        node.host, node.boot, node.booted_at = host, host.boot, host.powered_at + self.timeline.skew
        node.not_responding, node.withheld, node.last_busy = False, False, self.timeline.now()
        node.reboot = None if awaited else node.reboot
        self.set_power(node, "ON")
        self.queue.wants_pass = True

    def _tend_node(self, node: Node) -> Iterator[float]:
        """Gives the seconds until something may be due."""
        config, waited = self.config, self.timeline.now() - node.power_changed
        if node.power == "POWERED_DOWN" and (node.jobs or node.wants_power):
            self.set_power(node, "POWERING_UP")
            node.wants_power, node.not_responding = False, True
            self.wake()
            yield config.resume_timeout
        elif node.power == "POWERING_UP" or node.reboot == "REBOOT_ISSUED":
            if waited < config.resume_timeout:
                yield config.resume_timeout - waited
            else:
                self._give_up_waiting(node)
        elif node.power == "POWERING_DOWN":
            if waited < config.suspend_timeout:
                yield config.suspend_timeout - waited
            else:
                self.set_power(node, "POWERED_DOWN")
                node.leaving = node.withheld = False
        else:
            yield from self._ping(node) if node.power == "ON" else ()
            yield from self._when_idle(node) if not node.jobs else ()

    def _give_up_waiting(self, node: Node) -> None:
        if node.reboot:
            node.reboot = None
            self.set_down(node, f"{node.reason} : reboot timed out".removeprefix(" : "))
        else:
            node.drain = node.leaving = False
            self.set_power(node, "POWERED_DOWN")
            if self.resume_keeps_reason:
                node.not_responding = False
            else:
                node.clear_reason()
            self._set_down_for(node, "ResumeTimeout reached")
            self.queue.on_erasure(node)
            self.wake()

    def _ping(self, node: Node) -> Iterator[float]:
        now, timeout = self.timeline.now(), self.config.slurmd_timeout
        for host in () if node.responds else self.hosts.by_instance.values():
            if host.answers and (host.node, host.address) == (node.name, node.address):
                self._register(node, host)  # a namesake had registered after it
        if node.responds:
            self.queue.wants_pass |= node.not_responding
            node.not_responding, node.withheld, node.silent_since = False, False, None
            if node.down and node.reason == "Not responding" and self.config.return_to_service:
                node.down, node.reason = False, ""
            return
        node.silent_since = now if node.silent_since is None else node.silent_since
        silence = now - node.silent_since
        node.not_responding |= silence >= timeout / 3
        if silence < timeout:
            yield (timeout if silence >= timeout / 3 else timeout / 3) - silence + 0.001
        elif not node.down:
            self._set_down_for(node, "Not responding")

    def _when_idle(self, node: Node) -> Iterator[float]:
        config = self.config
        if node.reboot == "REBOOT_REQUESTED":
            node.reboot, node.not_responding, node.power_changed = "REBOOT_ISSUED", True, self.timeline.now()
            node.reason = f"{node.reason} : reboot issued" if node.reason else ""
            if node.host and node.responds:
                self.hosts.start(node.host)
            yield config.resume_timeout
        elif node.leaving or (node.power == "ON" and self.suspends(node)):
            wait = 0 if node.leaving else node.last_busy + config.suspend_time - self.timeline.now()
            if wait <= 0:
                node.drain &= not (node.leaving or config.idle_on_node_suspend)
                node.down &= not config.idle_on_node_suspend
                node.leaving = node.not_responding = False
                if not node.closed:
                    self.queue.on_erasure(node)
                self.set_power(node, "POWERING_DOWN")
                self.wake()
            yield wait if wait > 0 else config.suspend_timeout
