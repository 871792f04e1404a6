"""Moving jobs off a node that is about to go."""

import re
import signal
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

_SIGNAL = re.compile(r"(?:(?P<flags>[BR]{0,2}):)?(?:SIG)?(?P<name>[A-Z0-9]{1,8})(?:@\d+)?", re.ASCII)


class Occasion(StrEnum):
    PREEMPTION = "preemption"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"  # only advice: the node may well stay
    SHUTDOWN = "shutdown"
    BY_HAND = "by-hand"
    FAULT = "fault"  # a health check has found a fatal one, and the node stays up


@dataclass(frozen=True, slots=True)
class Evacuation:
    node: str
    occasion: Occasion
    why: str
    deadline: float
    survives: bool = False  # the machine will still be there afterwards
    called_off: bool = False  # only the jobs that have been warned already are seen through

    @property
    def loses_power(self) -> bool:
        """True if the machine goes off at the deadline, rather than some time after it or never."""
        return self.occasion in (Occasion.PREEMPTION, Occasion.SHUTDOWN) and not self.called_off


class Progress(StrEnum):
    CLAIMED = "claimed"
    WARNED = "warned"  # from now on, an exit is not the job's real end
    DISMISSED = "dismissed"  # it cannot be requeued, and has been told to end


@dataclass(frozen=True, slots=True)
class Eviction:
    """How far the evacuation of one run has come. It is kept with the job, for its other nodes to read."""

    progress: Progress
    node: str  # the one of the job's nodes that is being evacuated
    occasion: Occasion
    run: int  # the job's `restarts` during that run
    since: int
    deadline: int
    started_at: int  # of that run, which the scheduler forgets at the requeue
    width: int  # its number of nodes, likewise


@dataclass(frozen=True, slots=True)
class JobSignal:
    """How a job asked to be warned."""

    name: str  # as in "USR1"
    script_only: bool  # the batch shell alone gets it; otherwise the job's steps do

    def __str__(self) -> str:
        return f"B:{self.name}" if self.script_only else self.name

    @classmethod
    def parse(cls, spec: str) -> "JobSignal | None":
        """From sbatch's "[{R|B}:]signal[@seconds]". None for anything else, and for what cannot be caught."""
        found = _SIGNAL.fullmatch(spec.upper())
        if found is None:
            return None
        name = found["name"]
        try:
            known = signal.Signals(int(name)) if name.isdigit() else signal.Signals[f"SIG{name}"]
        except (KeyError, ValueError):
            return None
        if known in (signal.SIGKILL, signal.SIGSTOP):
            return None
        return cls(known.name.removeprefix("SIG"), "B" in (found["flags"] or ""))


STOP_SCRIPT = JobSignal("STOP", script_only=True)
CONTINUE_SCRIPT = JobSignal("CONT", script_only=True)


@dataclass(frozen=True, slots=True)
class Declarations:
    """What a job's owner asked for that bears on its evacuation."""

    signal: JobSignal | None = None  # None: the requeue's TERM is its only warning
    expedited: bool = False  # --requeue=expedite: Slurm holds the job if it hears of an exit code but 0


# The exit gate, and the machine on which a job's processes run.
#
# A job that saves its work on a signal and exits 0 would be COMPLETED. So before it is signalled, the daemon
# that reports its exit is stopped, and it is continued only when the scheduler has ended the run some other
# way. If the machine dies meanwhile, the scheduler sees a running job lose its node, and requeues it.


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
    """The node's own processes and gates. Jobs go by their raw ids here."""

    @property
    def privileged(self) -> bool:
        """Whether this process may signal the daemons, and so close gates."""

    def jobs(self) -> Collection[str]:
        """Those that run something here."""

    def can_gate(self, job: str, *, has_script: bool) -> bool:
        """Whether its script runs here; for a job without one, any of its steps."""

    def script(self, job: str) -> str:
        """Its text, or nothing."""

    def stopped_scripts(self) -> Collection[str]:
        """The jobs whose script is stopped. This is cheap enough to ask every second."""

    def gates(self) -> Collection[str]:
        """The jobs that have a gate, whichever process has it."""

    def take_gate(self, job: str) -> Gate | None:
        """None while another process has it. Raises OSError."""

    def kill(self, job: str) -> None:
        """Kill the job's processes here."""
