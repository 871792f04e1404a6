"""Grid Engine as a `model.ports.Scheduler`."""

import socket
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from nodetender.model.calls import JobCall, NodeCall, SchedulerCall
from nodetender.model.evacuations import Declarations, JobSignal
from nodetender.model.heartbeats import DaemonReply
from nodetender.model.jobs import AccountedRun, Job
from nodetender.model.nodes import Node, NodeLayout
from nodetender.model.ports import SchedulerError
from nodetender.model.snapshot import SchedulerView
from nodetender.schedulers.garbled import fill_in_jobs
from nodetender.schedulers.gridengine.hosts import HostNames, read_hosts
from nodetender.schedulers.gridengine.job_calls import change_jobs
from nodetender.schedulers.gridengine.jobs import read_entries
from nodetender.schedulers.gridengine.node_calls import NodeChanges
from nodetender.schedulers.gridengine.nodes import BLANK, STATE, GridSite, HostsAndNotes, read_notes
from nodetender.schedulers.gridengine.queue import JobQueue, NodeOf
from nodetender.schedulers.gridengine.tools import GridTools

_HEARING_SECONDS = 300  # the default of max_unheard; hosts report every 40 s


class GridEngine:
    def __init__(self, tools: GridTools, site: GridSite) -> None:
        self._tools, self._site = tools, site
        self._names = HostNames(site.groups)
        self._queue = JobQueue(tools)
        self._listed: Mapping[str, Job] = {}
        self._host_names: Collection[str] = ()  # at the last reading of them all

    def read(self) -> SchedulerView:
        reading = self._reading()
        node_of, nodes = self._node_of(reading), reading.nodes()
        listed = self._queue.listed(read_entries(self._tools, nameless=True).values(), node_of)
        garbled = fill_in_jobs(listed, self._listed, nodes)
        self._listed = listed
        return self._view(
            nodes, self._queue.with_ended(listed, node_of, reading.now), [*reading.garbled, *garbled]
        )

    def read_some(self, nodes: Collection[str], jobs: Collection[str] = ()) -> SchedulerView:
        reading = self._reading(nodes)
        node_of, found = self._node_of(reading), reading.nodes(nodes)
        entries = [
            entry
            for entry in read_entries(self._tools, nameless=True).values()
            if entry.id in jobs or any(node_of(host) in nodes for host in entry.hosts)
        ]
        listed = self._queue.listed(entries, node_of)
        return self._view(found, listed, [*reading.garbled, *fill_in_jobs(listed, {}, found)])

    def read_node(self, name: str) -> Node | None:
        return self._reading([name]).nodes([name]).get(name)

    def read_node_state(self, name: str) -> Node | None:
        return self.read_node(name)

    def read_layout(self, name: str) -> NodeLayout:
        return NodeLayout()

    def read_time(self) -> float | None:
        return None

    def read_job(self, raw_id: str) -> Sequence[Job]:
        return list(self.read_some((), [raw_id]).jobs.values())

    def read_accounting(self, job: str) -> Sequence[AccountedRun] | None:
        return None

    def hides_jobs(self) -> bool:
        return False

    def seal(self, text: str) -> str:
        return ""

    def read_dependents(self, jobs: Sequence[Sequence[Job]], most: int) -> list[Sequence[Job] | None]:
        """None are read, since no job is signalled before it is rescheduled."""
        return [None for _ in jobs]

    def read_held(self) -> Sequence[Job]:
        return ()

    def declarations(self, raw_id: str, default: JobSignal | None, script: str = "") -> Declarations:
        """A job submitted with -notify is warned by the rescheduling itself."""
        return Declarations()

    def script_digest(self, raw_id: str) -> str:
        raise SchedulerError("Grid Engine does not show a job's script")

    def signal_in_script(self, script: str, default: JobSignal | None) -> JobSignal | None:
        return None

    def names_of_this_host(self) -> Sequence[str]:
        return [socket.gethostname().partition(".")[0], socket.gethostname()]

    def query_daemon(self, address: str, port: int) -> DaemonReply:
        raise SchedulerError("Grid Engine's execution daemons are not asked directly")

    def perform(self, calls: Sequence[SchedulerCall]) -> list[str | None]:
        nodes = self._change_nodes([call for call in calls if isinstance(call, NodeCall)])
        jobs = change_jobs(self._tools, [call for call in calls if isinstance(call, JobCall)])
        return [nodes.get(call) if isinstance(call, NodeCall) else jobs.get(call) for call in calls]

    def _change_nodes(self, wanted: Sequence[NodeCall]) -> Mapping[NodeCall, str]:
        if not wanted:
            return {}
        try:
            reading = self._reading({call.node.name for call in wanted})
        except SchedulerError as error:
            return dict.fromkeys(wanted, str(error))
        return NodeChanges(self._tools, self._names, reading).make(wanted)

    def _reading(self, nodes: Collection[str] | None = None) -> HostsAndNotes:
        """Read hosts, then notes. A queue is noted before we disable it, so none is seen without its note."""
        only = next(iter(nodes)) if nodes and len(nodes) == 1 else None
        listed = read_hosts(self._tools, only)
        hosts, garbled = self._names.index(listed), [host.garbled for host in listed if host.garbled]
        notes = read_notes(self._tools, nodes)
        if nameless := next((host for host in listed if not host.name), None):
            # It may be any host that we saw or asked for, and that is missing.
            wanted = (name for name in self._site.groups if notes.get(STATE + name, BLANK).wanted)
            missing = [name for name in (*self._host_names, *wanted) if name not in hosts]
            hosts |= {name: replace(nameless, name=name) for name in missing}
        if only is None:
            self._host_names = hosts.keys()
        return HostsAndNotes(self._site, hosts, notes, time.time(), garbled)

    def _node_of(self, reading: HostsAndNotes) -> NodeOf:
        nodes = {host.name: name for name, host in reading.hosts.items()}
        return lambda host: nodes.get(host) or self._names.node_of(host)

    def _view(
        self, nodes: Mapping[str, Node], jobs: Mapping[str, Job], garbled: Sequence[str]
    ) -> SchedulerView:
        common = self._tools.common
        cluster, started_at = common.parent.name, None
        with suppress(OSError):
            cluster = (common / "cluster_name").read_text().strip() or cluster
        with suppress(OSError):
            started_at = (common / "act_qmaster").stat().st_mtime  # qmaster writes it as it starts
        return SchedulerView(
            cluster=cluster,
            nodes=nodes,
            jobs=jobs,
            started_at=started_at,
            hearing_time=_HEARING_SECONDS,
            boot_timeout=self._site.boot_timeout,
            wakes_nodes=False,
            needs_names=True,
            keeps_reasons=False,
            garbled=tuple(garbled),
        )
