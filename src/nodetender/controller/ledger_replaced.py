"""What a controller writes first in a ledger that was deleted, replaced or restored under it."""

from collections.abc import Iterator

from nodetender.hostlists import fold
from nodetender.ledger.queries import REPLACED
from nodetender.model.decisions import CLUSTER
from nodetender.model.records import Event, Memo, Topic
from nodetender.model.snapshot import LedgerView


def orders_lost(old: LedgerView, new: LedgerView, now: float) -> Iterator[Memo]:
    """The pause and the ignored nodes that were in force, unless the new ledger has a later word on them."""
    for topic in (Topic.PAUSED, Topic.IGNORED):
        for subject, memo in old.memos.get(topic, {}).items():
            there = new.memos.get(topic, {}).get(subject)
            if (memo.until is None or memo.until > now) and (there is None or there.at < memo.at):
                yield memo


def replacement(what: str, kept: list[Memo], now: float) -> Event:
    why = f"{what}; the controller goes on with what is there now, and takes the rest from the live cluster"
    if any(memo.topic == Topic.PAUSED for memo in kept):
        why += "; it is still paused"
    if ignored := [memo.subject for memo in kept if memo.topic == Topic.IGNORED]:
        why += f"; it still ignores {fold(ignored)}"
    return CLUSTER.event(now, REPLACED, why, needs_person=True)


def reopening(what: str, now: float) -> Event:
    return CLUSTER.event(now, "ledger-reopened", f"{what}; it is open again, and nothing was lost")
