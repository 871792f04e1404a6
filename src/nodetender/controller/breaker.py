"""Many conclusions drawn from absence at once say more about our eyes than about the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nodetender.model.decisions import CLUSTER, Action, Inference, Report
from nodetender.model.records import Memo, Spending, Topic, Write
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings
from nodetender.text import duration

_WINDOW = 300


@dataclass
class Ruling:
    allowed: list[Action]
    held: list[Action] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)


def review(actions: Sequence[Action], snapshot: Snapshot, settings: Settings) -> Ruling:
    """Holds back only what was inferred. Whatever a provider has confirmed goes on at full speed."""
    tripped = snapshot.memo(Topic.BREAKER)
    if not tripped and snapshot.memo(Topic.BREAKER_RESET):
        return Ruling(list(actions))  # a person has just looked at these very conclusions
    # A call that failed and is tried again is still the one conclusion.
    fresh = [a for a in actions if a.inference and (a.name, str(a.target)) not in snapshot.ledger.attempts]
    tallies = []
    for inference in Inference:
        if tripped is None and (count := sum(action.inference is inference for action in fresh)):
            tallies.append(tally := _tally(snapshot, inference, count))
            tripped = _trip(snapshot, settings, inference, len(tally.times))
    if tripped is None:
        return Ruling(list(actions), writes=list(tallies))
    why = f"the breaker has tripped: {tripped.text}. If that is right, run `nodetender reset-breaker`"
    return Ruling(
        allowed=[action for action in actions if action.inference is None],
        held=[action for action in actions if action.inference is not None],
        reports=[Report("breaker", CLUSTER, why, needs_person=True)],
        writes=[] if snapshot.memo(Topic.BREAKER) else [tripped],
    )


def _tally(snapshot: Snapshot, inference: Inference, count: int) -> Spending:
    name, now = f"instances {inference}", snapshot.now
    return Spending(name, (*snapshot.uses_of(name, _WINDOW), *[now] * count), now + _WINDOW)


def _trip(snapshot: Snapshot, settings: Settings, inference: Inference, count: int) -> Memo | None:
    limits = settings.breaker
    most = limits.max_vanished if inference is Inference.VANISHED else limits.max_orphans
    if count <= max(most, limits.max_share * len(snapshot.ledger.instances)):
        return None
    text = f"{count} instances seem to have {'vanished' if inference is Inference.VANISHED else 'no node'}"
    return Memo(Topic.BREAKER, "", snapshot.now, text=f"{text} within {duration(_WINDOW)}")
