"""`return`: have nodes inspected and checked, and resume those that pass, whoever drained them."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nodetender.commands.controls import names_in
from nodetender.commands.guarded import look_in_full, perform, require_listed
from nodetender.ledger.opening import open_for_writing
from nodetender.model.actions import ORDER, Actions, ActionType
from nodetender.model.calls import Ask, NodeCall, Resume
from nodetender.model.decisions import Action, Target
from nodetender.model.findings import BURN_IN, is_hardware
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, Memo
from nodetender.model.reports import Health, Question, Task
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import NODE_REPAIR, NodeRepair, Topic
from nodetender.rules.lemons import fresh_start, tally_of
from nodetender.rules.node_context import answer_seconds
from nodetender.rules.node_faults import health_of
from nodetender.rules.node_repair import NO_BURN_IN, against_return, checks_passed
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.tables import Settings
from nodetender.text import duration

_POLL_SECONDS = 2
_CLAIM_SECONDS = 120  # for which the controller leaves a node to us; renewed while we wait


@dataclass(frozen=True, slots=True)
class Returned:
    node: str
    in_service: bool
    why: str


def return_nodes(
    settings: Settings, nodes: str, who: str, waiting: Callable[[Sequence[str], float], None]
) -> Iterator[Returned]:
    """Each node's outcome, as it comes. `waiting` is told which agents are asked, and how long they have."""
    names = names_in(nodes)
    snapshot, view = look_in_full(settings)
    require_listed(names, view)
    order, to_ask = _Order(settings, snapshot, who), []
    for node in (view.nodes[name] for name in names):
        if node.understood and not (node.drain or order.is_lemon(node.name)):
            yield Returned(node.name, True, "it was not drained")
        elif why := order.obstacle(node):
            yield Returned(node.name, False, why)
        else:
            to_ask.append(node)
    yield from order.resume(
        [(n, "it is off, and has no machine to inspect") for n in to_ask if not n.powered]
    )
    if to_ask := [node for node in to_ask if node.powered]:
        yield from order.inspect(to_ask, waiting)


class _Order:
    def __init__(self, settings: Settings, snapshot: Snapshot, who: str) -> None:
        self._settings, self._snapshot, self._who = settings, snapshot, who

    def is_lemon(self, name: str) -> bool:
        limits, snapshot = self._settings.lemons, self._snapshot
        return tally_of(snapshot.memo(Topic.NODE_RECORD, name), limits, snapshot.now).makes_a_lemon(limits)

    def obstacle(self, node: Node) -> str | None:
        gone = node.power is Power.OFF and node.elastic and node.name not in self._snapshot.ledger.backing
        obstacles = {
            "its state is not known": not node.understood,
            "it is in a maintenance reservation": node.in_maintenance,
            "it has less than the scheduler's configuration promises": node.misregistered and not gone,
            "it is being rebooted": node.rebooting,
            "it is not powered up, so it cannot be inspected": node.power is not Power.ON and not gone,
            "it does not respond": not node.reachable and not gone,
            "it is about to be powered down": node.leaving and not gone,
            "no agent has reported from it. Is nodetender-agent on it?": node.report is None and not gone,
            "it must pass a burn-in, which waits for its jobs to end": self._needs_burn_in(node)
            and node.busy,
        }
        return next((why for why, holds in obstacles.items() if holds), None)

    def inspect(
        self, nodes: Sequence[Node], waiting: Callable[[Sequence[str], float], None]
    ) -> Iterator[Returned]:
        now = time.time()
        tasks = {node.name: Task.BURN_IN if self._needs_burn_in(node) else None for node in nodes}
        limit = max(answer_seconds(self._settings, task) for task in tasks.values())
        asks = {n.name: Ask(n, Question.at(now, kill=False, task=tasks[n.name])) for n in nodes}
        try:
            self._claim(list(asks))
            errors = self._perform(Actions.ASK, [(call, "to be returned") for call in asks.values()])
            yield from (Returned(name, False, error) for name, error in errors.items())
            if asked := {name: call for name, call in asks.items() if name not in errors}:
                waiting(list(asked), limit)
            yield from self._await(asked, limit)
        finally:
            with open_for_writing(self._settings) as ledger:
                ledger.write(Forget(Memo(Topic.RETURNING, name, now)) for name in asks)

    def resume(self, passed: Sequence[tuple[Node, str]]) -> Iterator[Returned]:
        """A lemon that is in service has only its record cleared."""
        errors = self._perform(Actions.RETURN, [(Resume(node), why) for node, why in passed if node.drain])
        with open_for_writing(self._settings) as ledger:
            forgiven = (
                node.name for node, _ in passed if node.name not in errors and self.is_lemon(node.name)
            )
            ledger.write(fresh_start(name, time.time()) for name in forgiven)
        yield from (Returned(n.name, n.name not in errors, errors.get(n.name, why)) for n, why in passed)

    def _await(self, asked: dict[str, Ask], limit: float) -> Iterator[Returned]:
        scheduler = make_scheduler(self._settings)
        began = claimed_at = time.monotonic()
        while asked and time.monotonic() - began < limit:
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - claimed_at > _CLAIM_SECONDS / 2:
                self._claim(list(asked))
                claimed_at = time.monotonic()
            nodes, passed = scheduler.read_some(list(asked)).nodes, []
            for node in (nodes[name] for name in list(asked) if name in nodes and nodes[name].understood):
                call, health = asked[node.name], health_of(node)
                assert call.question
                if _reason(node) != _reason(call.node):
                    why = "somebody has drained it anew" if node.drain else "somebody has resumed it"
                    yield Returned(node.name, node.drain is None, why)
                elif health and health.answers == call.question.id:
                    if why := self._objection(node, health, call.question):
                        yield Returned(node.name, False, why)
                    else:
                        passed.append((node, f"it is clean{checks_passed(health)}"))
                else:
                    if node.question != call.question:  # the controller was asking too, just as we began
                        scheduler.perform([Ask(node, call.question)])
                    continue
                del asked[node.name]
            if passed:
                self._snapshot, _ = look_in_full(self._settings)
                yield from self.resume(passed)
        yield from (
            Returned(name, False, f"its agent has not answered in {duration(limit)}") for name in asked
        )

    def _objection(self, node: Node, health: Health, question: Question) -> str:
        report = node.current_report
        if report and report.notice and report.notice.deadline:
            return f"it has had a notice ({report.notice.kind}), and is about to go"
        if why := against_return(health, self._settings, self._repair(node).subjects):
            return why
        if question.task and BURN_IN not in health.passed:
            return NO_BURN_IN
        return ""

    def _repair(self, node: Node) -> NodeRepair:
        row = self._snapshot.ledger.repairs_of(NODE_REPAIR).get(node.name)
        return NODE_REPAIR.read_if_whole(row) or NodeRepair()

    def _needs_burn_in(self, node: Node) -> bool:
        """What a node was set aside for is no longer known, so it may have been its hardware."""
        hardware = node.drained_for(Purpose.SET_ASIDE) or any(map(is_hardware, self._repair(node).findings))
        return bool(self._settings.health.burn_in and node.drain and node.powered and hardware)

    def _claim(self, names: Sequence[str]) -> None:
        now = time.time()
        with open_for_writing(self._settings) as ledger:
            ledger.write(Memo(Topic.RETURNING, name, now, now + _CLAIM_SECONDS) for name in names)

    def _perform(self, what: ActionType, calls: Sequence[tuple[NodeCall, str]]) -> dict[str, str]:
        actions = [
            Action(
                what.under(ORDER),
                Target.of_node(c.node.name),
                f"{self._who} asked: {why}",
                c,
                retry_delay=None,
            )
            for c, why in calls
        ]
        return perform(actions, self._snapshot, self._settings) if actions else {}


def _reason(node: Node) -> str | None:
    return node.drain.text if node.drain else None
