"""The exit gate, and the machine on which a job's processes run.

A job that saves its work on a signal and exits 0 would be COMPLETED. So before it is signalled, the daemon
that reports its exit is stopped, and it is continued only when the scheduler has ended the run some other
way. If the machine dies meanwhile, the scheduler sees a running job lose its node, and requeues it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from nodetender.model.evacuations import Evacuation, JobSignal


@dataclass(frozen=True, slots=True)
class GateRecord:
    """Kept on the machine, so that another process can go on where this one died."""

    evacuation: Evacuation
    since: float
    run: int | None  # the job's `restarts`; None until the scheduler has been heard
    requeueable: bool | None  # before its warning
    warned: bool = False  # from now on, an exit is not the job's real end
    opened: bool = False  # the run is over, and only its restart is left


class Gate(Protocol):
    """One job's gate. One process has it at a time. No method waits for the scheduler or for the job."""

    @property
    def record(self) -> GateRecord | None: ...

    @property
    def job_exited(self) -> bool:
        """Whether what the stopped daemons ran has ended."""

    def keep(self, record: GateRecord) -> None:
        """Write the record. Raises OSError."""

    def close(self, *, has_script: bool) -> None:
        """Stop the daemon of the job's script, or else of each of its steps here; later, the same ones."""

    def serve(self) -> bool:
        """Let the daemon answer whoever waits for it, while the job cannot exit. True once it has."""

    def signal(self, signal: JobSignal) -> None: ...

    def terminate(self) -> None:
        """Send TERM to all of the job's processes here."""

    def open(self) -> None: ...

    def destroy(self) -> None:
        """Kill the job's processes and the daemon, so that its exit is never reported."""

    def release(self) -> None:
        """Give up a gate that is open or destroyed, and delete its record."""


class Machine(Protocol):
    """Jobs go by their raw ids here."""

    @property
    def privileged(self) -> bool:
        """Whether this process may signal the daemons, and so close gates."""

    def jobs(self) -> Collection[str]:
        """Those that run something here."""

    def can_gate(self, job: str, *, has_script: bool) -> bool:
        """Whether its script runs here; for a job without one, any of its steps."""

    def script(self, job: str) -> str:
        """Its text, or nothing."""

    def signal_in(self, script: str, default: JobSignal | None) -> JobSignal | None: ...

    def stopped_scripts(self) -> Collection[str]:
        """The jobs whose script is stopped. This is cheap enough to ask every second."""

    def gates(self) -> Collection[str]:
        """The jobs that have a gate, whichever process has it."""

    def take_gate(self, job: str) -> Gate | None:
        """None while another process has it. Raises OSError."""

    def kill(self, job: str) -> None:
        """Kill the job's processes here."""
