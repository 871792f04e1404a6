"""The machines behind the fake cloud's instances, and the jobs' processes on them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from nodetender.model.decisions import Probe
from nodetender.model.findings import Advice, Finding, Severity
from nodetender.model.heartbeats import ProbeAnswer, ProbeReply
from nodetender_lab.cloud_model import Instance
from nodetender_lab.simulation.timeline import Timeline
from nodetender_lab.work import Mark, Work

_SIGNAL_NUMBERS = {"HUP": 1, "INT": 2, "KILL": 9, "USR1": 10, "USR2": 12, "TERM": 15}


@dataclass(eq=False)
class Host:
    instance: str
    node: str
    address: str
    powered_at: float = 0
    boot: int = 0  # how often it has been powered on
    powered: bool = False
    up: bool = False
    linked: bool = True
    mounted: bool | None = None  # whether it was granted /home, once it has asked
    on_notice: bool = False  # it has been told that it is about to end
    stuck: list["Process"] = field(default_factory=list)  # that outlive SIGKILL
    faults: dict[Finding, Advice] = field(default_factory=dict)  # each with what truly mends it
    subjects: set[str] = field(default_factory=set)  # that have been faulty, and that its checks can see
    had_fatal_fault: bool = False  # in this boot
    fails_jobs: bool = False
    passes_burn_in: bool = True

    def strike(self, finding: Finding, mended_by: Advice) -> None:
        self.faults[finding] = mended_by
        self.had_fatal_fault |= finding.severity is Severity.FATAL

    @property
    def may_be_evacuated(self) -> bool:
        return (
            self.on_notice or self.had_fatal_fault or any(f.severity is Severity.FATAL for f in self.faults)
        )

    def mend(self, remedy: Advice) -> None:
        self.faults = {finding: cure for finding, cure in self.faults.items() if cure > remedy}

    @property
    def answers(self) -> bool:
        return self.up and self.linked


class Hosts:
    """The fake cloud's `Machines`."""

    def __init__(self, timeline: Timeline, boot_seconds: float) -> None:
        self.timeline = timeline
        self.boot_seconds = boot_seconds
        self.is_ready: Callable[[Host], bool] = lambda host: True  # to start slurmd, once it has booted
        self.resolve: Callable[[str], str | None] = lambda name: None  # as the head node would
        self.is_reached: Callable[[Host], bool] = lambda host: True  # by what slurmctld sends to its node
        self.on_start: Callable[[Process], None] = lambda process: None
        self.head_is_cut_off = False
        self.by_instance: dict[str, Host] = {}
        self.shared: dict[str, str] = defaultdict(str)  # the shared folder's files
        self.watchers: list[Callable[[Host], None]] = []  # told when a host comes, goes or loses its link

    def power_on(self, instance: Instance) -> None:
        fresh = Host(
            instance.id, instance.node or "", instance.address or "", linked=not self.head_is_cut_off
        )
        self.start(self.by_instance.setdefault(instance.id, fresh))

    def power_off(self, instance: Instance) -> None:
        self.by_instance[instance.id].mend(Advice.POWER_CYCLE)
        self.halt(self.by_instance[instance.id])

    def name(self, instance: Instance) -> None:
        self.by_instance[instance.id].node = instance.node or ""

    def start(self, host: Host) -> None:
        self.halt(host)
        host.powered, host.powered_at, boot = True, self.timeline.now(), host.boot + 1
        host.boot = boot

        def come_up() -> None:
            if not host.powered or host.boot != boot:
                return
            host.up = self.is_ready(host)
            if host.up:
                self._tell(host)
            else:
                self.timeline.after(1, come_up)

        self.timeline.after(self.boot_seconds, come_up)

    def halt(self, host: Host) -> None:
        host.powered = host.up = host.on_notice = host.had_fatal_fault = host.fails_jobs = False
        host.mend(Advice.REBOOT)
        host.stuck.clear()
        self._tell(host)

    def set_link(self, host: Host, *, up: bool) -> None:
        host.linked = up and not self.head_is_cut_off
        self._tell(host)

    def set_heads_link(self, *, up: bool) -> None:
        self.head_is_cut_off = not up
        for host in self.by_instance.values():
            self.set_link(host, up=up)

    def unstick(self, host: Host) -> None:
        while host.stuck:
            host.stuck.pop().deliver("KILL")

    def probe(self, probes: Collection[Probe], seconds: float) -> dict[Probe, ProbeReply]:
        """A name that does not resolve gets no reply, which means unknown."""
        answering = {host.address for host in self.by_instance.values() if host.answers}
        addresses = {p: p.address if p.address[:1].isdigit() else self.resolve(p.address) for p in probes}
        return {
            probe: ProbeReply(ProbeAnswer.ACCEPTED, address)
            if address in answering
            else ProbeReply(ProbeAnswer.SILENT)
            for probe, address in addresses.items()
            if address
        }

    def _tell(self, host: Host) -> None:
        for watcher in self.watchers:
            watcher(host)


class Process:
    """One run of a job's `Work`. The script runs on the first of its hosts."""

    def __init__(
        self, world: Hosts, hosts: Sequence[Host], work: Work, run: int, on_exit: Callable[[], None]
    ) -> None:
        self.host, self.run = hosts[0], run
        self.exit_code: int | None = None
        self.finished = False  # it did all its work
        self.stopped = False
        self.daemon = "running"  # its slurmstepd, which reports its exit; or "stopped", or "killed"
        self._boots = {host: host.boot for host in hosts}
        self._world, self._work, self._on_exit = world, work, on_exit
        self._saving = False
        if self.host.fails_jobs:
            world.timeline.after(0.1, lambda: self._exit(1))
            return
        self._mark("started")
        world.on_start(self)
        world.timeline.after(work.duration(run), self._finish)

    @property
    def alive(self) -> bool:
        return self.exit_code is None and self.host.up and self.host.boot == self._boots[self.host]

    @property
    def holds_daemon(self) -> bool:
        return self.daemon == "stopped" and self.host.up and self.host.boot == self._boots[self.host]

    def runs_on(self, host: Host) -> bool:
        """Whether it would be harmed there. A job that has lost one host has nothing more to lose."""
        whole = all(each.up and each.boot == boot for each, boot in self._boots.items())
        return self.exit_code is None and whole and host in self._boots

    def signal(self, name: str) -> None:
        """From slurmctld. A host that is cut off hears of it only if it is still its node when it is back."""
        if self.host.linked:
            self.deliver(name)
        else:
            self._signal_when_reached(name)

    def _signal_when_reached(self, name: str) -> None:
        if self._world.is_reached(self.host):
            self.deliver(name)
        elif self.alive:
            self._world.timeline.after(2, lambda: self._signal_when_reached(name))

    def deliver(self, name: str) -> None:
        """From the host itself."""
        if not self.alive or self in self.host.stuck:
            return
        self.stopped = name == "STOP"
        if name in ("STOP", "CONT"):
            return
        if name != self._work.saves_on:
            self._exit(128 + _SIGNAL_NUMBERS[name])
        elif not self._saving:
            self._saving = True
            self._mark("warned")
            self._world.timeline.after(self._work.save_seconds, self._saved)

    def _finish(self) -> None:
        if self.alive and self.stopped:
            self._world.timeline.after(1, self._finish)
        elif self.alive and not self._saving and self not in self.host.stuck:
            self.finished = True
            self._mark("finished")
            self._exit(self._work.exit_code)

    def _saved(self) -> None:
        if self.alive:
            self._mark("saved")
            self._exit(self._work.exit_code_after_saving)

    def _exit(self, code: int) -> None:
        self.exit_code = code
        self._on_exit()

    def _mark(self, event: str) -> None:
        if self._work.log:
            mark = Mark(event, self.run, self.host.node, self._world.timeline.now())
            self._world.shared[self._work.log] += f"{mark}\n"
