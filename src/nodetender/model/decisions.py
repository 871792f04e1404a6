"""What a rule can conclude."""

from dataclasses import dataclass, field
from enum import StrEnum

from nodetender.model.calls import Call
from nodetender.model.records import Data, Event, InstanceRecord, Launch, Outcome, Write


class Kind(StrEnum):
    NODE = "node"
    JOB = "job"
    INSTANCE = "instance"
    LAUNCH = "launch"
    POOL = "pool"
    PROVIDER = "provider"
    FILE = "file"
    CLUSTER = "cluster"


@dataclass(frozen=True, slots=True)
class Target:
    """What something is done to. The other fields place it, for the guard and for `why`."""

    kind: Kind
    name: str
    node: str | None = field(default=None, compare=False)
    instance: str | None = field(default=None, compare=False)
    pool: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @classmethod
    def of_node(cls, name: str, record: InstanceRecord | None = None, pool: str | None = None) -> "Target":
        return cls(Kind.NODE, name, name, record.id if record else None, record.pool if record else pool)

    @classmethod
    def of_instance(cls, record: InstanceRecord) -> "Target":
        return cls(Kind.INSTANCE, record.id, record.node, record.id, record.pool)

    @classmethod
    def of_job(cls, job: str, node: str | None = None) -> "Target":
        return cls(Kind.JOB, job, node)

    @classmethod
    def of_launch(cls, launch: Launch) -> "Target":
        return cls(Kind.LAUNCH, launch.token, pool=launch.pool)

    @classmethod
    def of_pool(cls, pool: str) -> "Target":
        return cls(Kind.POOL, pool, pool=pool)

    def event(
        self,
        at: float,
        action: str,
        why: str,
        outcome: Outcome = Outcome.NOTED,
        detail: str = "",
        *,
        needs_person: bool = False,
        facts: Data | None = None,
    ) -> Event:
        job = self.name if self.kind is Kind.JOB else None
        place = (self.node, job, self.instance, self.pool)
        return Event(
            at, action, self.kind, self.name, why, outcome, detail, *place, needs_person, facts or {}
        )


CLUSTER = Target(Kind.CLUSTER, "cluster")


class Inference(StrEnum):
    """A conclusion drawn from absence. Many at once trip the breaker."""

    VANISHED = "vanished"
    ORPHANED = "orphaned"


@dataclass(frozen=True, slots=True)
class Budget:
    name: str
    limit: int
    window: float
    failures_count: bool = True  # a call that failed may yet have taken effect, so as a rule they do


@dataclass(frozen=True, slots=True)
class Action:
    """Something to do, if the guard agrees. A target gets one action in a pass: the first proposed."""

    name: str
    target: Target
    why: str
    repair: str | None  # its key in [repairs]; None if it only withdraws what nodetender did
    call: Call | None = None
    before: tuple[Write, ...] = ()  # committed before the call is made
    after: tuple[Write, ...] = ()  # committed if it succeeds
    continues: bool = False  # a later step of a repair under way, which goes on even when paused
    asked_for: bool = False  # by the scheduler or a person, so not held back by maintenance or a reboot
    inference: Inference | None = None
    budget: Budget | None = None
    consent: frozenset[str] = frozenset()  # the jobs that a person has agreed to interrupt
    patience: float | None = 2.0  # seconds before it is repeated, doubling; None if the rule paces it


@dataclass(frozen=True, slots=True)
class Note:
    """Bookkeeping. It changes nothing outside the ledger, so the guard has no say."""

    writes: tuple[Write, ...]


def note(*writes: Write) -> Note:
    return Note(writes)


@dataclass(frozen=True, slots=True)
class Report:
    """A condition that holds now. It is announced once, however many passes repeat it."""

    name: str
    target: Target
    why: str
    needs_person: bool = False


@dataclass(frozen=True, slots=True)
class LookAgain:
    """Do not wait a whole interval: something is about to change."""

    seconds: float
    provider: str | None = None  # read this provider too


@dataclass(frozen=True, slots=True, order=True)
class Probe:
    """Find out whether a host answers."""

    address: str
    port: int
    brief: bool = False  # its provider has confirmed its end, so a short silence is enough


Decision = Action | Note | Report | LookAgain | Probe
