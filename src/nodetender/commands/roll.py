"""`roll`: giving the controller the order, following its progress, and cancelling it."""

import time
from collections.abc import Iterator
from dataclasses import replace

from nodetender import hostlists
from nodetender.commands.controls import names_in
from nodetender.commands.guarded import look_in_full, refusal_of, require_listed
from nodetender.errors import NodetenderError
from nodetender.hooks.wake import wake
from nodetender.ledger.opening import open_for_reading, open_for_writing
from nodetender.model.actions import ORDER, Actions
from nodetender.model.decisions import Action, Target
from nodetender.model.records import Forget, Outcome
from nodetender.model.state import RollOrder, Topic
from nodetender.rules.rolls import ROLL, Roll, obstacle
from nodetender.settings.tables import Settings

_POLL_SECONDS = 2


def begin_roll(settings: Settings, nodes: str, at_once: int, who: str) -> dict[str, str]:
    """Gives the nodes that will be skipped unless they change before their turn, and why."""
    names = names_in(nodes)
    snapshot, view = look_in_full(settings)
    require_listed(names, view)
    if settings.scheduler.kind != "slurm":
        raise NodetenderError("nothing was done: a roll needs Slurm")
    unfit = {name: why for name in names if (why := obstacle(view.nodes[name], settings))}
    drains = (
        Action(Actions.DRAIN.under(ORDER), Target.of_node(name), "") for name in names if name not in unfit
    )
    for name, why in (unfit if len(unfit) == len(names) else refusal_of(drains, snapshot, settings)).items():
        raise NodetenderError(f"nothing was done: cannot roll {name}: {why}")
    order, now = RollOrder(hostlists.fold(names), at_once), time.time()
    with open_for_writing(settings) as ledger:
        rows = ledger.view()
        if (earlier := Roll.of(rows)) and not earlier.is_over:
            why = f"a roll is under way ({earlier.progress}); `nodetender roll --cancel` ends it"
            raise NodetenderError(f"nothing was done: {why}")
        old = (
            memo
            for topic in (Topic.ROLL_TURN, Topic.ROLL_ENDED)
            for memo in rows.memos.get(topic, {}).values()
        )
        event = ROLL.event(
            now, Actions.ROLL.name, f"{who} asked: {order.nodes}, {at_once} at once", Outcome.DONE
        )
        ledger.write([*map(Forget, old), Topic.ROLL.memo("", now, order, text=who), event])
    wake()
    return unfit


def cancel_roll(settings: Settings, who: str) -> Roll | None:
    """The roll as it stood, unless there was none to cancel or to close."""
    with open_for_writing(settings) as ledger:
        roll = Roll.of(ledger.view())
        if roll is None or roll.order.cancelled or (roll.is_over and not roll.failure):
            return None
        cancelled = Topic.ROLL.memo(
            "", roll.memo.at, replace(roll.order, cancelled=True), text=roll.memo.text
        )
        ledger.write(
            [cancelled, ROLL.event(time.time(), Actions.CANCEL_ROLL.name, f"{who} asked", Outcome.DONE)]
        )
    wake()
    return roll


def read_roll(settings: Settings) -> Roll | None:
    with open_for_reading(settings) as ledger:
        return Roll.of(ledger.view())


def follow_roll(settings: Settings) -> Iterator[Roll]:
    """The roll each time it has moved on, until it is over or another has begun."""
    last: Roll | None = None
    while (roll := read_roll(settings)) and (last is None or roll.memo.at == last.memo.at):
        if last is None or roll.steps != last.steps or roll.is_over:
            yield (last := roll)
        if roll.is_over:
            return
        time.sleep(_POLL_SECONDS)
