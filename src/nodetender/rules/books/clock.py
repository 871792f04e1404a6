"""After the clock was set back, the ledger holds times that are still to come.

Whatever waits for a later reading, or for a pause to end, would wait for as long as the jump.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from nodetender.model.decisions import Note, note
from nodetender.model.records import Attempt, InstanceRecord, Launch, Repair
from nodetender.model.snapshot import CLOCK_SLACK, Snapshot
from nodetender.settings.root import Settings

R = TypeVar("R", InstanceRecord, Launch, Attempt, Repair)


def bring_times_back(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    ledger, now = snapshot.ledger, snapshot.now
    limit = now + CLOCK_SLACK
    for record in ledger.instances.values():
        if max(record.recorded_at, record.orphan_since or 0, record.terminate_at or 0) > limit:
            yield note(_by(now, record, "recorded_at", "missing_since", "orphan_since", "terminate_at"))
    for launch in ledger.launches.values():
        if max(launch.sent_at, launch.answered_at or 0) > limit:
            yield note(_by(now, launch, "sent_at", "answered_at"))
    yield from (note(_by(now, attempt, "at")) for attempt in ledger.attempts.values() if attempt.at > limit)
    for row in (row for rows in ledger.repairs.values() for row in rows.values() if row.stepped_at > limit):
        yield note(_by(now, row, "started_at", "stepped_at"))
    for memo in (memo for memos in ledger.memos.values() for memo in memos.values() if memo.at > limit):
        yield note(replace(memo, at=now, until=memo.until and now + memo.until - memo.at))


def _by(now: float, record: R, *names: str) -> R:
    late = [name for name in names if (getattr(record, name) or 0) > now]
    return replace(record, **dict.fromkeys(late, now))  # type: ignore[arg-type]
