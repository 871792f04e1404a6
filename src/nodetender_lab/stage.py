"""What a scenario may do to a cluster, be it the real lab or a simulation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from nodetender_lab.cloud import Cloud
from nodetender_lab.errors import NotRepaired

T = TypeVar("T")
Record = dict[str, Any]

_UNFINISHED = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING"}


@dataclass(frozen=True)
class JobView:
    id: str  # "7", an array's task "7_2", or a heterogeneous job's part "7+1"
    state: str  # in Slurm's words: PENDING, RUNNING, COMPLETED, …
    reason: str
    restarts: int
    nodes: tuple[str, ...]
    partition: str
    exit_code: int  # 0 until it ends; 128 + N after signal N

    @property
    def finished(self) -> bool:
        return self.state not in _UNFINISHED and not self.state.startswith("REQUEUE")


@dataclass(frozen=True)
class NodeView:
    name: str
    flags: frozenset[str]  # the base state and its flags: {"IDLE", "CLOUD", "POWERED_DOWN"}
    reason: str
    address: str

    @property
    def idle(self) -> bool:
        """Up, open and free."""
        return self.flags - {"CLOUD"} == {"IDLE"}


class Service(Protocol):
    @property
    def running(self) -> bool: ...

    def start(self) -> None: ...

    def stop(self) -> int:
        """Send SIGTERM, and return the exit code."""

    def kill(self) -> None: ...

    def log(self) -> str: ...


class Stage(Protocol):
    @property
    def cloud(self) -> Cloud: ...

    @property
    def controller(self) -> Service: ...

    @property
    def slurmctld(self) -> Service: ...

    def submit(self, script: str, *options: str, user: str = "user1") -> str:
        """Submit a bash script with sbatch's options, to run in the shared folder. Returns the job's id."""

    def job(self, job_id: str) -> JobView:
        """A job, also a finished one for as long as Slurm remembers it (MinJobAge)."""

    def jobs(self) -> list[JobView]: ...

    def node(self, name: str) -> NodeView: ...

    def nodes(self) -> list[NodeView]: ...

    def inject(self, fault: str, node: str) -> None: ...

    def nodetender(self, *arguments: str) -> str:
        """Run one of its commands on the head, which must succeed. Returns what it printed."""

    def first_mount(self, node: str) -> bool:
        """Whether the node was granted /home when it booted. It asks once."""

    def may_mount(self, address: str) -> bool:
        """Whether the head would grant /home to a machine at this address now."""

    def is_listed(self, address: str) -> bool:
        """Whether the head's hosts file or its exports have this address."""

    def history(self) -> list[Record]:
        """What `nodetender history --json` prints."""

    def events(self) -> list[Record]:
        """What `nodetender events --json` prints."""

    def read(self, name: str) -> str:
        """A file in the shared folder; empty if there is none yet."""

    def write(self, name: str, text: str) -> None: ...

    def now(self) -> float:
        """Seconds since the epoch, as `date +%s.%N` gives them in a job."""

    def sleep(self, seconds: float) -> None: ...

    def wait_until(self, description: str, condition: Callable[[], T | None], timeout: float = 60) -> T:
        """Return the condition's first true value, or raise NotRepaired with the state of the cluster."""

    def say(self, text: str) -> None:
        """Tell whoever is watching what happens now."""


def expect(holds: object, otherwise: str) -> None:
    """A scenario's assert."""
    if not holds:
        raise NotRepaired(otherwise)
