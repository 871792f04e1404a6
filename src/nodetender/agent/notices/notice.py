"""What every cloud's source answers with."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

READ_SECONDS = 4.0


class Kind(StrEnum):
    PREEMPTION = "preemption"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"


@dataclass(frozen=True)
class Notice:
    id: str  # the same for as long as the notice is in force, even if its deadline moves
    kind: Kind
    deadline: float | None  # epoch seconds, perhaps past; None for advice that names no time
    survives: bool  # the instance restarts, rather than stops or ends
    summary: str  # our own words: no text from the service is repeated


@dataclass(frozen=True)
class Reading:
    """The notices in force. That one is missing means nothing if its kind is in `unknown`."""

    notices: tuple[Notice, ...] = ()
    unknown: frozenset[Kind] = frozenset()
    trouble: str = ""

    @property
    def quiet(self) -> bool:
        """The service answered in full, and has nothing to announce."""
        return not self.notices and not self.unknown

    def __add__(self, other: "Reading") -> "Reading":
        troubles = dict.fromkeys(filter(None, (self.trouble, other.trouble)))
        return Reading(self.notices + other.notices, self.unknown | other.unknown, "; ".join(troubles))


class Source(Protocol):
    @property
    def period(self) -> float:
        """Seconds between polls."""

    def read(self, within: float = READ_SECONDS) -> Reading:
        """Ask the service, in at most `within` seconds. A failure is a reading, not an exception."""
