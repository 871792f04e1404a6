"""[health], [black_holes] and [lemons]: finding the nodes that go bad while they are in service."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import Field, StrictInt, field_validator

from nodetender.model.findings import NAMES, Severity
from nodetender.settings.mistakes import suggestion
from nodetender.settings.values import AbsolutePath, Argv, Count, Duration, PositiveCount, Share, Table
from nodetender.text import DAY

_XID = re.compile(r"s?xid-[0-9*?\[\]!-]+")
_SEVERITIES = {
    "off": Severity.INFO,
    "record": Severity.RECORD,
    "degraded": Severity.DEGRADED,
    "fatal": Severity.FATAL,
}


class HealthSettings(Table):
    kernel_log: AbsolutePath = Path("/dev/kmsg")
    disks: tuple[AbsolutePath, ...] = ()
    max_clock_skew: Duration = Field(default=60, ge=5)
    check_every: Duration | None = Field(default=None, ge=1)
    severity: dict[str, Literal["off", "record", "degraded", "fatal"]] = Field(default_factory=dict)
    evacuate_within: Duration = Field(default=60, ge=5, le=300)
    gpu_reset: Argv | None = None
    burn_in: Argv | None = None
    burn_in_timeout: Duration = Field(default=1800, gt=0)
    requeue_victims: Count = 0

    @property
    def severities(self) -> tuple[tuple[str, Severity], ...]:
        """Full names come before patterns."""
        names = sorted(self.severity, key=lambda name: bool(re.search(r"[*?[]", name)))
        return tuple((name, _SEVERITIES[self.severity[name]]) for name in names)

    @field_validator("severity")
    @classmethod
    def _names_findings(cls, severity: dict[str, str]) -> dict[str, str]:
        known = (*NAMES, "xid-79", "sxid-20034")
        for pattern in severity:
            if not _XID.fullmatch(pattern) and not any(fnmatchcase(name, pattern) for name in known):
                hint = suggestion(pattern, known) or '; names are such as "xid-63" and "disk-full"'
                raise ValueError(f"no finding is called {pattern!r}{hint}")
        return severity


class BlackHoleSettings(Table):
    failures: StrictInt = Field(default=6, ge=4)
    within: Duration = Field(default=30, ge=1)


class LemonSettings(Table):
    window: Duration = Field(default=28 * DAY, gt=0)
    faults: StrictInt = Field(default=4, ge=2)
    resets_per_day: StrictInt = Field(default=2, ge=2)
    victims: PositiveCount = 200
    max_share: Share = 0.05
