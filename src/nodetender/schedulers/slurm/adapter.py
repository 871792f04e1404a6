"""Slurm as a `model.ports.Scheduler`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from hashlib import sha256

from nodetender.model.calls import JobCall, NodeCall, SchedulerCall
from nodetender.model.evacuations import Declarations, JobSignal
from nodetender.model.heartbeats import DaemonReply
from nodetender.model.jobs import AccountedRun, Job, JobsById, Phase
from nodetender.model.nodes import MaintenanceWindow, Node, NodeLayout
from nodetender.model.ports import SchedulerError
from nodetender.model.snapshot import SchedulerView
from nodetender.schedulers.garbled import fill_in_jobs
from nodetender.schedulers.slurm.accounting import read_accounting
from nodetender.schedulers.slurm.config import FEWEST_NODES, ShortConfTools, SlurmConfig, read_config
from nodetender.schedulers.slurm.job_calls import change_jobs
from nodetender.schedulers.slurm.job_signals import read_declarations, read_script, signal_in_script
from nodetender.schedulers.slurm.jobs import (
    JobMemory,
    JobReader,
    read_components,
    read_dependents,
    read_on,
    read_pending,
)
from nodetender.schedulers.slurm.layout import read_layout, read_time
from nodetender.schedulers.slurm.node_calls import change_nodes
from nodetender.schedulers.slurm.nodes import AllNodes, names_of_this_host, read_node_states, read_nodes
from nodetender.schedulers.slurm.reservations import read_maintenance
from nodetender.schedulers.slurm.sealing import Unsealer, seal
from nodetender.schedulers.slurm.slurmd import query_slurmd
from nodetender.schedulers.slurm.tools import SlurmTools, moment

_CONFIG_SECONDS = 60


class Slurm:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._listing_tools = ShortConfTools(tools)
        self._nodes = AllNodes(self._listing_tools)
        self._reader = JobReader(self._listing_tools)
        self._is_large = False
        self._memory = JobMemory(tools)
        self._jobs: Mapping[str, Job] = {}
        self._config: SlurmConfig | None = None
        self._config_read_at = 0.0
        self._unsealer = Unsealer(tools)
        self._maintenance: tuple[SlurmConfig | None, Sequence[MaintenanceWindow]] = None, ()

    def read(self) -> SchedulerView:
        with self._current_config() as config:
            if self._is_large:
                self._listing_tools.refresh(config)
            nodes, garbled = self._nodes.read(_port(config))
            self._is_large |= len(nodes) >= FEWEST_NODES
            jobs = self._reader.read(config.requeue_delay)
            garbled += fill_in_jobs(jobs, self._jobs, nodes)
            self._jobs = jobs
            recalled = JobsById(jobs)
            recalled.update(self._memory.recall(jobs))
            if config.private_jobs:
                nodes |= self._unsealer.unsealed(config, nodes)
            return replace(_view(config, nodes, recalled, garbled), maintenance=self._windows(config))

    def read_some(self, nodes: Collection[str], jobs: Collection[str] = ()) -> SchedulerView:
        with self._current_config() as config:
            found = read_node_states(self._tools, list(nodes), _port(config)) if nodes else {}
            known = {name: found[name] for name in nodes if name in found}
            listed = read_on(self._tools, config.requeue_delay, known, jobs)
            return _view(config, known, listed, fill_in_jobs(listed, {}, known))

    def read_node(self, name: str) -> Node | None:
        return read_nodes(self._tools, [name]).get(name)

    def read_node_state(self, name: str) -> Node | None:
        return read_node_states(self._tools, [name]).get(name)

    def read_layout(self, name: str) -> NodeLayout:
        return read_layout(self._tools, self.config(), name)

    def read_time(self) -> float | None:
        return read_time(self._tools)

    def read_job(self, raw_id: str) -> Sequence[Job]:
        # Only a pending job needs the configuration, and a running one has no time to spare for reading it.
        config = self._config
        parts = read_components(self._tools, config.requeue_delay if config else 0, raw_id)
        if config is None and any(part.phase is Phase.PENDING for part in parts):
            return read_components(self._tools, self.config().requeue_delay, raw_id)
        return parts

    def read_accounting(self, job: str) -> Sequence[AccountedRun] | None:
        kept = self.config().text("AccountingStorageType").endswith("slurmdbd")
        return list(read_accounting(self._tools, job)) if kept else None

    def hides_jobs(self) -> bool:
        return self.config().private_jobs

    def seal(self, text: str) -> str:
        return seal(self._tools, self.config(), text)

    def read_dependents(self, jobs: Sequence[Sequence[Job]], most: int) -> list[Sequence[Job] | None]:
        pending = read_pending(self._tools)
        return [read_dependents(self._tools, parts, pending, most) for parts in jobs]

    def read_held(self) -> Sequence[Job]:
        return [job for job in read_pending(self._tools) if job.claims]

    def declarations(self, raw_id: str, default: JobSignal | None, script: str = "") -> Declarations:
        return read_declarations(self._tools, raw_id, default, script)

    def script_digest(self, raw_id: str) -> str:
        return sha256(read_script(self._tools, raw_id).encode(errors="replace")).hexdigest()

    def signal_in_script(self, script: str, default: JobSignal | None) -> JobSignal | None:
        return signal_in_script(script, default)

    def names_of_this_host(self) -> Sequence[str]:
        return names_of_this_host(self._tools)

    def query_daemon(self, address: str, port: int) -> DaemonReply:
        return query_slurmd(self._tools, self.config(), address, port)

    def perform(self, calls: Sequence[SchedulerCall]) -> list[str | None]:
        self._reader.check_arrays_again()
        nodes = change_nodes(self._tools, [call for call in calls if isinstance(call, NodeCall)])
        jobs = change_jobs(self._tools, [call for call in calls if isinstance(call, JobCall)])
        return [nodes.get(call) if isinstance(call, NodeCall) else jobs.get(call) for call in calls]

    def config(self) -> SlurmConfig:
        if self._config is None or self._tools.elapsed() - self._config_read_at > _CONFIG_SECONDS:
            self._config, self._config_read_at = read_config(self._tools), self._tools.elapsed()
        return self._config

    def _windows(self, config: SlurmConfig) -> Sequence[MaintenanceWindow]:
        """They are read as often as the configuration. No repair depends on them."""
        if self._maintenance[0] is not config:
            with suppress(SchedulerError):
                self._maintenance = config, read_maintenance(self._listing_tools)
        return self._maintenance[1]

    @contextmanager
    def _current_config(self) -> Iterator[SlurmConfig]:
        try:
            yield self.config()
        except SchedulerError:
            self._config = None  # it may come back with another
            raise


def _port(config: SlurmConfig) -> int:
    return config.number("SlurmdPort", 6818)


def _view(
    config: SlurmConfig, nodes: Mapping[str, Node], jobs: Mapping[str, Job], garbled: Sequence[str]
) -> SchedulerView:
    return SchedulerView(
        cluster=config.text("ClusterName"),
        nodes=nodes,
        jobs=jobs,
        started_at=moment(config.text("BOOT_TIME")),
        hearing_time=(config.number("SlurmdTimeout") or 300) / 2,  # it pings thrice in a time-out
        boot_timeout=config.number("ResumeTimeout", 60),
        keeps_evictions=True,
        private_jobs=config.private_jobs,
        garbled=tuple(garbled),
    )
