"""`remove`: drain pool nodes, take their jobs off them, and leave their instances to the controller."""

import logging
import time
from collections.abc import Callable, Sequence

from nodetender import hostlists
from nodetender.agent.config import AgentConfig
from nodetender.commands.evacuate import HandEvacuation
from nodetender.commands.guarded import carry_out, look_in_full, refusal_of
from nodetender.errors import NodetenderError, UsageError
from nodetender.ledger.opening import open_for_reading
from nodetender.model.actions import Actions, ActionType
from nodetender.model.calls import Drain, MarkDown, NodeCall, PowerDown
from nodetender.model.decisions import Action, Target
from nodetender.model.jobs import Job
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.ports import SchedulerError
from nodetender.model.records import Write
from nodetender.rules.interruptions import interrupt_jobs
from nodetender.rules.stopped_instances import is_kept
from nodetender.rules.terminations import removal
from nodetender.settings.tables import Settings

log = logging.getLogger(__name__)


class Removal:
    """Creating one changes nothing, and raises NodetenderError unless every node can be removed."""

    def __init__(self, settings: Settings, config: AgentConfig, names: Sequence[str], who: str) -> None:
        if strangers := _strangers(settings, names):
            raise UsageError(f"{hostlists.fold(strangers)}: in no pool, so not nodetender's to remove")
        self._settings, self._config, self._why = settings, config, f"removed by {who}"
        self._snapshot, self._view = look_in_full(settings)
        nodes = [node for name in names if (node := self._snapshot.node(name))]
        if unknown := {*names} - {node.name for node in nodes}:
            raise NodetenderError(f"nothing was done: the state of {hostlists.fold(unknown)} is not known")
        self.begun = False  # the nodes have been drained
        self._agreed: set[str] = set()  # the jobs that may be interrupted
        self.nodes = [node.name for node in nodes if node.powered or self._has_kept_instance(node)]
        self.off = [node.name for node in nodes if node.name not in self.nodes]
        self._instances = {name: self._snapshot.ledger.backing.get(name) for name in self.nodes}
        refused = refusal_of(
            (self._action(Actions.REMOVE, name) for name in self.nodes), self._snapshot, settings
        )
        for node in self._current(Power.ON):
            if self._instances[node.name] is None:
                refused[node.name] = "its provider lists no instance for it"
        for name, why in refused.items():
            raise NodetenderError(f"nothing was done: cannot remove {name}: {why}")

    def run(self, within: float, consent: Callable[[Sequence[Job]], None]) -> None:
        """`consent` is shown each job before it is interrupted, and raises to refuse."""
        self._ask(consent)
        self._look()  # the person may have thought for long
        reason = Purpose.BY_HAND.reason(self._why)
        self._make(
            Actions.DRAIN_REMOVED, [Drain(node, reason) for node in self._current(Power.ON) if not node.drain]
        )
        self.begun = True
        self._look()
        self._ask(consent)  # for those that started meanwhile
        self._evacuate(within)
        self._look()
        left = [n for n in self._current(Power.ON, Power.POWERING_UP) if self._must_go_down(n)]
        self._ask(consent)
        self._make(
            Actions.DOWN_REMOVED, [MarkDown(node, node.drain.text if node.drain else reason) for node in left]
        )
        if left:
            self._look()
            self._make(
                Actions.POWER_DOWN_REMOVED,
                [PowerDown(node) for node in self._current(Power.POWERING_UP) if node.down],
            )
        wishes = [self._action(Actions.REMOVE, name, *self._wish(name)) for name in self.nodes]
        carry_out(wishes, self._snapshot, self._settings)

    def _has_kept_instance(self, node: Node) -> bool:
        record = self._snapshot.ledger.backing.get(node.name)
        return record is not None and is_kept(self._snapshot, self._settings, record)

    def _ask(self, consent: Callable[[Sequence[Job]], None]) -> None:
        nodes = self._current(Power.ON, Power.POWERING_UP)
        jobs = {job.id: job for node in nodes for job in self._view.jobs_on(node.name)}
        if new := [job for job in jobs.values() if job.id not in self._agreed]:
            consent(new)
            self._agreed.update(jobs)

    def _evacuate(self, within: float) -> None:
        busy = [node.name for node in self._current(Power.ON) if not self._view.is_idle(node)]
        try:
            if busy:
                HandEvacuation(self._config, busy, within).run()
        except SchedulerError:
            raise
        except NodetenderError as left:
            log.info("%s", left)

    def _must_go_down(self, node: Node) -> bool:
        """True if it must be marked down, to end jobs that would not leave or to give up its boot."""
        if node.power is Power.ON and node.drain is None:
            raise NodetenderError(
                f"{node.name} has been resumed, so no node was removed; the others stay drained"
            )
        return node.power is Power.POWERING_UP or not self._view.is_idle(node)

    def _wish(self, name: str) -> list[Write]:
        record = self._instances[name] or self._snapshot.ledger.backing.get(name)  # launched meanwhile
        return [removal(name, record, self._why, time.time())] if record else []

    def _look(self) -> None:
        self._snapshot, self._view = look_in_full(self._settings)

    def _current(self, *powers: Power) -> list[Node]:
        """The nodes that are still the machines that were meant: a name may have been reused meanwhile."""
        backing = self._snapshot.ledger.backing
        same = (
            name
            for name, meant in self._instances.items()
            if meant is None or (name in backing and backing[name].key == meant.key)
        )
        return [node for name in same if (node := self._snapshot.node(name)) and node.power in powers]

    def _make(self, what: ActionType, calls: Sequence[NodeCall]) -> None:
        actions = []
        for call in calls:
            node, record = call.node.name, self._instances[call.node.name]
            jobs = interrupt_jobs(self._snapshot, node, record) if isinstance(call, MarkDown) else ()
            actions.append(self._action(what, node, *jobs, call=call))
        if actions:
            carry_out(actions, self._snapshot, self._settings)

    def _action(self, what: ActionType, node: str, *before: Write, call: NodeCall | None = None) -> Action:
        target = Target.of_node(node, self._instances[node], self._settings.pool_of.get(node))
        agreed = frozenset(self._agreed)
        return Action(what, target, self._why, call, before, consent=agreed, retry_delay=None)


def _strangers(settings: Settings, names: Sequence[str]) -> list[str]:
    """The names that are in no pool and have no instance of ours."""
    if outside := [name for name in names if name not in settings.pool_of]:
        with open_for_reading(settings) as ledger:
            backing = ledger.view().backing
        return [name for name in outside if name not in backing]
    return []
