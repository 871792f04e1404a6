"""A node as any scheduler sees it."""

from dataclasses import dataclass, field
from enum import StrEnum

from nodetender.model.reports import NodeReport, Question, Task

OUR_PREFIX = "nodetender: "
BOOT_TIME_JITTER = 5  # seconds; a boot time is worked out anew from the uptime at each registration


class Power(StrEnum):
    OFF = "off"
    POWERING_UP = "wanted"  # the scheduler waits for it to boot
    ON = "on"
    POWERING_DOWN = "released"  # the scheduler is done with it, and waits for it to go


class DrainedBy(StrEnum):
    US = "nodetender"
    SCHEDULER = "scheduler"
    OTHER = "other"  # a person or another tool: never undone, never overwritten


class Purpose(StrEnum):
    """Why we drained a node. It is spelled out in the reason, so it outlives the ledger."""

    LOST = "lost"  # no instance is behind it
    RETIRING = "retiring"  # its instance goes once its jobs have ended
    STOPPED = "stopped"  # its instance is stopped, and is kept
    PARKED = "parked"  # its pool cannot launch for now
    NOTICE = "notice"  # the cloud will take it, though not soon
    EVACUATING = "evacuating"
    BY_HAND = "evacuated by hand"  # out until a person returns it
    REPAIRING = "repairing"
    FENCED = "fenced"  # it went silent and is switched off, or is on its way back from that
    MOUNT = "mount"  # a required mount does not answer
    HEALTH = "health"  # a check has found a fault
    BLACK_HOLE = "black hole"  # the jobs that it was given died at once
    ROLLING = "roll"  # it is its turn in `nodetender roll`
    SET_ASIDE = "set aside"  # out until a person returns it

    def reason(self, detail: str) -> str:
        return f"{OUR_PREFIX}{self}: {detail}"


FOR_A_FAULT = (Purpose.HEALTH, Purpose.BLACK_HOLE)
REBOOTABLE = (Purpose.REPAIRING, Purpose.ROLLING, *FOR_A_FAULT)  # under these reasons a reboot is ours


class Cause(StrEnum):
    """Why the scheduler, or the provisioner beside it, drained a node by itself."""

    KILL_FAILED = "kill failed"
    UNRESPONSIVE = "unresponsive"
    BOOT_TIMEOUT = "boot timeout"
    REBOOTED = "rebooted"
    INVALID_REGISTRATION = "invalid registration"
    SCRIPT_FAILED = "script failed"  # the site's prolog or epilog
    LAUNCH_FAILED = "launch failed"
    VM_STOPPED = "vm stopped"  # slurm-gcp's, and so another tool's drain


@dataclass(frozen=True, slots=True)
class DrainReason:
    """Why a node takes no new job: it is drained, or DOWN."""

    by: DrainedBy
    text: str  # for people to read, and to put back unchanged
    since: float | None = None
    purpose: Purpose | None = None  # when drained by us
    cause: Cause | None = None  # when drained by the scheduler or its provisioner

    @property
    def unsigned(self) -> str:
        """The text, without the prefix that says that it is ours."""
        return self.text.removeprefix(OUR_PREFIX)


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
    free_cpus: int | None = field(default=None, compare=False)  # 0 if its memory is all taken
    gpus: int = field(default=0, compare=False)
    completing: bool = False
    down: bool = False  # the scheduler has given up on it and on its jobs
    timed_out: bool = False  # it says that it did so because it could not reach it
    drain: DrainReason | None = None
    erased_drain: DrainReason | None = None  # what the scheduler wiped when it powered the node down
    misregistered: bool = False  # it has less than the scheduler's configuration says, and cannot be resumed
    elastic: bool = False  # a cloud node: its machine comes and goes with its power
    dies_if_drained: bool = False  # another tool terminates it once it is drained and idle
    replaced_in_place: bool = False  # that tool keeps it up, and replaces its machine without a power-down
    leaving: bool = False  # will be powered down once it is idle
    in_maintenance: bool = False
    rebooting: bool = False
    reboot_timed_out: bool = False  # the scheduler has stopped waiting for it, and nobody has spoken since
    booted_at: float | None = None
    last_busy_at: float | None = field(default=None, compare=False)  # when its last job left it idle
    single_use: bool = False  # carries the mark that tells the prolog to drain it behind its first job
    drain_to_keep: str = ""  # from our mark: the reason under which we powered it down, and which must stay
    question: Question | None = None  # the controller's, to the node's agent
    report: NodeReport | None = None  # the agent's; it outlives a reboot and a power cycle
    comment: str = ""  # shared with the site; only the adapter looks inside
    extra: str = ""  # likewise

    @property
    def powered(self) -> bool:
        return self.power in (Power.ON, Power.POWERING_UP)

    @property
    def current_report(self) -> NodeReport | None:
        """The report, unless it was written before the node last booted or the node is not on."""
        fresh = self.report and self.power is Power.ON and self.report.written_at >= (self.booted_at or 0)
        return self.report if fresh else None

    @property
    def rebooted_by_others(self) -> bool:
        """Somebody else has asked for a reboot, which is pending or under way."""
        return self.rebooting and not self.drained_for(*REBOOTABLE)

    @property
    def given_up_by_provisioner(self) -> bool:
        """Another tool has forced a cloud node off, and the scheduler still waits for its jobs to end."""
        ours = self.drain is not None and self.drain.by is DrainedBy.US
        return self.elastic and self.leaving and self.completing and self.allocated_cpus == 0 and not ours

    @property
    def drained_by_others(self) -> bool:
        return self.drain is not None and self.drain.by is DrainedBy.OTHER

    @property
    def may_kill_leftovers(self) -> bool:
        """True while an order to kill what ended jobs left behind can be meant for it."""
        return self.completing or (self.drain is not None and not self.drained_by_others)

    def allows(self, task: Task) -> bool:
        """True while an order for that task can be meant for it."""
        drained = self.drain is not None if task is Task.BURN_IN else self.drained_for(*FOR_A_FAULT)
        return drained and (task is Task.EVACUATE or not self.busy)

    def drained_for(self, *purposes: Purpose) -> bool:
        return self.drain is not None and self.drain.purpose in purposes

    def drained_because(self, *causes: Cause) -> bool:
        return self.drain is not None and self.drain.cause in causes


@dataclass(frozen=True, slots=True)
class MaintenanceWindow:
    name: str
    since: float
    until: float | None
    nodes: frozenset[str]


@dataclass(frozen=True, slots=True)
class NodeLayout:
    """What the scheduler's configuration expects of a node, which its agent cannot see for itself."""

    gpus: int = 0
    spool: str = ""  # where the scheduler's daemon keeps each job's script
    folders: tuple[str, ...] = ()  # the others where it and jobs write
