"""The exit gate on a Slurm node: SIGSTOP to the slurmstepd that would report a job's exit.

While it is stopped the script can still run, and becomes a zombie when it exits. slurmd waits for a stopped
slurmstepd, though, in order to signal or end the job and even to register the node. So whenever slurmd is
waiting, the two change places for a moment: the script is stopped, and the daemon runs. One of them is
always stopped, so whichever step this process dies at, no exit is reported.

Each gate has a file, which is locked by the process that has the gate.
"""

import contextlib
import fcntl
import json
import math
import os
import signal
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nodetender.agent.job_steps import (
    BatchScripts,
    JobStep,
    find_steps,
    listening_path,
    read_spooled_script,
    waited_for,
)
from nodetender.agent.own_node import RUN_FOLDER
from nodetender.agent.processes import Process, ProcessTable, read_table, send_signal
from nodetender.model.evacuations import Evacuation, GateRecord, JobSignal, Occasion
from nodetender.model.state import decode

GATES = RUN_FOLDER / "gates"

_SCAN_SECONDS = 0.5  # one scan of /proc serves all the jobs that are warned together
_SOCKETS_SECONDS = 0.1

Identity = tuple[int, int]


class StepDaemons:
    """A `model.exit_gate.Machine`. `closing` is called before any daemon is stopped."""

    privileged = os.geteuid() == 0

    def __init__(self, closing: Callable[[], None] = lambda: None) -> None:
        self.closing = closing
        self._scripts = BatchScripts()
        self._table = ProcessTable({}, ())
        self._steps: list[JobStep] = []
        self._waited_for: Collection[str] = ()
        self._scanned_at = self._sockets_read_at = -math.inf

    def jobs(self) -> Collection[str]:
        return list(dict.fromkeys(step.job for step in self._scan() if step.job.isdecimal()))

    def can_gate(self, job: str, *, has_script: bool) -> bool:
        return any(step.tasks for step in self.reporting_steps(job, has_script=has_script))

    def script(self, job: str) -> str:
        sockets = (listening_path(step.stepd) for step in self.reporting_steps(job, has_script=True))
        return next((read_spooled_script(Path(path).parent, job) for path in sockets if path), "")

    def stopped_scripts(self) -> Collection[str]:
        return self._scripts.stopped()

    def gates(self) -> Collection[str]:
        try:
            return [path.name for path in GATES.iterdir() if path.name.isdecimal()]
        except (FileNotFoundError, PermissionError):
            return ()

    def take_gate(self, job: str) -> "StepGate | None":
        GATES.parent.mkdir(mode=0o755, exist_ok=True)
        GATES.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(GATES / job, os.O_RDWR | os.O_CREAT, 0o600)
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink:  # otherwise its last holder has just deleted it
                return StepGate(self, job, GATES / job, descriptor)
        os.close(descriptor)
        return None

    def kill(self, job: str) -> None:
        _send(self.processes_of(job), signal.SIGKILL)

    def destroy_closed_gates(self) -> list[str]:
        """Whichever process has them. Gives their jobs."""
        destroyed = []
        for job in self.gates():
            with contextlib.suppress(FileNotFoundError), (GATES / job).open("rb") as file:
                gate = StepGate(self, job, GATES / job, file.fileno())
                if gate.record and not gate.record.opened:
                    gate.destroy()
                    destroyed.append(job)
        return destroyed

    def steps_of(self, job: str) -> list[JobStep]:
        """Without the extern step, which holds only a placeholder and adopted logins."""
        return [step for step in self._scan() if step.job == job and step.name != "extern"]

    def reporting_steps(self, job: str, *, has_script: bool) -> list[JobStep]:
        return [step for step in self.steps_of(job) if (step.name == "batch") == has_script]

    def processes_of(self, job: str) -> list[Process]:
        """One whose parent has exited descends from no slurmstepd, but may be in the job's cgroup."""
        found = [process for step in self.steps_of(job) for process in step.processes]
        found += [process for process in self._table.processes.values() if process.cgroup_job == job]
        return [process for process in dict.fromkeys(found) if not process.is_stepd]

    def is_waited_for(self, sockets: Iterable[str]) -> bool:
        if time.monotonic() - self._sockets_read_at > _SOCKETS_SECONDS:
            self._waited_for, self._sockets_read_at = waited_for(), time.monotonic()
        return any(path in self._waited_for for path in sockets)

    def _scan(self) -> list[JobStep]:
        if time.monotonic() - self._scanned_at > _SCAN_SECONDS:
            self._table = read_table()
            self._steps, self._scanned_at = find_steps(self._table), time.monotonic()
        return self._steps


class StepGate:
    """A `model.exit_gate.Gate`."""

    def __init__(self, machine: StepDaemons, job: str, path: Path, descriptor: int) -> None:
        self._machine, self._job, self._path, self._descriptor = machine, job, path, descriptor
        self._daemons: list[Identity] = []
        self._tasks: list[Identity] = []  # the script, or the tasks of a job that has none
        self._sockets: list[str] = []
        self._pausing = self._serving = False
        self.record: GateRecord | None = None
        with contextlib.suppress(ValueError, KeyError, TypeError):  # as when it was never written
            self._load(json.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0)))

    @property
    def job_exited(self) -> bool:
        return not any(_is_alive(task) for task in self._tasks)

    def keep(self, record: GateRecord) -> None:
        self.record = record
        text = json.dumps({"record": asdict(record), "daemons": self._daemons, "tasks": self._tasks})
        # In one write, since the lock is on this very file. JSON may end in spaces.
        os.pwrite(self._descriptor, text.ljust(os.fstat(self._descriptor).st_size).encode(), 0)

    def close(self, *, has_script: bool) -> None:
        assert self.record
        self._machine.closing()
        if not self._daemons:
            steps = self._machine.reporting_steps(self._job, has_script=has_script)
            self._daemons = [step.stepd.identity for step in steps]
            self._tasks = [task.identity for step in steps for task in step.tasks]
            self.keep(self.record)
        self._stop_daemons()
        self._sockets = [path for daemon in _found(self._daemons) if (path := listening_path(daemon))]

    def serve(self) -> bool:
        if self._serving:
            self._stop_daemons()
            return True
        if not self._pausing and self._machine.is_waited_for(self._sockets) and not self.job_exited:
            self._pausing = True
            _send(_found(self._tasks), signal.SIGSTOP)
        tasks = _found(self._tasks) if self._pausing else []
        # A task that has exited meanwhile, or has yet to stop, could be the last one.
        if tasks and all(task.state == "T" for task in tasks):
            self._pausing, self._serving = False, True
            _send(_found(self._daemons), signal.SIGCONT)
        return False

    def signal(self, wish: JobSignal) -> None:
        steps = self._machine.steps_of(self._job)
        if wish.script_only:
            receivers = [task for step in steps if step.name == "batch" for task in step.tasks]
        else:
            receivers = [
                p for step in steps if step.name != "batch" for p in step.processes if not p.is_stepd
            ]
        _send(receivers, signal.Signals[f"SIG{wish.name}"])

    def terminate(self) -> None:
        _send(self._machine.processes_of(self._job), signal.SIGTERM)

    def open(self) -> None:
        self._pausing = self._serving = False
        _send(_found([*self._daemons, *self._tasks]), signal.SIGCONT)

    def destroy(self) -> None:
        self._pausing = self._serving = False
        # The daemon goes first: it may be running, and must not see the script die.
        _send([*_found(self._daemons), *self._machine.processes_of(self._job)], signal.SIGKILL)
        _send(_found(self._tasks), signal.SIGKILL)

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)

    def _stop_daemons(self) -> None:
        self._serving = False
        _send(_found(self._daemons), signal.SIGSTOP)
        _send([task for task in _found(self._tasks) if task.state == "T"], signal.SIGCONT)

    def _load(self, kept: Any) -> None:
        self._daemons = [(pid, start) for pid, start in kept["daemons"]]
        self._tasks = [(pid, start) for pid, start in kept["tasks"]]
        record, evacuation = kept["record"], kept["record"]["evacuation"]
        evacuation |= {"occasion": Occasion(evacuation["occasion"])}
        self.record = decode(GateRecord, record | {"evacuation": decode(Evacuation, evacuation)})


def _found(identities: Sequence[Identity]) -> list[Process]:
    table = read_table(pid for pid, _ in identities)
    return [process for process in table.processes.values() if process.identity in identities]


def _is_alive(identity: Identity) -> bool:
    table = read_table([identity[0]])
    return bool(table.unread) or any(process.identity == identity for process in table.processes.values())


def _send(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        send_signal(process, number, to_stepd=process.is_stepd)
