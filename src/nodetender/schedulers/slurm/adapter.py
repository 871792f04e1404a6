"""Slurm as a `model.ports.Scheduler`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from nodetender.model.calls import SchedulerCall
from nodetender.model.evacuations import JobSignal
from nodetender.model.eviction_calls import RecordEviction
from nodetender.model.job_calls import JobCall
from nodetender.model.jobs import Job
from nodetender.model.node_calls import NodeCall
from nodetender.model.nodes import Node
from nodetender.model.ports import SchedulerError
from nodetender.model.snapshot import SchedulerView
from nodetender.schedulers.slurm.config import SlurmConfig, read_config
from nodetender.schedulers.slurm.declared_signals import read_declared_signal
from nodetender.schedulers.slurm.evictions import change_evictions, evictions_of
from nodetender.schedulers.slurm.job_calls import change_jobs
from nodetender.schedulers.slurm.job_memory import JobMemory
from nodetender.schedulers.slurm.jobs import read_jobs
from nodetender.schedulers.slurm.node_calls import change_nodes
from nodetender.schedulers.slurm.nodes import AllNodes, read_nodes
from nodetender.schedulers.slurm.some_jobs import read_raw_ids, read_some_jobs
from nodetender.schedulers.slurm.tools import SlurmTools, moment

_CONFIG_SECONDS = 60


class Slurm:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._nodes = AllNodes(tools)
        self._memory = JobMemory(tools)
        self._config: SlurmConfig | None = None
        self._config_read_at = 0.0

    def read(self) -> SchedulerView:
        with self._current_config() as config:
            nodes = self._nodes.read(_port(config))
            return _view(config, nodes, self._memory.recall(read_jobs(self._tools, config.requeue_delay)))

    def read_some(
        self, nodes: Collection[str], jobs: Collection[str] = (), *, waiting: bool = False
    ) -> SchedulerView:
        with self._current_config() as config:
            found = read_nodes(self._tools, list(nodes), _port(config)) if nodes else {}
            known = {name: found[name] for name in nodes if name in found}
            listed = read_some_jobs(self._tools, config.requeue_delay, known, jobs, waiting=waiting)
            return _view(config, known, listed)

    def read_node(self, name: str) -> Node | None:
        return read_nodes(self._tools, [name]).get(name)

    def local_job_ids(self, node: str) -> Mapping[str, str]:
        return read_raw_ids(self._tools, node)

    def declared_signal(self, job: Job, default: JobSignal | None) -> JobSignal | None:
        return read_declared_signal(self._tools, job, default)

    def perform(self, calls: Sequence[SchedulerCall]) -> list[str | None]:
        nodes = change_nodes(self._tools, [call for call in calls if isinstance(call, NodeCall)])
        plain = [call for call in calls if isinstance(call, JobCall) and not isinstance(call, RecordEviction)]
        # Holds are in place before any signal goes out.
        jobs = dict(change_jobs(self._tools, plain))
        jobs |= change_evictions(self._tools, [call for call in calls if isinstance(call, RecordEviction)])
        return [nodes.get(call) if isinstance(call, NodeCall) else jobs.get(call) for call in calls]

    def config(self) -> SlurmConfig:
        if self._config is None or self._tools.elapsed() - self._config_read_at > _CONFIG_SECONDS:
            self._config, self._config_read_at = read_config(self._tools), self._tools.elapsed()
        return self._config

    @contextmanager
    def _current_config(self) -> Iterator[SlurmConfig]:
        try:
            yield self.config()
        except SchedulerError:
            self._config = None  # it may come back with another
            raise


def _port(config: SlurmConfig) -> int:
    return config.number("SlurmdPort", 6818)


def _view(config: SlurmConfig, nodes: Mapping[str, Node], jobs: Mapping[str, Job]) -> SchedulerView:
    return SchedulerView(
        cluster=config.text("ClusterName"),
        nodes=nodes,
        jobs=jobs,
        started_at=moment(config.text("BOOT_TIME")),
        hearing_time=(config.number("SlurmdTimeout") or 300) / 2,  # it pings thrice in a time-out
        boot_timeout=config.number("ResumeTimeout", 60),
        keeps_evictions=True,
        evictions=evictions_of(jobs.values()),
    )
