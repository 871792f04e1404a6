"""A launch whose outcome is unknown is resolved, never replaced: by a listing, or by its own token."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.hostlists import fold
from nodetender.model.calls import Resend
from nodetender.model.decisions import Action, Decision, LookAgain, Target, note
from nodetender.model.instances import SLOWEST_LISTING, Refusal
from nodetender.model.nodes import Power
from nodetender.model.records import Launch, Outcome, Topic
from nodetender.model.snapshot import Snapshot
from nodetender.rules.pools import supply
from nodetender.settings.root import Settings

_PAUSE_AFTER_UNKNOWN = 10  # the first call may still be at work
_PAUSE_AFTER_THROTTLED = 1
_LONGEST_PAUSE = 60
_MOST_TRIES = 5


def resolve_launches(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for launch in snapshot.ledger.launches.values():
        if Target.of_launch(launch) not in snapshot.in_flight:
            yield from _resolve(snapshot, settings, launch)


def _resolve(snapshot: Snapshot, settings: Settings, launch: Launch) -> Iterator[Decision]:
    backing, now = snapshot.ledger.backing, snapshot.now
    unseen = [node for node in launch.nodes if node not in backing or backing[node].token != launch.token]
    if not unseen:
        why = f"the provider lists all that was launched for {fold(launch.nodes)}"
        event = Target.of_pool(launch.pool).event(now, "launch", why, Outcome.DONE)
        yield note(replace(launch, outcome=Outcome.DONE, open=False), event)
        return
    last_heard = max(launch.sent_at, launch.answered_at or 0)
    throttled = launch.outcome == Refusal.THROTTLED
    listed_since = any(r.began_at > last_heard for r in snapshot.provider(launch.provider).readings)
    if (
        snapshot.scheduler is None
        or launch.provider not in settings.providers
        or not (throttled or listed_since)
    ):
        return
    nodes = (snapshot.node(name) for name in unseen if name in settings.pool_of)
    wanted = any(node and node.power is Power.WANTED for node in nodes)
    if not wanted or snapshot.memo(Topic.POOL_STOPPED, launch.pool):
        if now - last_heard >= SLOWEST_LISTING:  # whatever turns up later is an orphan
            why = f"nothing came of the launch for {fold(unseen)}"
            yield note(replace(launch, open=False), Target.of_pool(launch.pool).event(now, "gave-up", why))
    elif not throttled and launch.tries >= _MOST_TRIES:
        why = f"{launch.tries} calls in a row to launch {fold(unseen)} failed without a known error"
        yield note(supply.stop(snapshot, launch.pool, why), replace(launch, tries=1))
    else:
        pause = _PAUSE_AFTER_THROTTLED if throttled else _PAUSE_AFTER_UNKNOWN
        wait = last_heard + min(pause * 2 ** min(launch.tries - 1, 6), _LONGEST_PAUSE) - now
        yield LookAgain(wait, launch.provider) if wait > 0 else _resend(launch, now)


def _resend(launch: Launch, now: float) -> Action:
    sent = replace(launch, sent_at=now)
    why = f"it is not known what became of the launch for {fold(launch.nodes)}"
    target = Target.of_launch(launch)
    return Action("resend", target, why, "launches", Resend(sent), (sent,), continues=True, patience=None)
