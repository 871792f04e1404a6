"""What a rule can conclude."""

from dataclasses import dataclass, field
from enum import StrEnum

from nodetender.model.actions import ActionType, Warrant
from nodetender.model.calls import Call
from nodetender.model.records import Data, Event, InstanceRecord, Launch, Outcome, Write


class TargetKind(StrEnum):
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
    """What something is done to. The guard and `why` find it by the other fields."""

    kind: TargetKind
    name: str
    node: str | None = field(default=None, compare=False)
    instance: str | None = field(default=None, compare=False)
    pool: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @classmethod
    def of_node(cls, name: str, record: InstanceRecord | None = None, pool: str | None = None) -> "Target":
        return cls(
            TargetKind.NODE, name, name, record.id if record else None, record.pool if record else pool
        )

    @classmethod
    def of_instance(cls, record: InstanceRecord) -> "Target":
        return cls(TargetKind.INSTANCE, record.id, record.node, record.id, record.pool)

    @classmethod
    def of_job(cls, job: str, node: str | None = None, record: InstanceRecord | None = None) -> "Target":
        return cls(TargetKind.JOB, job, node, record.id if record else None, record.pool if record else None)

    @classmethod
    def of_launch(cls, launch: Launch) -> "Target":
        return cls(TargetKind.LAUNCH, launch.token, pool=launch.pool)

    @classmethod
    def of_pool(cls, pool: str) -> "Target":
        return cls(TargetKind.POOL, pool, pool=pool)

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
        fault: str = "",
    ) -> Event:
        job = self.name if self.kind is TargetKind.JOB else None
        place = (self.node, job, self.instance, self.pool)
        facts = {**(facts or {}), **({"fault": fault} if fault else {})}
        return Event(at, action, self.kind, self.name, why, outcome, detail, *place, needs_person, facts)


CLUSTER = Target(TargetKind.CLUSTER, "cluster")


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

    type: ActionType
    target: Target
    why: str
    call: Call | None = None
    before: tuple[Write, ...] = ()  # committed before the call is made
    after: tuple[Write, ...] = ()  # committed if it succeeds
    continues: bool = False  # a later step of a repair under way, which goes on even when paused
    asked_for: bool = False  # by the scheduler or a person, so not held back by maintenance or a reboot
    inference: Inference | None = None
    budget: Budget | None = None
    consent: frozenset[str] = frozenset()  # the jobs that a person has agreed to interrupt
    retry_delay: float | None = 2.0  # seconds before it is repeated, doubling; None if the rule paces it
    fault: str = ""  # in a node repair: the words with which `why` begins

    @property
    def name(self) -> str:
        return self.type.name

    @property
    def repair(self) -> Warrant | None:
        return self.type.key

    def event(self, at: float, outcome: Outcome, detail: str = "", *, needs_person: bool = False) -> Event:
        return self.target.event(
            at, self.name, self.why, outcome, detail, needs_person=needs_person, fault=self.fault
        )


@dataclass(frozen=True, slots=True)
class Note:
    """Writes to the ledger alone, in which the guard has no say."""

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
    fault: str = ""  # as in an Action
    covers: frozenset[str] = frozenset()  # the nodes of an outage, which need no report of their own

    @property
    def in_words(self) -> str:
        return self.why if self.target == CLUSTER else f"{self.target}: {self.why}"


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


@dataclass(frozen=True, slots=True)
class QueryPower:
    """Find out whether a server's power is on."""

    node: str


@dataclass(frozen=True, slots=True)
class QueryDaemon:
    """Find out whether the scheduler's daemon at a node's address talks to us, and who it is."""

    node: str
    address: str
    port: int


@dataclass(frozen=True, slots=True)
class QueryScript:
    """Find out the digest of a job's script."""

    raw_id: str


Query = QueryPower | QueryDaemon | QueryScript
Decision = Action | Note | Report | LookAgain | Probe | Query
