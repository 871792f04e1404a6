"""The simulated Stage: the real controller, between a simulated Slurm and the fake cloud."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from random import Random
from typing import Any

from nodetender.controller.world import World
from nodetender.ledger import queries
from nodetender.model.instances import new_token
from nodetender.model.ports import Workers
from nodetender.settings.loading import parse_settings
from nodetender.settings.tables import Settings
from nodetender.views.data import event_data, instance_data
from nodetender_lab.cloud import Cloud
from nodetender_lab.errors import LabError, NotRepaired
from nodetender_lab.settings_file import settings_file
from nodetender_lab.simulation import faults
from nodetender_lab.simulation.agents import Agents
from nodetender_lab.simulation.books import Books
from nodetender_lab.simulation.files import SimulatedFiles
from nodetender_lab.simulation.hosts import Host, Hosts
from nodetender_lab.simulation.power import SimulatedPower
from nodetender_lab.simulation.provider import CloudClock, SimulatedProvider
from nodetender_lab.simulation.scheduler import SchedulerFaults, SimulatedScheduler
from nodetender_lab.simulation.service import SimulatedController
from nodetender_lab.simulation.slurm import commands, sbatch
from nodetender_lab.simulation.slurm.daemon import Slurmctld
from nodetender_lab.simulation.slurm.state import Job, Node
from nodetender_lab.simulation.timeline import EPOCH, Timeline
from nodetender_lab.simulation.wire import Wire
from nodetender_lab.spec import Spec
from nodetender_lab.stage import JobView, NodeView, Record, T

_BOOT_SECONDS = 2  # that a host takes in the lab, besides the spec's delay
_GLANCE_SECONDS = 0.25

_parsed_settings = lru_cache(4096)(parse_settings)


class SimulatedCluster:
    """Its methods are described in `Stage`. Time passes only in `sleep` and `wait_until`."""

    def __init__(
        self, spec: Spec, say: Callable[[str], None] = print, *, seed: int = 0, books: Books | None = None
    ) -> None:
        self.spec, self.say = spec, say
        self.settings = _parsed_settings(settings_file(spec))
        self.timeline = Timeline()
        self.wire = Wire(self.timeline, Random(seed))
        self.hosts: Hosts = Hosts(self.timeline, spec.boot_delay + _BOOT_SECONDS)
        self.cloud: Cloud = Cloud(CloudClock(self.timeline), self.hosts)
        self.provider = SimulatedProvider(self.cloud, self.wire)
        self.slurmctld = Slurmctld(spec, self.hosts)
        self.scheduler_faults = SchedulerFaults()
        self.files = SimulatedFiles(self.wire)
        self.books = books or Books()
        self.controller = SimulatedController(self.wire, self.settings, self.books, self._world)
        self.agents_wire = Wire(self.timeline, Random(seed))
        self.agents = Agents(self.slurmctld, self.agents_wire, self.scheduler_faults) if spec.agents else None
        self.settings_of: dict[str, Settings] = {}  # for each launch's token, those under which it was made
        self._numbers = itertools.count(1)
        self.slurmctld.wake = self.controller.wake
        self.hosts.resolve = self._resolve
        self.hosts.is_reached = self._is_reached
        self._static_addresses = {name: f"10.77.1.{n}" for n, name in enumerate(spec.static_names, 1)}
        if spec.nfs:
            self.hosts.is_ready = self._has_mounted
        for name, address in self._static_addresses.items():
            self.cloud.start(self.cloud.add(name, cluster=None, boots=True, address=address).id)
        self.sleep(self.hosts.boot_seconds + 1 if spec.static_names else 0)
        if spec.controller:
            self.controller.start()

    def host(self, node: str) -> Host:
        """The host that is behind a node now."""
        host = self.hosts.by_instance.get(self.cloud.instance_of(node).id)
        if host is None:
            raise LabError(f"{node} has no host at the moment")
        return host

    def run(self, tool: str, *arguments: str) -> str:
        """One of Slurm's commands, as a person would run it."""
        return commands.run(self.slurmctld, tool, *arguments)

    def reload(self, edit: Mapping[str, Any]) -> None:
        """Write the settings file anew, with more tables than the spec has, and send SIGHUP."""
        spec = replace(self.spec, settings={**self.spec.settings, **edit})
        self.settings = self.controller.settings = _parsed_settings(settings_file(spec))
        self.controller.reload()

    def submit(self, script: str, *options: str, user: str = "user1") -> str:
        return sbatch.submit(self.slurmctld, script, options, user).id

    def jobs(self) -> list[JobView]:
        return [_job_view(job) for job in self.slurmctld.queue.jobs.values()]

    def job(self, job_id: str) -> JobView:
        if job_id not in self.slurmctld.queue.jobs:
            raise LabError(f"Slurm knows no job {job_id}; it forgets finished ones after MinJobAge")
        return _job_view(self.slurmctld.queue.jobs[job_id])

    def nodes(self) -> list[NodeView]:
        return [_node_view(node) for node in self.slurmctld.nodes.values()]

    def node(self, name: str) -> NodeView:
        return _node_view(self.slurmctld.nodes[name])

    def inject(self, fault: str, node: str) -> None:
        faults.find(fault)(self, node)

    def nodetender(self, *arguments: str) -> str:
        match arguments:
            case ("add", _, "--name", name):
                node = self.slurmctld.nodes[name]
                self.wait_until(f"{name} is free", lambda: node.takes_jobs and node.power != "ON")
                return self.run("scontrol", "update", f"nodename={name}", "state=power_up")
        raise LabError(f"`nodetender {' '.join(arguments)}` is not simulated")

    def first_mount(self, node: str) -> bool:
        return bool(self.host(node).mounted)

    def may_mount(self, address: str) -> bool:
        return self.is_listed(address)

    def is_listed(self, address: str) -> bool:
        return any(member.address == address for member in self.files.members)

    def history(self) -> list[Record]:
        return [instance_data(entry) for entry in queries.history(self.books)]

    def events(self) -> list[Record]:
        return [event_data(number, event) for number, event in queries.events(self.books).items()]

    def read(self, name: str) -> str:
        return self.hosts.shared[name]

    def write(self, name: str, text: str) -> None:
        self.hosts.shared[name] = text

    def now(self) -> float:
        return self.timeline.now()

    def sleep(self, seconds: float) -> None:
        self.timeline.run(seconds)

    def wait_until(self, description: str, condition: Callable[[], T | None], timeout: float = 60) -> T:
        deadline = self.now() + timeout
        while not (value := condition()):
            if self.now() > deadline:
                raise NotRepaired(f"waited {timeout:g} s in vain until {description}\n{self.describe()}")
            self.sleep(_GLANCE_SECONDS)
        return value

    def describe(self) -> str:
        """The state of things, for a person who wonders what went wrong."""
        events = zip(queries.events(self.books).values(), self.controller.log().splitlines(), strict=True)
        parts = {
            "the controller's events": [f"{event.at - EPOCH:7.1f} s  {line}" for event, line in events][-60:],
            "live instances": [f"{i.id} {i.node} {i.state} {i.address}" for i in self.cloud.alive(None)],
            "nodes": [f"{n.name} {'+'.join(n.flags)} {n.reason}" for n in self.slurmctld.nodes.values()],
            "jobs": [f"{j.id} {j.state} {j.reason} {','.join(j.nodes)}" for j in self.jobs()],
        }
        return "\n".join(line for title, lines in parts.items() for line in (f"--- {title}", *lines))

    def _resolve(self, name: str) -> str | None:
        """The head node knows its static nodes, and those in the hosts block if there is one."""
        listed = (each.address for each in sorted(self.files.members) if each.node == name)
        return self._static_addresses.get(name) or (next(listed, None) if self.settings.hosts else None)

    def _is_reached(self, host: Host) -> bool:
        node = self.slurmctld.nodes[host.node]
        return self.slurmctld.running and node.host is host and node.power == "ON" and node.responds

    def _new_token(self) -> str:
        token = new_token(self.controller.installation, next(self._numbers))
        self.settings_of[token] = self.settings
        return token

    def _has_mounted(self, host: Host) -> bool:
        """A pool node waits until the scheduler has its address, and then asks once."""
        node = self.slurmctld.nodes[host.node]
        if host.mounted is None and node.address == host.address:
            host.mounted = self.may_mount(host.address)
        return bool(host.mounted) or not node.cloud

    def _world(self, workers: Workers) -> World:
        return World(
            scheduler=SimulatedScheduler(self.slurmctld, self.wire, self.scheduler_faults),
            providers=dict.fromkeys(self.settings.providers, self.provider),
            membership=self.files if self.settings.hosts or self.settings.exports else None,
            probe=self.hosts.probe,
            workers=workers,
            now=self.timeline.head_clock,
            new_token=self._new_token,
            power=SimulatedPower(self.cloud, self.wire),
        )


def _job_view(job: Job) -> JobView:
    names = tuple(node.name for node in job.nodes)
    partition = job.nodes[0].partition if job.nodes else ",".join(job.partitions)
    return JobView(job.id, job.shown_state, job.reason, job.restarts, names, partition, job.exit_code)


def _node_view(node: Node) -> NodeView:
    return NodeView(node.name, frozenset(node.flags), node.reason, node.address or node.name)
