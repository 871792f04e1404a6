"""The real Slurm adapter, with its commands sent to the simulated slurmctld."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nodetender.lab.simulation.slurm import commands
from nodetender.lab.simulation.slurm.daemon import Slurmctld
from nodetender.lab.simulation.slurm.state import Refused
from nodetender.lab.simulation.wire import Wire
from nodetender.model.ports import SchedulerError
from nodetender.model.snapshot import SchedulerView
from nodetender.programs import Finished
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools


@dataclass
class SchedulerFaults:
    reads: Literal["fail", "cut short", "slow"] | None = None
    changes: Literal["fail", "lost reply"] | None = None
    seconds: float = 8  # that a slow read is on its way back, growing stale


class SimulatedTools(SlurmTools):
    def __init__(
        self, slurm: Slurmctld, wire: Wire, faults: SchedulerFaults, linked: Callable[[], bool] = lambda: True
    ) -> None:
        self._slurm, self._wire, self._faults, self._linked = slurm, wire, faults, linked

    def now(self) -> float:
        return self._slurm.timeline.head_clock()

    def elapsed(self) -> float:
        return self._slurm.timeline.now()

    def attempt(self, tool: str, *arguments: str, timeout: float | None = None) -> Finished:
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
        if fault == "slow":
            self._wire.extra_seconds = self._faults.seconds
        elif fault == "fail" and self._wire.chance.random() < 0.5:
            raise SchedulerError(f"{tool} gave no answer within 30 s")
        elif fault == "cut short" and tool == "squeue":
            return Finished(tool, 0, finished.stdout[:-9], "")
        return finished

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

    def read(self) -> SchedulerView:
        sound = self._slurm.running and self._faults.reads is None
        if not (sound and self._last and self._last[0] == self._slurm.version):
            self._last = self._slurm.version, super().read()
        return self._last[1]
