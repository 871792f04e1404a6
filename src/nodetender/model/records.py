"""What the ledger remembers. Each class is one table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from nodetender.model.instances import InstanceState, Offering

Data = Mapping[str, Any]  # anything that JSON can hold


@dataclass(frozen=True, slots=True)
class Launch:
    """One attempt to get machines: one offering, one token. Written before the call."""

    token: str
    provider: str
    pool: str
    nodes: tuple[str, ...]
    offering: Offering
    options: Data  # kept, because a repeated token must come with the same parameters
    created_at: float
    sent_at: float  # the latest call with this token
    answered_at: float | None = None
    outcome: str | None = None  # of the latest call that was answered
    tries: int = 1  # calls in a row with that outcome
    open: bool = True  # unresolved: counts against the pool's cap
    job: str | None = None  # which wants all of these nodes or none


@dataclass(frozen=True, slots=True)
class Price:
    """Of an hour of an instance, from a moment on. None is unknown."""

    since: float
    hourly: float | None = None
    on_demand: float | None = None  # what the same hour would cost so
    billed: bool = True  # not while it is stopped, or while another row stands for it


@dataclass(frozen=True, slots=True)
class InstanceRecord:
    provider: str
    id: str
    state: InstanceState
    launched_at: float
    recorded_at: float  # a listing begun before this says nothing about the instance
    node: str | None = None
    pool: str | None = None
    token: str | None = None
    offering: Offering = field(default_factory=Offering)
    address: str | None = None
    backs_node: bool = False  # this, and no other instance of that name, is the node
    up_at: float | None = None  # when the scheduler was first seen to hear from it
    trouble: str | None = None
    missing_since: float | None = None
    orphan_since: float | None = None
    terminate_at: float | None = None  # when we first asked
    ended_at: float | None = None
    end_reason: str | None = None
    open: bool = True  # until it is terminated and its node and jobs are dealt with
    # Oldest first. None in a row from a release that kept no prices, whose past stays unknown.
    prices: tuple[Price, ...] | None = field(default=None, metadata={"only_if_set": True})
    tallied_until: float | None = field(default=None, metadata={"only_if_set": True})  # in its pool's tally

    @property
    def key(self) -> tuple[str, str]:
        return self.provider, self.id

    @property
    def exists(self) -> bool:
        return self.state is not InstanceState.TERMINATED

    @property
    def alive(self) -> bool:
        return not self.state.ended


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a job on an instance."""

    provider: str
    instance: str
    job: str
    restarts: int
    user: str
    state: str
    started_at: float
    ended_at: float | None = None
    exit_code: int | None = None
    open: bool = True  # until it has ended and could no longer be mistaken for a new one
    account: str | None = None
    cpus: float | None = None  # on this instance, taking its nodes to be alike


@dataclass(frozen=True, slots=True)
class Incident:
    """A node's time out of service, whoever took it out or put it back."""

    id: int
    node: str
    cause: str
    detail: str  # the node's reason, or its provider's
    failed_at: float
    noticed_at: float
    pool: str | None = None
    instance: str | None = None
    offering: Offering = field(default_factory=Offering)
    gpus: int = 0
    idle_at: float | None = None  # from then on no job was at work on it
    lost_at: float | None = None  # when its machine stopped, or was last heard
    returned_at: float | None = None
    closed_at: float | None = None  # when that was noticed
    ending: str | None = None
    failure_estimated: bool = False  # nobody saw it happen
    return_estimated: bool = False
    open: bool = True  # until it has ended, and nothing more can be learnt of its jobs

    def out_between(self, since: float, until: float) -> tuple[float, float]:
        """The part of that time for which the node was out of service and did no work. It may be empty."""
        end = max(min(until if self.returned_at is None else self.returned_at, until), since)
        return min(max(end if self.idle_at is None else self.idle_at, since), end), end

    def seconds_out(self, since: float, until: float) -> float:
        start, end = self.out_between(since, until)
        return end - start


@dataclass(frozen=True, slots=True)
class SeenRun:
    """A run that is under way, has just ended badly, or whose job was requeued and has yet to run again."""

    job: str
    run: int  # the job's `restarts`
    started_at: float
    raw_id: str
    user: str
    account: str
    nodes: tuple[str, ...]
    ended_at: float | None = None
    noticed_at: float | None = None  # of that end
    state: str = ""  # in which it ended


@dataclass(frozen=True, slots=True)
class LostRun:
    """A run that an incident cut short."""

    incident: int
    job: str
    run: int
    raw_id: str
    user: str
    account: str
    nodes: int  # how many it had
    started_at: float
    ended_at: float  # when its work stopped, which may be long before the scheduler knew
    counted: bool  # a run that loses several nodes counts in the first of their incidents
    fate: str
    state: str = ""  # the scheduler's word, if the job has ended
    restarted_at: float | None = None
    restarted_on: str | None = None
    told: bool = False  # its output has had a line about this
    open: bool = True  # for as long as its incident is

    @property
    def node_seconds(self) -> float:
        return max(self.ended_at - self.started_at, 0) * self.nodes

    @property
    def recovery_seconds(self) -> float | None:
        return None if self.restarted_at is None else max(self.restarted_at - self.ended_at, 0)


@dataclass(frozen=True, slots=True)
class FleetSize:
    """How many nodes outside the pools should have been in service, from a moment on."""

    since: float
    nodes: int
    open: bool = True  # the latest


@dataclass(frozen=True, slots=True)
class Repair:
    """A repair of several steps, written before the first. Its rule derives the next step from this."""

    kind: str
    subject: str
    step: str
    started_at: float
    stepped_at: float
    data: Data = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Memo:
    """Something to remember about a subject, for good or until a time."""

    topic: str
    subject: str
    at: float
    until: float | None = None
    text: str = ""
    data: Data = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class BudgetUse:
    """The uses of one budget that still count against it."""

    budget: str
    times: tuple[float, ...]
    until: float


@dataclass(frozen=True, slots=True)
class Attempt:
    """How often in a row an action was taken while the need for it stayed."""

    action: str
    target: str
    count: int
    at: float


@dataclass(frozen=True, slots=True)
class Alert:
    """A condition that has been announced and still holds, so that it is not announced again."""

    name: str
    kind: str
    target: str
    why: str
    since: float
    needs_person: bool


class Outcome(StrEnum):
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"
    NOTED = "noted"  # seen, not done
    REPORTED = "reported"
    REFUSED = "refused"  # by the guard
    CLEARED = "cleared"  # a reported condition is over
    DRY_RUN = "dry run"


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    action: str
    kind: str
    target: str
    why: str
    outcome: str
    detail: str = ""  # the error, or the guard's ground
    node: str | None = None
    job: str | None = None
    instance: str | None = None
    pool: str | None = None
    needs_person: bool = False
    facts: Data = field(default_factory=dict)  # figures for reports


Record = (
    Launch
    | InstanceRecord
    | Run
    | Incident
    | SeenRun
    | LostRun
    | FleetSize
    | Repair
    | Memo
    | BudgetUse
    | Attempt
    | Alert
)


@dataclass(frozen=True, slots=True)
class Forget:
    record: Record


Write = Record | Forget | Event  # a record replaces the one with its key
