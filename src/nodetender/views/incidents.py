"""Incidents: from the moment a node went wrong until it and its jobs were back.

The ledger stores none. They are cut from the events of a node and of the jobs that it interrupted.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodetender.ledger import queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.decisions import TargetKind
from nodetender.model.records import Event, Outcome
from nodetender.views.sentences import Moment, in_turn, moment

_FOR_A_PERSON = ("left-out", "misregistered", "quarantined")  # these are over when one has returned the node
_BEGINNINGS = (
    "boot-failed",
    "clear-jobs",
    "down",
    "drain",
    "drained",
    "fence",
    "interrupted",
    "presume-lost",
    *_FOR_A_PERSON,
)
_ENDINGS = ("launch", "park", "reopen", "return", "up")
_LEAD_SECONDS = 60
_QUIET_SECONDS = 86400  # trouble after so long a silence is new trouble
_MOST_EVENTS = 500


@dataclass(frozen=True, slots=True)
class Incident:
    id: int  # of its first event
    node: str
    at: float
    cause: str
    node_back_at: float | None
    jobs: tuple[str, ...]  # interrupted
    recoveries: tuple[float, ...]  # seconds, for those that ran again
    moments: tuple[Moment, ...]


def recent_incidents(ledger: Ledger, most: int) -> list[Incident]:
    """The newest first."""
    beginnings = queries.events(ledger, Selection(actions=_BEGINNINGS), last=most * 20)
    nodes = list(dict.fromkeys(event.node for event in reversed(beginnings.values()) if event.node))[:most]
    cuts = [
        (node, cut)
        for node in nodes
        for cut in _cut(queries.events(ledger, Selection(nodes=[node]), last=_MOST_EVENTS))
    ]
    cuts.sort(key=lambda pair: -min(pair[1]))
    return [_incident(ledger, node, cut) for node, cut in cuts[:most]]


def incident(ledger: Ledger, number: int) -> Incident | None:
    first = queries.events(ledger, after=number - 1, first=1).get(number)
    if first is None or first.node is None:
        return None
    events = queries.events(ledger, Selection(nodes=[first.node]), after=number - 1, first=_MOST_EVENTS)
    cut = next(_cut(events), {})
    return _incident(ledger, first.node, cut) if number in cut else None


def _cut(events: Mapping[int, Event]) -> Iterator[dict[int, Event]]:
    """The events of one node, as one run for each incident."""
    run: dict[int, Event] = {}
    lead: dict[int, Event] = {}  # the end of an instance, which is seen before anything is made of it
    latest = 0.0
    for number, event in events.items():
        if run and event.at - latest > _QUIET_SECONDS:
            yield run
            run = {}
        latest = event.at
        if run:
            run[number] = event
            if _ends(event):
                yield run
                run = {}
        elif event.action in _BEGINNINGS and event.outcome != Outcome.CLEARED:
            run = {n: e for n, e in lead.items() if event.at - e.at < _LEAD_SECONDS} | {number: event}
            lead = {}
        else:
            lead = {number: event} if event.action == "ended" else {}
    if run:
        yield run


def _ends(event: Event) -> bool:
    if event.outcome == Outcome.CLEARED:
        return event.action in _FOR_A_PERSON
    taken = event.outcome in (Outcome.DONE, Outcome.NOTED)
    return taken and event.kind == TargetKind.NODE and event.action in _ENDINGS


def _incident(ledger: Ledger, node: str, cut: Mapping[int, Event]) -> Incident:
    jobs = list(dict.fromkeys(e.target for e in cut.values() if e.action == "interrupted"))
    events = {number: event for number, event in cut.items() if event.job is None or event.job in jobs}
    waiting, recoveries = set(jobs), []
    later = queries.events(ledger, Selection(jobs=jobs), after=min(cut), first=_MOST_EVENTS) if jobs else {}
    for number, event in later.items():
        if event.job in waiting:
            events[number] = event
            if event.action == "recovered":
                waiting.remove(event.job)
                recoveries.append(event.facts.get("seconds", 0))
    first, last = cut[min(cut)], cut[max(cut)]
    return Incident(
        id=min(cut),
        node=node,
        at=first.at,
        cause=moment(first).text,
        node_back_at=last.at if _ends(last) else None,
        jobs=tuple(jobs),
        recoveries=tuple(recoveries),
        moments=tuple(in_turn(events[number] for number in sorted(events))),
    )
