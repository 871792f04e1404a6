"""What the controller learns of a node at first hand: from probes, from its slurmd and from its BMC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

NOTICE_SECONDS = 5  # a shorter silence is not even recorded
TOGETHER_SECONDS = 300  # silences that began within so long of each other may have one cause


class ProbeAnswer(IntEnum):
    """To a TCP connection to the port of the scheduler's daemon. The most alive is the highest."""

    NO_ROUTE = auto()  # we cannot resolve its name, or have no route: that is our trouble, not the host's
    SILENT = auto()
    REFUSED = auto()  # the host is there. Its daemon may only be restarting, with its jobs running on
    ACCEPTED = auto()

    @property
    def heard(self) -> bool:
        return self >= ProbeAnswer.REFUSED


class ProbeReply(NamedTuple):
    answer: ProbeAnswer
    address: str = ""  # the numeric one that answered
    local: bool = False  # that is this very machine's, so the answer shows nothing about the network


class WatchedHost(NamedTuple):
    address: str
    port: int
    busy: bool = False
    excused: bool = False  # it may be silent on purpose, so its silence is not counted
    signs_of_life: object = None  # changes whenever the scheduler has visibly heard from it


class Contact(NamedTuple):
    """One host's latest run of like answers. Each time is that at which a probe began."""

    answer: ProbeAnswer
    since: float
    probed_at: float
    counted_from: float  # `since`, or the latest moment at which its silence had another explanation
    heard_at: float | None = None  # when it last answered, in this run or an earlier one
    accepted: bool = False  # it has, at some time
    address: str = ""  # the numeric one, if it answered
    port: int = 0
    lapsed_at: float | None = None  # when it last accepted, before the latest time that it did not

    @property
    def lasted(self) -> float:
        return self.probed_at - self.since

    @property
    def counted(self) -> float:
        return self.probed_at - self.counted_from


@dataclass(frozen=True)
class Heartbeats:
    contacts: Mapping[str, Contact] = field(default_factory=dict)  # by node, once it has been probed
    heard_any_at: float = 0  # when another machine last answered, which shows that our network worked
    covered_at: float = 0  # every host has been probed since

    @cached_property
    def unheard(self) -> Mapping[str, Contact]:
        refused = ProbeAnswer.REFUSED
        return {name: contact for name, contact in self.contacts.items() if contact.answer < refused}

    @cached_property
    def shared_addresses(self) -> Mapping[str, Sequence[str]]:
        """For each node that answered at the same address and port as another, all the nodes there."""
        first: dict[tuple[str, int], str] = {}
        shared: dict[str, list[str]] = {}
        for name, contact in self.contacts.items():
            if contact.address and (other := first.setdefault((contact.address, contact.port), name)) != name:
                shared[name] = shared.setdefault(other, [other])
                shared[name].append(name)
        return shared


class DaemonState(Enum):
    ANSWERS = auto()
    REJECTS = auto()  # it closes the connection, as it does on a credential that it cannot verify
    HANGS = auto()


class DaemonReply(NamedTuple):
    """From asking the scheduler's daemon on a node for its status."""

    state: DaemonState
    host_name: str = ""


@dataclass(frozen=True, slots=True)
class QueryResult(Generic[T]):
    began_at: float
    value: T | None  # None if the query failed
    error: str = ""
