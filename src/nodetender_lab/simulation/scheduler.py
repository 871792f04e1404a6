"""The real Slurm adapter, with its commands sent to the simulated slurmctld."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nodetender.model.heartbeats import DaemonReply, DaemonState
from nodetender.model.ports import SchedulerError
from nodetender.model.snapshot import SchedulerView
from nodetender.programs import Finished
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender_lab.simulation.slurm import commands, listings
from nodetender_lab.simulation.slurm.daemon import Slurmctld
from nodetender_lab.simulation.slurm.state import Refused
from nodetender_lab.simulation.wire import Wire

# Each is a pattern and its replacement. A job's row still ends as a row does.
_JOB_GARBLES = (
    (r"\|[01]\|[01]\|\d+\|", "|1|1|many|"),  # its restarts
    (r"\|\d+:0\|", "||"),  # its exit code
    (r"\|sp\|[^|]*\|", "|sp|sp-[1-|"),  # its nodes
    (r"\|user1\|", "|"),  # a field is missing
    (r"^[^|]*\|[^|]*\|", "\N{REPLACEMENT CHARACTER}|??|"),  # its id
)
_NODE_GARBLES = (
    (r"   State=.*\n", ""),
    (r"State=\S*", "State=\N{REPLACEMENT CHARACTER}"),
    (r"(?s)\n   NodeAddr=.*", "\n   ?? ?\n"),
)


class Garbled(NamedTuple):
    name: str  # a node's, or a job's id
    variant: int


@dataclass
class SchedulerFaults:
    reads: Literal["fail", "cut short", "slow"] | None = None
    changes: Literal["fail", "lost reply"] | None = None
    garbled: Garbled | None = None
    seconds: float = 8  # that a slow read is on its way back, growing stale
    slow_at: float = 0  # when a read last was


class SimulatedTools(SlurmTools):
    def __init__(
        self, slurm: Slurmctld, wire: Wire, faults: SchedulerFaults, linked: Callable[[], bool] = lambda: True
    ) -> None:
        self._slurm, self._wire, self._faults, self._linked = slurm, wire, faults, linked

    def now(self) -> float:
        return self._slurm.timeline.head_clock()

    def elapsed(self) -> float:
        return self._slurm.timeline.now()

    def attempt(self, tool: str, *arguments: str, timeout: float | None = None, stdin: str = "") -> Finished:
        if not self._linked():
            return Finished(tool, 1, "", "Unable to contact slurm controller (connect failure)")
        if commands.is_read(tool, arguments):
            return self._read(tool, *arguments)
        if self._faults.changes == "fail":
            return Finished(tool, 1, "", "Socket timed out on send/recv operation")
        with self._wire.changing(), self._wire.witness.command():
            finished = self._run(tool, *arguments)
        if self._faults.changes == "lost reply":
            raise SchedulerError(f"{tool} gave no answer within 30 s")
        return finished

    def _read(self, tool: str, *arguments: str) -> Finished:
        finished, fault = self._run(tool, *arguments), self._faults.reads
        if garbled := self._faults.garbled:
            text = self._garble(finished.stdout, garbled, tool, arguments)
            finished = Finished(tool, finished.status, text, finished.stderr)
        if fault == "slow":
            self._wire.extra_seconds, self._faults.slow_at = self._faults.seconds, self.elapsed()
        elif fault == "fail" and self._wire.chance.random() < 0.5:
            raise SchedulerError(f"{tool} gave no answer within 30 s")
        elif fault == "cut short" and tool == "squeue":
            return Finished(tool, 0, finished.stdout[:-9], "")
        return finished

    def _garble(self, text: str, garbled: Garbled, tool: str, arguments: Sequence[str]) -> str:
        slurm = self._slurm
        if tool == "scontrol" and text.startswith("NodeName=") and garbled.name in slurm.nodes:
            text += "\n"  # as Slurm ends its last record, which shows that none is missing
            record = listings.show_nodes([slurm.nodes[garbled.name]])
            pattern, replacement = _NODE_GARBLES[garbled.variant % len(_NODE_GARBLES)]
        elif tool == "squeue" and text and garbled.name in slurm.queue.jobs:
            record = listings.squeue(slurm, [*arguments, f"--jobs={garbled.name}"])
            pattern, replacement = _JOB_GARBLES[garbled.variant % len(_JOB_GARBLES)]
        else:
            return text
        return text.replace(record, re.sub(pattern, replacement, record, count=1)) if record else text

    def _run(self, tool: str, *arguments: str) -> Finished:
        try:
            return Finished(tool, 0, commands.run(self._slurm, tool, *arguments), "")
        except Refused as refusal:
            return Finished(tool, 1, "", str(refusal))


class SimulatedScheduler(Slurm):
    """To save time, it does not print and parse again what has not changed."""

    def __init__(self, slurm: Slurmctld, wire: Wire, faults: SchedulerFaults) -> None:
        super().__init__(SimulatedTools(slurm, wire, faults))
        self._slurm, self._faults = slurm, faults
        self._last: tuple[int, SchedulerView] | None = None

    def query_daemon(self, address: str, port: int) -> DaemonReply:
        for host in self._slurm.hosts.by_instance.values():
            if host.answers and host.address == address:
                return DaemonReply(DaemonState.ANSWERS, host.node)
        raise SchedulerError("scontrol failed: No route to host")

    def read(self) -> SchedulerView:
        if not self._slurm.running or self._faults.reads or self._faults.garbled:
            self._last = None
            return super().read()
        if not (self._last and self._last[0] == self._slurm.version):
            self._last = self._slurm.version, super().read()
        return self._last[1]
