"""Moving jobs off a node that is about to go."""

import re
import signal
from dataclasses import dataclass
from enum import StrEnum

_SIGNAL = re.compile(r"(?:(?P<flags>[BR]{0,2}):)?(?:SIG)?(?P<name>[A-Z0-9]{1,8})(?:@\d+)?", re.ASCII)


class Occasion(StrEnum):
    PREEMPTION = "preemption"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"  # only advice: the node may well stay
    SHUTDOWN = "shutdown"
    BY_HAND = "by-hand"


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
        """At the deadline, rather than some time after it or never."""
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
