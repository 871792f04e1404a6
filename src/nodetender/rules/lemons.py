"""Repeat offenders. A server's faults are counted over weeks, and it is set aside although it passes.

A cloud node's name passes from machine to machine, so it has no record.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from nodetender.model.actions import Actions
from nodetender.model.calls import Drain
from nodetender.model.decisions import Action, Decision, Report, Target, note
from nodetender.model.findings import UPKEEP
from nodetender.model.nodes import Cause, Node, Power, Purpose
from nodetender.model.records import Forget, Memo, Repair
from nodetender.model.reports import Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import NODE_REPAIR, NodeRecord, NodeRepair, PastFault, Topic
from nodetender.rules.isolation import each
from nodetender.rules.node_faults import ADOPTED, BLACK_HOLE, FENCED, HEALTH, fault_of, most_failing
from nodetender.settings.health import LemonSettings
from nodetender.settings.tables import Settings
from nodetender.text import DAY, counted, duration

LEMON = "lemon"

# A stuck process, a lost mount and a full disk are a user's doing, or a file server's.
_ITS_OWN = (
    *(FENCED, ADOPTED, Cause.REBOOTED, Cause.UNRESPONSIVE),
    *(Cause.INVALID_REGISTRATION, Cause.LAUNCH_FAILED),
)
_TOGETHER_SECONDS = 300
_MOST_KEPT = 50


@dataclass(frozen=True, slots=True)
class FaultTally:
    faults: Sequence[PastFault]
    window: float

    @property
    def resets(self) -> list[float]:
        return [each.at for each in self.faults if each.cause == Cause.REBOOTED]

    @property
    def victims(self) -> int:
        return sum(each.victims for each in self.faults)

    def makes_a_lemon(self, limits: LemonSettings) -> bool:
        resets = self.resets
        spans = (
            last - first for first, last in zip(resets, resets[limits.resets_per_day - 1 :], strict=False)
        )
        return (
            len(self.faults) >= limits.faults
            or any(span <= DAY for span in spans)
            or (len(self.faults) > 1 and self.victims >= limits.victims)
        )

    def __str__(self) -> str:
        causes = ", ".join(dict.fromkeys(each.cause for each in self.faults))
        victims = f", which cost {counted(self.victims, 'job')}" if self.victims else ""
        return f"{counted(len(self.faults), 'fault')} in {duration(self.window)} ({causes}){victims}"


def tally_of(memo: Memo | None, limits: LemonSettings, now: float) -> FaultTally:
    record = Topic.NODE_RECORD.read_if_whole(memo) or NodeRecord()
    return FaultTally([each for each in record.faults if each.at > now - limits.window], limits.window)


def fresh_start(node: str, now: float) -> Memo:
    """Its record so far has been before a person."""
    return Topic.NODE_RECORD.memo(node, now, NodeRecord(since=now))


def keep_records(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or settings.repairs.lemons == "off":
        return
    rows = snapshot.ledger.repairs_of(NODE_REPAIR)
    for name, row in rows.items():
        node, repair = snapshot.node(name), NODE_REPAIR.read_if_whole(row)
        if node and repair and not node.elastic and name not in settings.pool_of:
            yield from _record(snapshot, settings, node, row, repair)
    for name, memo in snapshot.ledger.memos.get(Topic.NODE_RECORD, {}).items():
        if memo.at < snapshot.now - settings.lemons.window and name not in rows:
            yield note(Forget(memo))


def _record(
    snapshot: Snapshot, settings: Settings, node: Node, row: Repair, repair: NodeRepair
) -> Iterator[Decision]:
    """One repair is one fault, whatever else is found in the course of it."""
    memo = snapshot.memo(Topic.NODE_RECORD, node.name)
    record = Topic.NODE_RECORD.read_if_whole(memo) or NodeRecord()
    known = next((each for each in record.faults if each.at == row.started_at), None)
    cause = known.cause if known else _cause(node, repair)
    if cause is None or row.started_at <= record.since:
        return
    fault = PastFault(
        row.started_at, cause, max(_victims(snapshot, node, row), known.victims if known else 0)
    )
    if fault != known:
        earlier = [each for each in tally_of(memo, settings.lemons, snapshot.now).faults if each != known]
        faults = [*earlier, fault][-_MOST_KEPT:]
        if faults != list(record.faults):
            yield note(Topic.NODE_RECORD.memo(node.name, snapshot.now, replace(record, faults=faults)))


def _cause(node: Node, repair: NodeRepair) -> str | None:
    if repair.cause == HEALTH:
        return next((name for name in repair.findings if name not in UPKEEP), None)
    confirmed = repair.cause == BLACK_HOLE and node.drained_for(Purpose.BLACK_HOLE)
    return repair.cause if confirmed or repair.cause in _ITS_OWN else None


def _victims(snapshot: Snapshot, node: Node, row: Repair) -> int:
    memo = snapshot.memo(Topic.CONFIRMED_FAULT, node.name)
    fault = Topic.CONFIRMED_FAULT.read_if_whole(memo)
    return len(fault.victims) if memo and fault and memo.at >= row.started_at else 0


def set_lemons_aside(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler, limits = snapshot.scheduler, settings.lemons
    if scheduler is None or settings.repairs.lemons == "off":
        return
    memos = snapshot.ledger.memos.get(Topic.NODE_RECORD, {})
    tallies = {name: tally_of(memo, limits, snapshot.now) for name, memo in memos.items()}
    if not any(tally.makes_a_lemon(limits) for tally in tallies.values()):
        return
    every = sorted((fault.at, name) for name, tally in tallies.items() for fault in tally.faults)
    most = most_failing(scheduler, settings.drains)

    def is_its_own(fault: PastFault) -> bool:
        """Not part of an outage, such as a power cut."""
        first, last = (bisect_left(every, (fault.at + way * _TOGETHER_SECONDS,)) for way in (-1, 1))
        return len({name for _, name in every[first:last]}) <= most

    own = {name: replace(t, faults=list(filter(is_its_own, t.faults))) for name, t in tallies.items()}
    lemons = [node for name in own if own[name].makes_a_lemon(limits) and (node := snapshot.node(name))]
    lemons = [node for node in lemons if not node.drained_for(Purpose.SET_ASIDE)]
    aside = sum(node.drained_for(Purpose.SET_ASIDE) for node in scheduler.nodes.values())
    has_room = aside + len(lemons) <= max(1, limits.max_share * len(scheduler.nodes))
    yield from each(
        lemons,
        lambda node: _set_aside(snapshot, settings, node, own[node.name], has_room=has_room),
        lambda node: Target.of_node(node.name),
    )


def _set_aside(
    snapshot: Snapshot, settings: Settings, node: Node, tally: FaultTally, *, has_room: bool
) -> Iterator[Decision]:
    target, why = Target.of_node(node.name), f"it is a lemon, with {tally}"
    row = NODE_REPAIR.read_if_whole(snapshot.ledger.repairs_of(NODE_REPAIR).get(node.name))
    if settings.repairs.lemons != "act" or not has_room:
        held = "more nodes would be aside than [lemons] max_share allows" if not has_room else ""
        held = held or '[repairs] lemons is "report"'
        advice = f"Have it looked at, then run `nodetender return {node.name}`"
        yield Report(LEMON, target, f"{why}. It is not set aside, since {held}. {advice}", needs_person=True)
    elif node.drain and fault_of(snapshot, settings, node) is None:
        return  # the drain is somebody else's, though the row of the last pass still stands
    # Its repair goes first: its jobs may have to leave, and the remedy's outcome is evidence too.
    elif node.power is Power.ON and (row.verdict == Verdict.CLEAN if row else node.drain is None):
        facts = {"faults": [asdict(fault) for fault in tally.faults]}
        yield Action(
            Actions.SET_ASIDE_LEMON,
            target,
            why,
            Drain(node, Purpose.SET_ASIDE.reason(why)),
            after=(fresh_start(node.name, snapshot.now), target.event(snapshot.now, LEMON, why, facts=facts)),
        )
