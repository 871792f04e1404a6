"""Writing to the ledger, and logging each event that is written."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodetender.hostlists import fold
from nodetender.ledger.store import Ledger
from nodetender.model.decisions import TargetKind
from nodetender.model.records import Event, Outcome, Write
from nodetender.redaction import harmless
from nodetender.text import first_few

log = logging.getLogger("nodetender")

_MOST_NAMED = 10


class EventLog:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def commit(self, writes: Sequence[Write]) -> None:
        self._ledger.write(writes)
        alike: dict[tuple[str, ...], list[Event]] = defaultdict(list)
        for event in writes:
            if isinstance(event, Event):
                alike[event.action, event.kind, event.why, event.outcome, event.detail].append(event)
        for events in alike.values():
            first, targets = events[0], [event.target for event in events]
            bad = first.needs_person or first.outcome in (Outcome.FAILED, Outcome.UNKNOWN)
            fields = {
                "action": first.action,
                "kind": first.kind,
                "targets": targets,
                "outcome": first.outcome,
            }
            level = logging.WARNING if bad else logging.INFO
            if log.isEnabledFor(level):
                log.log(level, "%s", sentence(first, targets), extra={"fields": fields})


def sentence(event: Event, targets: Iterable[str] = ()) -> str:
    """An event on one line, standing for all of `targets` if there are several."""
    names = list(dict.fromkeys(targets)) or [event.target]
    named = fold(names) if event.kind == TargetKind.NODE and len(names) > 1 else first_few(names, _MOST_NAMED)
    subject = (
        named
        if event.kind in (TargetKind.NODE, TargetKind.CLUSTER, TargetKind.FILE)
        else f"{event.kind} {named}"
    )
    plain = event.outcome in (Outcome.DONE, Outcome.NOTED, Outcome.REPORTED)
    remark = ": ".join(filter(None, ("" if plain else event.outcome, event.detail)))
    return harmless(f"{event.action} {subject}: {event.why}" + (f" -- {remark}" if remark else ""))
