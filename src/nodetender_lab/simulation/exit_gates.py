"""A simulated host's processes and exit gates, as the real evacuator sees them."""

from collections.abc import Collection

from nodetender.model.evacuations import GateRecord, JobSignal
from nodetender_lab.simulation.hosts import Host, Process
from nodetender_lab.simulation.slurm.daemon import Slurmctld
from nodetender_lab.simulation.slurm.state import Job
from nodetender_lab.simulation.wire import Wire


class SimulatedMachine:
    """A `Machine`, for one boot of a host. Its one agent may crash before or after any change to a gate."""

    privileged = True

    def __init__(self, slurm: Slurmctld, host: Host, wire: Wire) -> None:
        self.slurm, self.wire = slurm, wire
        self.kept: dict[str, SimulatedGate] = {}
        self._host = host

    def jobs(self) -> Collection[str]:
        return list(self._scripts())

    def can_gate(self, job: str, *, has_script: bool) -> bool:
        return has_script and job in self._scripts()

    def script(self, job: str) -> str:
        return self._scripts()[job][0].script if job in self._scripts() else ""

    def stopped_scripts(self) -> Collection[str]:
        return [job for job, (_, process) in self._scripts().items() if process.stopped]

    def gates(self) -> Collection[str]:
        return list(self.kept)

    def take_gate(self, job: str) -> "SimulatedGate":
        if job not in self.kept:
            self.kept[job] = SimulatedGate(self, *self._scripts()[job])
        return self.kept[job]

    def kill(self, job: str) -> None:
        if job in self._scripts():
            self._scripts()[job][1].deliver("KILL")

    def _scripts(self) -> dict[str, tuple[Job, Process]]:
        runs = self.slurm.queue.runs
        return {
            job.id: (job, process) for job, process in runs if process.host is self._host and process.alive
        }


class SimulatedGate:
    def __init__(self, machine: SimulatedMachine, job: Job, process: Process) -> None:
        self.record: GateRecord | None = None
        self._machine, self._job, self._process = machine, job, process

    @property
    def job_exited(self) -> bool:
        return not self._process.alive

    def keep(self, record: GateRecord) -> None:
        with self._machine.wire.changing():
            self.record = record

    def close(self, *, has_script: bool) -> None:
        self._set_daemon("stopped")
        self._process.stopped = False

    def serve(self) -> bool:
        return self._job.completing

    def signal(self, signal: JobSignal) -> None:
        with self._machine.wire.changing():
            if signal.script_only:
                self._process.deliver(signal.name)

    def terminate(self) -> None:
        self._process.deliver("TERM")

    def open(self) -> None:
        self._set_daemon("running")

    def destroy(self) -> None:
        self._set_daemon("killed")
        self._process.deliver("KILL")

    def release(self) -> None:
        del self._machine.kept[self._job.id]

    def _set_daemon(self, state: str) -> None:
        with self._machine.wire.changing():
            if self._process.daemon != "killed":
                self._process.daemon = state
                self._machine.slurm.changed()
