"""Machines as a provider sees them."""

import re
import secrets
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

# The reasons for an instance's end that change what happens next. Any other text is only recorded.
PREEMPTED = "preempted"
NO_CAPACITY = "capacity"  # the launch was accepted, and then the cloud had no room after all

SPOT, ON_DEMAND = "spot", "on-demand"

SLOWEST_LISTING = 300  # seconds. EC2 may take this long to show a new instance, or to stop showing an old one

ID_PATTERN = r"[0-9a-f]{12}"

_TOKEN = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-8[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


class InstanceState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"  # runs nothing, but still exists
    TERMINATED = "terminated"
    UNKNOWN = "unknown"

    @property
    def ended(self) -> bool:
        return self in _ENDED


_ENDED = frozenset((InstanceState.STOPPED, InstanceState.TERMINATED))  # an enum's members are slow to look up


@dataclass(frozen=True, slots=True)
class Offering:
    """One way to get a machine. A provider with no choices has one offering, with nothing filled in."""

    type: str = ""
    zone: str = ""  # or subnet
    market: str = ""
    template: str = field(default="", metadata={"only_if_set": True})  # its own, in place of the pool's

    def __str__(self) -> str:
        return " ".join(
            filter(None, (self.market, self.type, self.zone, self.template and f"from {self.template}"))
        )


@dataclass(frozen=True, slots=True)
class Instance:
    id: str
    state: InstanceState
    node: str | None = None
    pool: str | None = None
    token: str | None = None
    address: str | None = None
    reason: str | None = None  # why it ended
    launched_at: float | None = None
    ended_at: float | None = None
    trouble: str | None = None  # it runs, but the provider finds it impaired or has scheduled its end
    ending: bool = False  # it counts as ended, but its system may still be shutting down
    offering: Offering = field(default_factory=Offering)  # what it is, as far as the provider tells
    price: float | None = None  # of an hour, now
    on_demand_price: float | None = None


@dataclass(frozen=True, slots=True)
class Listing:
    """Instances that carry this cluster's tag, or that we asked about by id."""

    instances: tuple[Instance, ...]
    complete: bool  # the provider claims that there are no others; only then does absence mean anything
    garbled: tuple[str, ...] = ()  # a sentence for each entry that could not be understood
    prices: Mapping[Offering, float] = field(default_factory=dict)  # of an hour, for the pools' offerings


class Refusal(StrEnum):
    """Why a provider did nothing. Any other failure leaves the outcome unknown."""

    CAPACITY = "capacity"
    QUOTA = "quota"
    THROTTLED = "throttled"
    CONFIG = "config"  # the offering is invalid, until a person mends something
    OTHER = "refused"  # for a reason that may pass by itself


# What `doctor` learns from a provider about a pool.


@dataclass(frozen=True, slots=True)
class LaunchProblem:
    why: str
    mend: str
    fatal: bool = True


@dataclass(frozen=True, slots=True)
class MachineSize:
    type: str
    cpus: int
    memory: int  # MiB
    gpus: int | None  # None if unknown


# Which installation of nodetender launched an instance. Two of them may share a cluster's name.
#
# The installation's id travels inside the launch's token, which every provider already keeps on its
# instances. A token is a UUID of version 8 that begins with the id. Any other token names no installation.


def new_installation_id() -> str:
    return secrets.token_hex(6)


def new_token(installation: str, entropy: int) -> str:
    """The last 74 bits of `entropy` make it unique."""
    high, low = divmod(entropy % 2**74, 2**62)
    return str(uuid.UUID(f"{installation}8{high:03x}{2**63 | low:016x}"))


def installation_of(token: str | None) -> str | None:
    found = _TOKEN.fullmatch(token or "")
    return found[1] + found[2] if found else None
