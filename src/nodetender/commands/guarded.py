"""What the commands that change nodes share: one complete look, the guard's word, and the event log."""

import time
from collections.abc import Iterable, Sequence

from nodetender import hostlists
from nodetender.controller import guard
from nodetender.controller.deciding import UNREADABLE
from nodetender.controller.loop import look_once
from nodetender.errors import NodetenderError, UsageError
from nodetender.hooks.wake import wake
from nodetender.ledger.opening import open_for_writing
from nodetender.model.calls import NodeCall
from nodetender.model.decisions import Action
from nodetender.model.ports import OVERTAKEN
from nodetender.model.records import Outcome, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.tables import Settings


class Overtaken(NodetenderError):
    """A node changed between the look and the call, and was left as it is."""


def look_in_full(settings: Settings) -> tuple[Snapshot, SchedulerView]:
    """Raises NodetenderError unless the scheduler and every provider answered."""
    decided = look_once(settings)
    snapshot = decided.snapshot
    unread = [r.in_words for r in decided.verdict.reports if r.name == UNREADABLE]
    unread += [f"provider {name} lists only part" for name, p in snapshot.providers.items() if not p.counted]
    if unread or snapshot.scheduler is None:
        why = unread[0] if unread else "the scheduler did not answer"
        raise NodetenderError(f"nothing was done: {why}")
    return snapshot, snapshot.scheduler


def require_listed(names: Sequence[str], view: SchedulerView) -> None:
    if unknown := [name for name in names if name not in view.nodes]:
        raise UsageError(f"the scheduler has no node {hostlists.fold(unknown)}")


def refusal_of(actions: Iterable[Action], snapshot: Snapshot, settings: Settings) -> dict[str, str]:
    """Why the guard would not let the controller do that, for each target that it would not."""
    actions = list(actions)
    verdict = guard.review(actions, (), snapshot, settings)
    off = {
        a.target.name: f'[repairs] {a.repair} is "off"'
        for a in actions
        if settings.repairs.mode(a.repair) == "off"
    }
    # A command sends no probe, so what waits for one is refused.
    probing, refused = (
        {r.action.target.name: r.in_words for r in rs} for rs in (verdict.probing, verdict.refused)
    )
    return probing | off | refused


def carry_out(actions: Sequence[Action], snapshot: Snapshot, settings: Settings) -> None:
    """Make their calls to the scheduler if the guard agrees, record that, and have the controller look."""
    for name, why in refusal_of(actions, snapshot, settings).items():
        raise NodetenderError(f"{name} was left as it is: {why}")
    errors = _make_calls(actions, settings)
    for action in actions:
        if error := errors.get(action.target.name):
            kind = Overtaken if error == OVERTAKEN else NodetenderError
            raise kind(f"could not {action.name} {action.target.name}: {error}")


def perform(actions: Sequence[Action], snapshot: Snapshot, settings: Settings) -> dict[str, str]:
    """Likewise, but one node's refusal or failure holds up no other. Gives those, by node."""
    refused = refusal_of(actions, snapshot, settings)
    return refused | _make_calls([each for each in actions if each.target.name not in refused], settings)


def _make_calls(actions: Sequence[Action], settings: Settings) -> dict[str, str]:
    calls = {action.target.name: action.call for action in actions if isinstance(action.call, NodeCall)}
    with open_for_writing(settings) as ledger:
        ledger.write(write for action in actions for write in action.before)
        errors = dict(zip(calls, make_scheduler(settings).perform(list(calls.values())), strict=True))
        writes: list[Write] = []
        for action in actions:
            error = errors.get(action.target.name)
            writes.append(action.event(time.time(), Outcome.FAILED if error else Outcome.DONE, error or ""))
        ledger.write(writes)
    wake()
    return {name: error for name, error in errors.items() if error}
