"""A node as any scheduler sees it."""

from dataclasses import dataclass
from enum import StrEnum

from nodetender.model.reports import NodeReport, Question

OUR_PREFIX = "nodetender: "
BOOT_TIME_JITTER = 5  # seconds; a boot time is worked out anew from the uptime at each registration


class Power(StrEnum):
    OFF = "off"
    WANTED = "wanted"  # the scheduler waits for it to boot
    ON = "on"
    RELEASED = "released"  # the scheduler is done with it, and waits for it to go


class Closer(StrEnum):
    US = "nodetender"
    SCHEDULER = "scheduler"
    OTHER = "other"  # a person or another tool: never undone, never overwritten


class Purpose(StrEnum):
    """Why we closed a node. It is spelled out in the reason, so it outlives the ledger."""

    LOST = "lost"  # no instance is behind it
    RETIRING = "retiring"  # its instance goes once its jobs have ended
    STOPPED = "stopped"  # its instance is stopped, and is kept
    PARKED = "parked"  # its pool cannot launch for now
    NOTICE = "notice"  # the cloud will take it, though not soon
    EVACUATING = "evacuating"
    BY_HAND = "evacuated by hand"  # out until a person returns it
    REPAIRING = "repairing"
    MOUNT = "mount"  # a required mount does not answer
    SET_ASIDE = "set aside"  # out until a person returns it

    def reason(self, detail: str) -> str:
        return f"{OUR_PREFIX}{self}: {detail}"


class Cause(StrEnum):
    """Why the scheduler closed a node by itself."""

    KILL_FAILED = "kill failed"
    UNRESPONSIVE = "unresponsive"
    BOOT_TIMEOUT = "boot timeout"
    REBOOTED = "rebooted"
    INVALID_REGISTRATION = "invalid registration"
    SCRIPT_FAILED = "script failed"  # the site's prolog or epilog
    LAUNCH_FAILED = "launch failed"


@dataclass(frozen=True, slots=True)
class Closure:
    """Why a node takes no new job."""

    by: Closer
    text: str  # for people to read, and to put back unchanged
    since: float | None = None
    purpose: Purpose | None = None  # when closed by us
    cause: Cause | None = None  # when closed by the scheduler


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    power: Power = Power.ON
    address: str | None = None
    port: int | None = None  # where the scheduler's daemon on it listens
    partitions: tuple[str, ...] = ()
    understood: bool = True  # false in a state that this release does not know
    reachable: bool = True  # as far as the scheduler has heard; ask Snapshot.unreachable
    busy: bool = False  # holds a job, be it starting, running or ending
    # 0 if no job is starting or running. Only `read_node_state` gives another count, which may be old.
    allocated_cpus: int | None = None
    completing: bool = False
    down: bool = False  # the scheduler has given up on it and on its jobs
    closure: Closure | None = None
    erased_closure: Closure | None = None  # what the scheduler wiped when it powered the node down
    misregistered: bool = False  # it has less than the scheduler's configuration says, and cannot be opened
    elastic: bool = False  # a cloud node: its machine comes and goes with its power
    dies_if_closed: bool = False  # another tool terminates it once it is closed and idle
    leaving: bool = False  # will be released once it is idle
    in_maintenance: bool = False
    rebooting: bool = False
    reboot_timed_out: bool = False  # the scheduler has stopped waiting for it, and nobody has spoken since
    booted_at: float | None = None
    single_use: bool = False  # carries the mark that tells the prolog to close it behind its first job
    drain_to_keep: str = ""  # from our mark: the reason under which we powered it down, and which must stay
    question: Question | None = None  # the controller's, to the node's agent
    report: NodeReport | None = None  # the agent's; it outlives a reboot and a power cycle
    comment: str = ""  # shared with the site; only the adapter looks inside
    extra: str = ""  # likewise

    @property
    def powered(self) -> bool:
        return self.power in (Power.ON, Power.WANTED)

    @property
    def current_report(self) -> NodeReport | None:
        """The report, unless it was written before the node last booted or the node is not on."""
        fresh = self.report and self.power is Power.ON and self.report.written_at >= (self.booted_at or 0)
        return self.report if fresh else None

    @property
    def rebooted_by_others(self) -> bool:
        """Somebody else has asked for a reboot, which is pending or under way."""
        return self.rebooting and not self.closed_for(Purpose.REPAIRING)

    @property
    def closed_by_others(self) -> bool:
        return self.closure is not None and self.closure.by is Closer.OTHER

    @property
    def may_kill_leftovers(self) -> bool:
        """True while an order to kill what ended jobs left behind can be meant for it."""
        return self.completing or (self.closure is not None and not self.closed_by_others)

    def closed_for(self, *purposes: Purpose) -> bool:
        return self.closure is not None and self.closure.purpose in purposes

    def closed_because(self, *causes: Cause) -> bool:
        return self.closure is not None and self.closure.cause in causes
