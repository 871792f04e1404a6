"""The ways in which the fake cloud misbehaves. Set a field to break it, and reset it to mend it."""

from dataclasses import dataclass, field
from typing import Literal

from nodetender_lab.cloud_model import Offering, RefusalKind


@dataclass(frozen=True)
class Capacity:
    """Room for so many live instances among those that match. A field left out matches any."""

    instances: int
    pool: str | None = None
    type: str | None = None
    zone: str | None = None
    market: str | None = None

    def covers(self, pool: str | None, offering: Offering) -> bool:
        return (
            self.pool in (None, pool)
            and self.type in (None, offering.type)
            and self.zone in (None, offering.zone)
            and self.market in (None, offering.market)
        )


@dataclass(slots=True)
class CloudFaults:
    listing: Literal["fail", "throttled", "hang", "empty", "garbage", "omit-ended"] | None = None

    launch_error: RefusalKind | None = None
    capacity: list[Capacity] = field(default_factory=list)
    launch_seconds: float = 0.0  # before the instances are made
    launch_reply: Literal["lost", "hang"] | None = None  # after they were made

    terminate_error: RefusalKind | None = None
    terminate_seconds: float = 0.0  # before the instances end

    bmc: Literal["hang", "refuse", "stay-on"] | None = None  # the last claims to have switched it off

    never_boot: set[str] = field(default_factory=set)  # nodes whose every instance fails to boot
    failed_boots: int = 0  # so many of the next instances fail to boot, whichever their node

    pending_seconds: float = 0.5  # from launch until an instance runs and has an address
    reuse_addresses: bool = False  # hand out the address that was freed last, not a fresh one
    hang_seconds: float = 3600.0  # a call that hangs goes on after this long, or once the fault is reset
