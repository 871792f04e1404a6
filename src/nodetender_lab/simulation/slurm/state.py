"""What the simulated slurmctld remembers. Times that it prints are by the head node's clock."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from nodetender_lab.simulation.hosts import Host, Process
from nodetender_lab.work import Work

REQUEUE_DELAY = 121
Power = Literal["POWERED_DOWN", "POWERING_UP", "ON", "POWERING_DOWN"]


class Refused(Exception):
    """A command fails with these words."""


@dataclass(frozen=True)
class Config:
    """The keys of slurm.conf that the simulation heeds, with the lab's values."""

    suspend_time: int = 300
    suspend_timeout: int = 30
    resume_timeout: int = 60
    slurmd_timeout: int = 300
    kill_wait: int = 30
    unkillable_step_timeout: int = 60
    min_job_age: int = 300
    return_to_service: int = 0
    never_suspended: str = ""
    idle_on_node_suspend: bool = False

    @classmethod
    def from_lines(cls, lines: Iterable[str]) -> "Config":
        given = {key.lower(): value for key, _, value in (line.partition("=") for line in lines)}
        keys = {name: name.replace("_", "") for name, usual in vars(cls()).items() if type(usual) is int}
        return cls(
            **{name: int(given[key]) for name, key in keys.items() if key in given},
            never_suspended=given.get("suspendexcnodes", ""),
            idle_on_node_suspend="idle_on_node_suspend" in given.get("slurmctldparameters", ""),
        )


@dataclass(eq=False)
class Node:
    name: str
    partition: str
    cpus: int
    cloud: bool
    power: Power
    power_changed: float = 0
    address: str | None = None
    host: Host | None = None  # the last to register under this name
    boot: int = 0  # which of that host's boots it was
    booted_at: float | None = None
    down: bool = False
    drain: bool = False
    reason: str = ""
    reason_at: float = 0
    blank_reason: bool = False  # it has one, of white space alone, which Slurm treats as any other
    not_responding: bool = False
    withheld: bool = False  # from jobs, though no state shows it: Slurm has it as not available
    silent_since: float | None = None
    wants_power: bool = False
    leaving: bool = False  # POWER_DOWN
    maintenance: bool = False
    reboot: Literal["REBOOT_REQUESTED", "REBOOT_ISSUED"] | None = None
    strange: bool = False  # shown in a state that no release of nodetender knows
    last_busy: float = 0
    comment: str = ""
    extra: str = ""
    jobs: list["Job"] = field(default_factory=list)  # that hold it, completing ones too

    @property
    def closed(self) -> bool:
        return self.down or self.drain

    @property
    def shown_reason(self) -> str:
        return self.reason or (" " if self.blank_reason else "")

    def clear_reason(self) -> None:
        self.reason, self.blank_reason = "", False

    @property
    def responds(self) -> bool:
        host = self.host
        return host is not None and host.answers and (not self.cloud or self.address == host.address)

    @property
    def takes_jobs(self) -> bool:
        if self.closed or self.maintenance or self.strange or self.power == "POWERING_DOWN":
            return False
        if self.withheld or (self.leaving and not self.jobs):
            return False
        return not (self.not_responding and self.power == "ON") and self.reboot != "REBOOT_ISSUED"

    @property
    def flags(self) -> list[str]:
        """The base state, and then its flags."""
        used = sum(job.cpus for job in self.jobs if not job.completing)
        base = "IDLE" if not used else "ALLOCATED" if used >= self.cpus else "MIXED"
        shown = {
            "CLOUD": self.cloud,
            "COMPLETING": any(job.completing for job in self.jobs),
            "DRAIN": self.drain,
            "MAINTENANCE": self.maintenance,
            "NOT_RESPONDING": self.not_responding,
            "POWER_DOWN": self.leaving,
            self.power: self.power != "ON",
            self.reboot or "": self.reboot is not None,
        }
        base = "UNHEARD_OF" if self.strange else "DOWN" if self.down else base
        return [base, *(flag for flag, is_set in shown.items() if is_set)]


@dataclass(eq=False)
class Job:
    id: str
    user: str
    script: str
    work: Work
    partitions: tuple[str, ...]
    submitted_at: float
    eligible_at: float
    node_count: int = 1
    cpus: int = 1  # on each node
    required: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    requeueable: bool = True
    dependency: str = ""  # such as "afterok:7", until it is fulfilled
    awaited: "Job | None" = None  # the job in its dependency, also once that is fulfilled
    comment: str = ""
    account: str = ""
    switches: int = 0
    can_wedge: bool = False  # it has the shape that 22.05 trips over

    state: str = "PENDING"  # while it is completing: what it will be afterwards
    reason: str = "None"
    held: bool = False
    doomed: bool = False  # its dependency has failed
    wedged: bool = False  # no release cures its BadConstraints
    restarts: int = 0
    nodes: tuple[Node, ...] = ()  # those that it holds, or held when it ended
    process: Process | None = None
    completing: bool = False
    started_at: float | None = None
    ended_at: float | None = None
    forgotten_at: float | None = None
    exit_code: int = 0
    admin_comment: str = ""

    @property
    def shown_state(self) -> str:
        stopped = self.state == "RUNNING" and self.process is not None and self.process.stopped
        return "COMPLETING" if self.completing else "STOPPED" if stopped else self.state

    @property
    def active(self) -> bool:
        return self.state in ("CONFIGURING", "RUNNING")

    @property
    def ended(self) -> bool:
        return self.state != "PENDING" and not self.active
