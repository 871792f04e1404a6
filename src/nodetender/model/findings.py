"""What a health check finds, in the one form that the agent, its report and the rules share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from fnmatch import fnmatchcase


class _Ranked(IntEnum):
    @property
    def word(self) -> str:
        """As in the settings, the agent's report and JSON."""
        return self.name.lower().replace("_", "-")


class Severity(_Ranked):
    INFO = auto()  # only `inspect` shows it
    RECORD = auto()  # it goes into the node's history, and does not count against the node
    UNKNOWN = auto()  # something could not be read
    DEGRADED = auto()  # the node must take no new job
    FATAL = auto()  # and its jobs must leave


class Advice(_Ranked):
    """What mends a fault, the lightest first."""

    NONE = auto()
    WAIT = auto()  # the node may return once the fault has gone, and a reboot would not help
    RESET_GPU = auto()
    REBOOT = auto()
    POWER_CYCLE = auto()
    PERSON = auto()


SITE_CHECK = "site-check"
BURN_IN = "burn-in"

# Every name that [health.severity] can set, besides xid-N and sxid-N.
HARDWARE = (
    *("machine-check", "read-only-fs", "nvme-dead", "raid-failed", "link-down", "link-flapping", BURN_IN),
    *("gpu-hung", "gpu-driver", "gpu-missing", "gpu-lost", "gpu-recovery"),
    *("gpu-ecc", "gpu-remap-pending", "gpu-remap-failed"),
)
UPKEEP = ("disk-full", "inodes-full", "clock-skew", "hung-epilog", "hung-step-daemon")
NAMES = (*HARDWARE, *UPKEEP, SITE_CHECK)


def is_hardware(name: str) -> bool:
    return name not in (*UPKEEP, SITE_CHECK)


@dataclass(frozen=True, slots=True)
class Finding:
    name: str
    severity: Severity
    evidence: str  # a phrase. It holds no duration or count that would make it differ at every look
    advice: Advice = Advice.NONE
    # What was looked at, such as a port or a folder. A node that is drained for a finding returns only when
    # its subject has been seen well, which an INFO finding says. One with no subject stays on the node.
    subject: str = ""
    details: tuple[object, ...] = field(default=(), compare=False)  # the check's own records, for `inspect`

    @property
    def is_fault(self) -> bool:
        return self.severity >= Severity.DEGRADED

    def __str__(self) -> str:
        return f"{self.evidence} [{self.name}]"


def well(check: str, subject: str, evidence: str) -> Finding:
    return Finding(check, Severity.INFO, evidence, subject=subject)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (-each.severity, -each.advice))


def rated(finding: Finding, severities: Iterable[tuple[str, Severity]]) -> Finding:
    """With the severity of the site's first pattern that matches it. INFO is what "off" comes to."""
    if finding.severity is Severity.INFO or not (finding.subject or finding.name in NAMES):
        return finding
    chosen = (severity for pattern, severity in severities if fnmatchcase(finding.name, pattern))
    return replace(finding, severity=next(chosen, finding.severity))
