"""`nodetender roll`: rebooting servers and replacing pool instances, a few at a time, under no job.

    waiting ─▶ DRAINING ─▶ idle ─┬─▶ reboot ─────────────────────▶ CHECKING ─▶ in service ─▶ DONE
                                 └─▶ REPLACING ─▶ a new instance ──▶    │
                                         └──────── needs a person ──────┴─▶ FAILED, and the roll stops

From CHECKING on, the node is in `node_repair`'s hands, like any that we have rebooted. Only the order and
each node's step are stored; whether the roll has stopped or ended follows from those.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from nodetender import hostlists
from nodetender.model.actions import ORDER, Actions, ActionType
from nodetender.model.calls import Drain, NodeCall, PowerUp, Reboot, Resume, Retire
from nodetender.model.decisions import Action, Decision, LookAgain, Report, Target, TargetKind, note
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, Memo, Repair, Write
from nodetender.model.snapshot import LedgerView, Snapshot
from nodetender.model.state import (
    NODE_REPAIR,
    NodeRepair,
    NodeRepairStep,
    RollOrder,
    RollStep,
    RollTurn,
    Topic,
)
from nodetender.rules.isolation import each
from nodetender.rules.node_context import SLOWEST_AGENT
from nodetender.rules.node_faults import ROLLING, target_of
from nodetender.settings.tables import Settings
from nodetender.text import counted, duration

ROLL = Target(TargetKind.CLUSTER, "roll")

_UNDER_WAY = (RollStep.DRAINING, RollStep.REPLACING, RollStep.CHECKING)
_REPLACING_SECONDS = 900  # beyond the scheduler's wait for a boot: to terminate, and to find capacity
_WORDS: Mapping[str | None, str] = {
    RollStep.DONE: "done",
    RollStep.CHECKING: "booting or being checked",
    RollStep.REPLACING: "being replaced",
    RollStep.DRAINING: "finishing jobs",
    RollStep.FAILED: "failed",
    RollStep.SKIPPED: "skipped",
    None: "not begun",
}


@dataclass(frozen=True)
class Roll:
    """The latest one, as the ledger has it."""

    memo: Memo
    order: RollOrder
    turns: Mapping[str, Memo]  # of the nodes that it has come to

    @classmethod
    def of(cls, ledger: LedgerView) -> "Roll | None":
        memo = ledger.memos.get(Topic.ROLL, {}).get("")
        return cls(memo, Topic.ROLL.read(memo), ledger.memos.get(Topic.ROLL_TURN, {})) if memo else None

    @cached_property
    def steps(self) -> Mapping[str, str | None]:
        turns = {name: Topic.ROLL_TURN.read(memo).step for name, memo in self.turns.items()}
        return {name: turns.get(name) for name in hostlists.expand(self.order.nodes)}

    def at(self, *steps: str | None) -> list[str]:
        return [name for name, step in self.steps.items() if step in steps]

    @property
    def halted(self) -> bool:
        """True if no further node is to be rebooted."""
        return self.order.cancelled or bool(self.at(RollStep.FAILED))

    @property
    def is_over(self) -> bool:
        return not self.at(*_UNDER_WAY) and (self.halted or not self.at(None))

    @property
    def progress(self) -> str:
        parts = (f"{hostlists.fold(self.at(s), 80)} {words}" for s, words in _WORDS.items() if self.at(s))
        return f"{len(self.at(RollStep.DONE)):,} of {len(self.steps):,} rolled: {'; '.join(parts)}"

    @property
    def failure(self) -> str:
        """Why it has stopped, if it has."""
        if not (failed := self.at(RollStep.FAILED)):
            return ""
        why = self.turns[failed[0]].text.rstrip(".")
        return f"it has stopped, since {failed[0]} failed: {why}. {self.way_on}"

    @property
    def way_on(self) -> str:
        rest = hostlists.fold(self.at(None, RollStep.DRAINING))
        going_on = f"`nodetender roll {rest}` goes on with the rest, and " if rest else ""
        return f"{going_on}`nodetender roll --cancel` closes it"


def obstacle(node: Node, settings: Settings) -> str | None:
    """Why a node cannot be rolled, if it cannot."""
    if node.in_maintenance:
        return "it is in a maintenance reservation"
    if node.elastic and node.name not in settings.pool_of:
        return "it is a cloud node that another tool launches"
    if node.drain and node.power is Power.ON:
        return f'it is out of service: "{node.drain.text}"'
    if node.rebooting:
        return "somebody is rebooting it"
    return "it is powered down" if not node.powered and node.name not in settings.pool_of else None


def roll_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    roll = Roll.of(snapshot.ledger)
    if roll is None or snapshot.scheduler is None:
        return
    if roll.failure and not roll.order.cancelled:
        yield Report("roll-stopped", ROLL, roll.failure, needs_person=True)
    if roll.is_over:
        if not snapshot.memo(Topic.ROLL_ENDED):
            event = ROLL.event(snapshot.now, "roll-ended", roll.progress)
            yield note(Memo(Topic.ROLL_ENDED, "", snapshot.now), event)
        return
    yield Report("roll", ROLL, roll.progress)
    turns = _Turns(snapshot, settings, roll)
    under_way = roll.at(*_UNDER_WAY)
    # A failure must be known before the next node is rebooted.
    in_order = sorted(under_way, key=lambda name: roll.steps[name] == RollStep.DRAINING)
    yield from each(in_order, turns.advance, Target.of_node)
    if not turns.halted:
        # An idle node is done soonest.
        waiting = sorted(roll.at(None), key=lambda name: bool((node := snapshot.node(name)) and node.busy))
        yield from each(waiting[: max(roll.order.at_once - len(under_way), 0)], turns.begin, Target.of_node)


class _Turns:
    def __init__(self, snapshot: Snapshot, settings: Settings, roll: Roll) -> None:
        self.halted = roll.halted
        self._snapshot, self._settings, self._roll = snapshot, settings, roll
        self._why = f"{roll.memo.text} asked for a roll"
        self._reason = Purpose.ROLLING.reason(f"by {roll.memo.text}")

    def begin(self, name: str) -> Iterator[Decision]:
        snapshot, node = self._snapshot, self._snapshot.node(name)
        record = snapshot.ledger.backing.get(name)
        if node is None:
            yield from self._end(name, RollStep.SKIPPED, "its state is not known")
        elif why := "it is ignored" if snapshot.memo(Topic.IGNORED, name) else obstacle(node, self._settings):
            yield from self._end(name, RollStep.SKIPPED, why)
        elif name in self._settings.pool_of and not (record and record.launched_at < self._roll.memo.at):
            yield from self._end(name, RollStep.DONE, "it has no instance from before the roll")
        elif node.power is not Power.ON or (
            name in snapshot.ledger.repairs_of(NODE_REPAIR) and node.question
        ):
            return
        elif node.report is not None:
            yield self._drain_node(
                node, RollTurn(RollStep.DRAINING, record.id if record else None, node.report.boot)
            )
        elif snapshot.now - max(self._roll.memo.at, node.booted_at or 0) > SLOWEST_AGENT:
            yield from self._end(
                name, RollStep.FAILED, "no agent reports from it, so it could not be checked"
            )

    def advance(self, name: str) -> Iterator[Decision]:
        assert self._snapshot.scheduler
        node, memo = self._snapshot.scheduler.nodes.get(name), self._roll.turns[name]
        if node is None:
            yield from self._end(name, RollStep.SKIPPED, "the scheduler no longer lists it")
        elif node.understood and Target.of_node(name) not in self._snapshot.in_flight:
            turn = Topic.ROLL_TURN.read(memo)
            steps = {RollStep.DRAINING: self._drain, RollStep.REPLACING: self._replace}
            yield from steps.get(RollStep(turn.step), self._check)(node, memo, turn)

    def _drain(self, node: Node, memo: Memo, turn: RollTurn) -> Iterator[Decision]:
        assert self._snapshot.scheduler
        record = self._snapshot.ledger.backing.get(node.name)
        if turn.instance and not (record and record.id == turn.instance and node.power is Power.ON):
            yield from self._end(node.name, RollStep.DONE, "its instance has gone meanwhile")
        elif node.drain is None and self.halted:
            yield note(Forget(memo))
        elif not turn.drained and not obstacle(node, self._settings):
            yield self._drain_node(node, turn)  # the first call did not take
        elif not node.drained_for(Purpose.ROLLING):
            why = obstacle(node, self._settings) or "somebody has resumed it"
            yield from self._end(node.name, RollStep.SKIPPED, why)
        elif node.rebooting or node.down:
            yield note(self._turn(node.name, replace(turn, step=RollStep.CHECKING)))
        elif self.halted:
            target, why = Target.of_node(node.name), "the roll has ended before its turn"
            yield Action(Actions.RETURN.under(None), target, why, Resume(node))
        elif not self._snapshot.scheduler.is_idle(node):
            if not turn.drained:
                yield note(self._turn(node.name, replace(turn, drained=True)))
            jobs = counted(len(self._snapshot.scheduler.jobs_on(node.name)), "job")
            yield Report(
                "roll", Target.of_node(node.name), f"its turn in the roll has come, and waits for its {jobs}"
            )
        elif turn.instance:
            call = Retire(node, Purpose.RETIRING.reason(self._why))
            after = (self._turn(node.name, replace(turn, step=RollStep.REPLACING)),)
            yield self._action(Actions.REPLACE, node, call, after=after)
        else:
            checking = RollTurn(RollStep.CHECKING, boot=node.report.boot if node.report else turn.boot)
            before = (self._turn(node.name, checking), self._row(node, NodeRepairStep.REBOOT))
            after_call = (self._row(node, NodeRepairStep.REBOOTING),)
            yield self._action(Actions.REBOOT, node, Reboot(node), before=before, after=after_call)

    def _replace(self, node: Node, memo: Memo, turn: RollTurn) -> Iterator[Decision]:
        snapshot, record = self._snapshot, self._snapshot.ledger.backing.get(node.name)
        assert snapshot.scheduler
        limit, pool = (
            snapshot.scheduler.boot_timeout + _REPLACING_SECONDS,
            self._settings.pool_of.get(node.name),
        )
        fresh = record if record and record.id != turn.instance else None
        if snapshot.memo(Topic.RESTING, node.name) or (fresh and snapshot.memo(Topic.BOOT_FAILED, fresh.id)):
            yield from self._end(node.name, RollStep.FAILED, "its new instance never came up")
        elif fresh and node.power is Power.ON:
            yield from self._check_new_instance(node, fresh.id)
        elif node.drained_by_others or (record and not fresh and node.power is Power.ON and not node.drain):
            yield from self._end(node.name, RollStep.SKIPPED, "somebody has drained or resumed it")
        elif snapshot.now - memo.at > limit or snapshot.memo(Topic.POOL_STOPPED, pool or ""):
            why = f"its pool has stopped, or gave it no new instance within {duration(limit)}"
            yield from self._end(node.name, RollStep.FAILED, why)
        elif record is None and node.power is Power.OFF and node.drain is None and node.reachable:
            yield self._action(Actions.POWER_UP, node, PowerUp(node))

    def _check_new_instance(self, node: Node, instance: str) -> Iterator[Decision]:
        turn = self._turn(node.name, RollTurn(RollStep.CHECKING, instance))
        if node.drain:
            yield note(turn)
        else:
            after = (turn, self._row(node, NodeRepairStep.WATCH))
            yield self._action(Actions.DRAIN, node, Drain(node, self._reason), after=after)

    def _check(self, node: Node, memo: Memo, turn: RollTurn) -> Iterator[Decision]:
        alarm = next(
            (
                alert.why
                for alert in self._snapshot.ledger.alerts.values()
                if alert.needs_person and alert.target == node.name and alert.since >= memo.at
            ),
            None,
        )
        if node.drain and node.drained_for(Purpose.SET_ASIDE):
            yield from self._end(node.name, RollStep.FAILED, node.drain.unsigned.partition(": ")[2])
        elif node.drain and (alarm or node.power is not Power.ON):
            yield from self._end(node.name, RollStep.FAILED, alarm or node.drain.unsigned)
        elif node.drained_by_others and not node.misregistered:
            yield from self._end(node.name, RollStep.SKIPPED, "somebody has drained it")
        elif node.drain is None and (turn.instance or (node.report and node.report.boot != turn.boot)):
            yield from self._end(node.name, RollStep.DONE, "it is back in service")
        elif node.drain is None:
            yield from self._end(node.name, RollStep.SKIPPED, "somebody resumed it before it had rebooted")

    def _end(self, name: str, step: RollStep, why: str) -> Iterator[Decision]:
        self.halted |= step is RollStep.FAILED
        target = Target.of_node(name, pool=self._settings.pool_of.get(name))
        yield note(
            replace(self._turn(name, RollTurn(step)), text=why),
            target.event(self._snapshot.now, f"roll-{step}", why),
        )
        yield LookAgain(0)

    def _drain_node(self, node: Node, turn: RollTurn) -> Action:
        before, after = self._turn(node.name, turn), self._turn(node.name, replace(turn, drained=True))
        return self._action(Actions.DRAIN, node, Drain(node, self._reason), (before,), (after,))

    def _turn(self, name: str, turn: RollTurn) -> Memo:
        return Topic.ROLL_TURN.memo(name, self._snapshot.now, turn)

    def _row(self, node: Node, step: NodeRepairStep) -> Repair:
        """It names the boot as paid for: a roll is none of the node's repairs for the day."""
        boot, rebooted = node.report.boot if node.report else "unknown", step is not NodeRepairStep.WATCH
        repair = NodeRepair(ROLLING, charged_boot_id=boot, down_by_us=rebooted, booted_at=node.booted_at)
        return NODE_REPAIR.row(node.name, step, self._snapshot.now, self._snapshot.now, repair)

    def _action(
        self,
        what: ActionType,
        node: Node,
        call: NodeCall,
        before: tuple[Write, ...] = (),
        after: tuple[Write, ...] = (),
    ) -> Action:
        target = target_of(self._snapshot, self._settings, node.name)
        return Action(what.under(ORDER), target, self._why, call, before, after)
