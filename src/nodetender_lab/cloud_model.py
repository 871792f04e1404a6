"""The fake cloud's values."""

from dataclasses import dataclass
from typing import Literal, Protocol

State = Literal["pending", "running", "stopped", "terminated"]
RefusalKind = Literal["capacity", "quota", "throttled", "config", "refused"]


@dataclass(frozen=True)
class Offering:
    type: str = "small"
    zone: str = "zone-a"
    market: str = "on-demand"


@dataclass(frozen=True)
class Instance:
    id: str
    cluster: str | None  # its tag
    pool: str | None
    node: str | None
    token: str | None
    offering: Offering
    launched_at: float
    boots: bool = True  # False: the cloud calls it running, but no host ever comes up
    state: State = "pending"
    address: str | None = None  # kept after its end, when another instance may have it too
    reason: str | None = None
    ended_at: float | None = None

    @property
    def alive(self) -> bool:
        """Whether it still exists. A stopped instance does."""
        return self.state != "terminated"


@dataclass(frozen=True)
class Call:
    """A request as it arrived, whatever became of it."""

    at: float
    verb: Literal["list", "launch", "terminate"]
    targets: tuple[str | None, ...] = ()  # nodes to launch, or ids to terminate
    pool: str | None = None
    token: str | None = None
    offering: Offering | None = None


class Refused(Exception):
    """The cloud said no, and did nothing."""

    def __init__(self, kind: RefusalKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class NoReply(Exception):
    """The caller cannot tell whether the cloud did anything."""


class GarbledReply(Exception):
    """Whatever fronts the cloud should claim success and send nonsense."""


class Machines(Protocol):
    """What stands behind instances. The cloud holds its lock in these calls."""

    def power_on(self, instance: Instance) -> None: ...

    def power_off(self, instance: Instance) -> None: ...

    def name(self, instance: Instance) -> None:
        """Tell a running instance which node it is."""
