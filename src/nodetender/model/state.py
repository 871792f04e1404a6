"""What rules keep in the ledger between passes: every memo topic and repair kind, with the type of its data.

The names and keys are the ledger's format, and never change. Decoding skips keys that it does not know, since
a later release may have written them, and fills in a missing key that has a default. A row that lacks any
other key is damaged: reading it raises, which costs that record alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, Generic, Self, TypeVar

from nodetender.model.actions import Warrant
from nodetender.model.instances import InstanceState, Offering
from nodetender.model.jobs import Interruptions
from nodetender.model.records import Data, InstanceRecord, Memo, Price, Repair

D = TypeVar("D")


class DamagedRow(ValueError):
    pass


def decode(kind: type[D], data: Data) -> D:
    """A dataclass from JSON's values."""
    values = {}
    for each in fields(kind):  # type: ignore[arg-type]
        if (key := _key(each)) in data:
            values[each.name] = data[key]
        elif each.default is MISSING and each.default_factory is MISSING:
            raise DamagedRow(f"its data has no {key!r}")
    return kind(**values)


def encode(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(encode, value))
    if not is_dataclass(value):
        return value
    pairs = ((each, getattr(value, each.name)) for each in fields(value))
    return {_key(each): encode(item) for each, item in pairs if item or not each.metadata.get("only_if_set")}


def _key(each: "Field[Any]") -> str:
    return str(each.metadata.get("key", each.name))


def _stored_as(key: str, default: Any = MISSING) -> Any:
    return field(default=default, metadata={"key": key})


def _flag(default: Any = False) -> Any:
    return field(default=default, metadata={"only_if_set": True})


# Memos


class MemoTopic(str, Generic[D]):
    """It is the stored name itself, so it serves as a key to `LedgerView.memos`."""

    _decode: Callable[[Data], D]

    def __new__(cls, name: str, decoder: Callable[[Data], D] | None = None) -> Self:
        topic = super().__new__(cls, name)
        topic._decode = decoder or (lambda _: None)  # type: ignore[assignment,return-value]
        return topic

    def read(self, memo: Memo) -> D:
        return self._decode(memo.data)

    def read_if_whole(self, memo: Memo | None) -> D | None:
        """For a rule that can do without the memo, and must not fail over one subject's."""
        try:
            return None if memo is None else self.read(memo)
        except (ValueError, TypeError, KeyError):
            return None

    def memo(self, subject: str, at: float, data: D, *, until: float | None = None, text: str = "") -> Memo:
        return Memo(self, subject, at, until, text, encode(data))


def _plain(name: str) -> MemoTopic[None]:
    return MemoTopic(name)


def _typed(name: str, kind: type[D]) -> MemoTopic[D]:
    return MemoTopic(name, partial(decode, kind))


@dataclass(frozen=True, slots=True)
class CallBegun:
    action: str = "call"
    node: str | None = None
    instance: str | None = None
    pool: str | None = None


@dataclass(frozen=True, slots=True)
class Allowance:
    seconds: float | None = _stored_as("allowance", None)


@dataclass(frozen=True, slots=True)
class Boots:
    good: float = 0  # when the pool's last good launch was
    bad: Sequence[float] = ()  # the launches that have failed since


@dataclass(frozen=True, slots=True)
class BackOff:
    seconds: float = 30
    refusal: str = _flag("")  # if it was not for lack of capacity
    pool: str = _flag("")
    job: str = _flag("")  # it holds only for this job's launch of all its nodes or none


@dataclass(frozen=True, slots=True)
class OfferingRecord:
    """As of its memo's time. The first three fade with age."""

    hours: float = 0  # of its instances that have ended
    lost_hours: float = 0  # to reclaims
    reclaims: float = 0
    passed_over_until: float = 0


@dataclass(frozen=True, slots=True)
class SpendTally:
    days: Mapping[str, float] = field(default_factory=dict)  # what ended instances cost, by local date


@dataclass(frozen=True, slots=True)
class KeptInstance:
    booted_at: float | None = None  # before it was stopped


@dataclass(frozen=True, slots=True)
class RemovedInstance:
    instance: str | None = None


@dataclass(frozen=True, slots=True)
class UnlistedMachine:
    address: str | None = None
    booted_at: float | None = None


@dataclass(frozen=True, slots=True)
class SilentNode:
    heard_at: float | None = None  # when it last answered a probe
    booted_at: float | None = None  # of the machine that this is about
    fencings: int = 0  # how often we have tried to switch it off
    fenced_at: float | None = None  # the first time


@dataclass(frozen=True, slots=True)
class OutlivedWarning:
    deadline: float | None = None


@dataclass(frozen=True, slots=True)
class StuckRuns:
    runs: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class DrainedByLaunch:
    run: int | None = None
    nodes: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class LaunchRetry:
    run: int | None = None
    pause: float | None = None  # seconds after its failure at which it may start


@dataclass(frozen=True, slots=True, kw_only=True)
class FallbackTry:
    source: Sequence[str] = _stored_as("from")
    destination: Sequence[str] = _stored_as("to")
    restarts: int
    sound: bool  # the scheduler did not hold it before the move
    tries: int
    unfit: bool = _flag()  # no node suited it there, so it was moved back
    cause: str = _flag("")
    done: bool = _flag()  # it has been seen there, and nowhere else since
    returned: bool = _flag()  # written before we move it back
    final: bool = _flag()  # it has come back once already
    forgiven: int = _flag(0)  # its interruptions until its owner last moved it


@dataclass(frozen=True, slots=True)
class LaunchFailures:
    failures: Sequence[tuple[str, int, float]] = ()  # the job, its run, and when


@dataclass(frozen=True, slots=True)
class Findings:
    shown: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class ConfirmedFault:
    since: float  # jobs that failed from then on are its victims
    report_at: float | None = None  # when the agent wrote the report that the node was drained on
    victims: Sequence[str] = ()  # runs of jobs


@dataclass(frozen=True, slots=True)
class PastFault:
    at: float
    cause: str
    victims: int = 0


@dataclass(frozen=True, slots=True)
class NodeRecord:
    faults: Sequence[PastFault] = ()
    since: float = 0  # a person has seen those from before


@dataclass(frozen=True, slots=True)
class RollOrder:
    nodes: str  # a host list
    at_once: int = 1
    cancelled: bool = False


class RollStep(StrEnum):
    DRAINING = "draining"
    REPLACING = "replacing"
    CHECKING = "checking"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class RollTurn:
    step: str
    instance: str | None = None  # of a pool node
    boot: str | None = None  # of a server, before its reboot
    drained: bool = False  # it has been seen so


def _node_record(data: Data) -> NodeRecord:
    record = decode(NodeRecord, data)
    return replace(record, faults=[decode(PastFault, each) for each in data.get("faults", ())])


def _instance_record(data: Data) -> InstanceRecord:
    record = decode(InstanceRecord, data)
    prices = tuple(decode(Price, each) for each in data.get("prices", ())) or None
    return replace(
        record, state=InstanceState(record.state), offering=decode(Offering, data["offering"]), prices=prices
    )


class Topic:
    """Every memo topic, grouped by what the memo's subject is."""

    # The cluster: the subject is empty
    INSTALLATION = _plain("installation")
    PAUSED = _plain("paused")
    PUBLIC_JOBS = _plain("public jobs")  # when last read, the scheduler showed every job to every user
    BREAKER = _plain("breaker")
    BREAKER_RESET = _plain("breaker reset")
    ROLL = _typed("roll", RollOrder)  # the latest; the text is who asked
    ROLL_ENDED = _plain("roll ended")  # that has been recorded

    # Any target, as in "node n1"
    CALL_BEGUN = _typed("call begun", CallBegun)  # until the call's outcome is recorded
    ANOMALY = _typed("amiss", Allowance)  # the catch-all has seen it amiss since the memo's time

    # A pool
    POOL_STOPPED = _plain("pool stopped")
    POOL_FULL = _plain("pool full")
    NODES_RETURNED = _plain("nodes returned")
    BOOTS = _typed("boots", Boots)
    BACK_OFF = _typed("avoided", BackOff)  # the pool's name and one of its offerings
    OFFERING_RECORD = _typed("offering record", OfferingRecord)  # likewise
    SPENT = _typed("spent", SpendTally)
    CAPPED = _plain("capped")  # its spending cap is reached; with no subject, that of all pools

    # An instance
    BOOT_FAILED = _plain("boot failed")  # that has been counted
    RECLAIM_COUNTED = _plain("reclaim counted")  # at its notice
    KEPT = _typed("kept", KeptInstance)  # it was stopped; the text is its node's reason
    POWERED_DOWN_WHILE_KEEPABLE = _plain("released while keepable")
    GIVEN_UP = _plain("given up")  # it has reappeared since its jobs were sent elsewhere
    REPLACED = _plain("replaced")  # it is being evacuated or is silent; the text is the node in its place
    FENCED = _plain("fenced")  # it is being terminated while it may still run jobs
    UNWATCHED = MemoTopic("unwatched", _instance_record)  # its provider has left the settings

    # A node
    IGNORED = _plain("ignored")
    RESTING = _plain("resting")  # its last instance never booted
    REMOVED = _typed("removed", RemovedInstance)  # a person wants that instance terminated
    UNBACKED = _typed("given up with no row", UnlistedMachine)
    DRAINED_WHILE_OFF = _plain("closed while off")  # in these three, the text is its reason
    DRAINED_WHILE_BUSY = _plain("closed while busy")
    SET_ASIDE_WHILE_ON = _plain("set aside while on")
    COMPLETING = MemoTopic[Mapping[str, float]]("completing", dict)  # since when each run on it has been
    SILENT = _typed("silent", SilentNode)  # since the memo's time
    JOBS_STUCK = _typed("jobs stuck", StuckRuns)
    LAUNCH_FAILED = _plain("failed a launch")  # the memo's time is that of the job's requeue
    LAUNCH_FAILURES = _typed("launch failures", LaunchFailures)  # the latest
    FINDINGS = _typed("findings", Findings)  # those of its agent's report that have been recorded
    CONFIRMED_FAULT = _typed("confirmed fault", ConfirmedFault)  # we drained it then; the text is why
    NODE_RECORD = MemoTopic("record", _node_record)
    OTHERS_DRAIN = _plain("drained by others")  # that has been recorded; the text is its reason
    ROLL_TURN = _typed("roll turn", RollTurn)  # the text is why it ended so
    RETURNING = _plain("returning")  # `nodetender return` has a question to its agent

    # A job
    INTERRUPTIONS = _typed("interruptions", Interruptions)
    EVICTION_RECORDED = _plain("eviction recorded")  # one run of it
    WARNING_OUTLIVED = _typed("warning outlived", OutlivedWarning)
    DRAINED_BY_LAUNCH = _typed("launch closed nodes", DrainedByLaunch)  # by its failures in a row
    LAUNCH_RETRIED = _typed("launch retried", LaunchRetry)
    FALLBACK = _typed("fallback", FallbackTry)  # written before the move, which may then be declined


# Repairs


@dataclass(frozen=True, slots=True)
class RepairKind(Generic[D]):
    name: str
    data: type[D]
    subject: str  # "node" or "job"
    summary: str  # for `status`, when no rule has said more

    def read(self, row: Repair) -> D:
        return decode(self.data, row.data)

    def read_if_whole(self, row: Repair | None) -> D | None:
        try:
            return None if row is None else self.read(row)
        except (DamagedRow, TypeError):
            return None

    def row(self, subject: str, step: str, started_at: float, stepped_at: float, data: D) -> Repair:
        return Repair(self.name, subject, step, started_at, stepped_at, encode(data))


@dataclass(frozen=True, slots=True)
class TakingDown:
    # Its later steps go by this key too.
    key: Warrant = field(default="lost_nodes", metadata={"key": "repair"})
    pool: str | None = None


@dataclass(frozen=True, slots=True)
class Restart:
    node: str | None
    restarts: Mapping[str, int]  # of each component, during the run that was cut short
    alone: bool  # it ran on that node only, so no survivor can refuse a quick relaunch


class CureStep(StrEnum):
    RELEASED = "released"
    RESUBMITTING = "resubmitting"
    RESUBMITTED = "resubmitted"
    GIVEN_UP = "given up"


@dataclass(frozen=True, slots=True)
class Cure:
    restarts: int
    attempted: bool = _flag()  # the cancel-and-requeue has been sent


class NodeRepairStep(StrEnum):
    WATCH = "watch"
    REBOOT = "reboot"  # decided; the scheduler may not have heard yet
    REBOOTING = "rebooting"
    SWITCH_OFF = "switch off"  # its reboot hangs, or would not do
    SWITCH_ON = "switch on"  # it is known to be off
    BOOTING = "booting"


@dataclass(frozen=True, slots=True)
class NodeRepair:
    cause: str = ""
    drained_at: float | None = _stored_as("closed_at", None)  # when the scheduler last drained it
    recorded: bool = False  # its `drained` event has been written
    question: str | None = None  # the id of the latest one to its agent
    asked_at: float = 0
    verdict: str | None = None  # of the answers since `found_at`
    found_at: float = 0
    confirming: bool = False  # the question was put after the verdict had held for long enough
    charged_boot_id: str | None = _stored_as("paid_in", None)  # in which this used up one of its repairs
    down_by_us: bool = False
    booted_at: float | None = None  # before our reboot
    switchings: int = _flag(0)  # tries to switch it, in this step
    findings: Sequence[str] = _flag(())  # the names of the faults that it is out for
    subjects: Sequence[str] = _flag(())  # what they were about, all of which must be seen well
    tried: Sequence[str] = _flag(())  # the remedies that it has had for them


TAKING_DOWN = RepairKind(
    "taking down", TakingDown, "node", "no instance is behind it, so it is being powered down"
)
NODE_REPAIR = RepairKind("drain care", NodeRepair, "node", "it is in trouble, and is being watched")
RESTART = RepairKind("restart", Restart, "job", "it was requeued, and has yet to start again")
CURE = RepairKind(
    "cure", Cure, "job", "the scheduler found no place for it; it is watched until it has nodes"
)

REPAIR_KINDS: Mapping[str, RepairKind[Any]] = {
    each.name: each for each in (TAKING_DOWN, NODE_REPAIR, RESTART, CURE)
}
