"""Incidents as they are told: what happened to the node and to each job, and what was done in between."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nodetender.errors import NodetenderError
from nodetender.ledger import incident_queries, queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.actions import Actions
from nodetender.model.incidents import PLANNED, Ending, Fate, what_happened
from nodetender.model.instances import PREEMPTED
from nodetender.model.records import Event, Incident, LostRun, Outcome
from nodetender.text import counted, duration, local_time
from nodetender.views.sentences import Moment, Tone, full_stop, in_turn, without_fault

_MOST_STEPS = 500
_AT_ONCE = 2  # seconds
_TOLD_BY_ROWS = ("interrupted", "recovered")  # and with their true times
# Done, these add nothing to the steps around them.
_ASIDES = tuple(
    each.name
    for each in (Actions.NOTE_INTERRUPTED, Actions.TELL, Actions.PROMPT, Actions.ASK, Actions.WITHDRAW)
)


class NoIncident(NodetenderError):
    pass


@dataclass(frozen=True, slots=True)
class IncidentReport:
    """An incident with every run that it hit."""

    incident: Incident
    runs: tuple[LostRun, ...]

    @property
    def planned(self) -> bool:
        return self.incident.cause in PLANNED

    @property
    def headline(self) -> str:
        incident = self.incident
        said = what_happened(incident.node, incident.cause)
        adds = incident.detail and incident.detail not in (PREEMPTED, incident.cause)
        return full_stop(f"{said}: {incident.detail}" if adds else said)

    @property
    def node_seconds_lost(self) -> float:
        return sum(run.node_seconds for run in self.runs if run.counted)

    def standing(self, now: float) -> str:
        """Of the node, in a few words."""
        incident = self.incident
        end = now if incident.returned_at is None else incident.returned_at
        about = "about " * (incident.failure_estimated or incident.return_estimated)
        span = about + duration(max(end - incident.failed_at, 0))
        if incident.ending is None:
            return f"open for {span}"
        if incident.ending == Ending.RETURNED:
            return f"back after {span}"
        return f"{'removed' if incident.ending == Ending.REMOVED else 'failed anew'} after {span}"

    @property
    def toll(self) -> str:
        """On its jobs, in a few words. Empty if it hit none."""
        waits = [seconds for run in self.runs if (seconds := run.recovery_seconds) is not None]
        parts = [f"{counted(len(waits), 'job')} back in {duration(max(waits))}"] if waits else []
        for fate, words in (
            (Fate.WAITING, "waiting"),
            (Fate.ENDED, "not run again"),
            (Fate.UNKNOWN, "interrupted"),
        ):
            if count := sum(run.fate == fate for run in self.runs):
                parts.append(f"{counted(count, 'job')} {words}")
        return ", ".join(parts)

    @property
    def all_restarted(self) -> bool:
        return all(run.fate == Fate.RESTARTED for run in self.runs)

    def of_node(self) -> Iterator[Moment]:
        incident = self.incident
        node, lag = incident.node, incident.noticed_at - incident.failed_at
        text = self.headline
        if incident.failure_estimated:
            text += " This time is an estimate."
        if lag >= _AT_ONCE and not self.planned:
            text += f" That was noticed {duration(lag)} later."
        tone = Tone.PLAIN if self.planned else Tone.BAD
        yield Moment(incident.failed_at, text, tone, "incident", Outcome.NOTED, node, incident.id)
        if incident.returned_at is not None and incident.ending != Ending.OVERTAKEN:
            gone = incident.ending == Ending.REMOVED
            state = "is no longer in the cluster" if gone else "is in service again"
            span = duration(incident.returned_at - incident.failed_at)
            text = f"{node} {state}, {'about ' * incident.return_estimated}{span} after it left."
            tone = Tone.PLAIN if gone else Tone.GOOD
            yield Moment(incident.returned_at, text, tone, "incident", Outcome.CLEARED, node, incident.id)

    def of_jobs(self) -> Iterator[Moment]:
        incident = self.incident
        for run in self.runs:
            job = f"Job {run.job} of {run.user}" if run.user else f"Job {run.job}"
            ran = duration(max(run.ended_at - run.started_at, 0))
            text = (
                f"{job} was interrupted after {ran}: its node {what_happened(incident.node, incident.cause)}."
            )
            text += {
                Fate.WAITING: " It was requeued, and waits to start again.",
                Fate.RESTARTED: " It was requeued.",
                Fate.ENDED: f" It ended as {run.state}, and did not run again.",
            }.get(Fate(run.fate), "")
            yield Moment(run.ended_at, text, Tone.BAD, "interrupted", Outcome.NOTED, run.job, incident.id)
            if run.restarted_at is not None:
                where = f" on {run.restarted_on}" if run.restarted_on else ""
                wait = duration(run.recovery_seconds or 0)
                text = f"Job {run.job} started again{where}, {wait} after it was interrupted."
                yield Moment(
                    run.restarted_at, text, Tone.GOOD, "recovered", Outcome.NOTED, run.job, incident.id
                )

    def particulars(self, now: float) -> Iterator[str]:
        incident = self.incident
        if incident.instance:
            kind = f", of type {incident.offering}" if str(incident.offering) else ""
            yield f"Its instance was {incident.instance}{kind}" + f", in pool {incident.pool}" * bool(
                incident.pool
            )
        if incident.idle_at is None:
            yield "It takes no new job, and is still at work on those that it has"
        else:
            until = "now" if incident.returned_at is None else local_time(incident.returned_at)
            span = duration(incident.seconds_out(0, now))
            yield f"It did no work from {local_time(incident.idle_at)} until {until}, which is {span}"
        if self.node_seconds_lost:
            yield f"The runs that it cut short had used {duration(self.node_seconds_lost)} of node time"


def accounts(
    ledger: Ledger,
    which: Selection = queries.EVERYTHING,
    *,
    most: int | None = None,
    skip: int = 0,
    jobs: Collection[str] = (),
) -> list[IncidentReport]:
    """Those that are open first, and then the latest. If `jobs` are given, each has only their runs."""
    found = incident_queries.incidents(ledger, which, most=most, skip=skip)
    runs = incident_queries.runs_of(ledger, [each.id for each in found], jobs)
    return [IncidentReport(each, tuple(runs.get(each.id, ()))) for each in found]


def account(ledger: Ledger, number: int) -> IncidentReport:
    incident = incident_queries.numbered(ledger, [number]).get(number)
    if incident is None:
        raise NoIncident(f"the ledger has no incident {number}; `nodetender incidents` lists them")
    return IncidentReport(incident, tuple(incident_queries.runs_of(ledger, [number]).get(number, ())))


def steps_of(ledger: Ledger, incident: Incident) -> list[Event]:
    """What was recorded about its node from the failure until the return was noticed."""
    which = Selection(incident.failed_at, incident.closed_at, nodes=[incident.node])
    return list(queries.events(ledger, which, first=_MOST_STEPS).values())


def timeline(ledger: Ledger, told: IncidentReport) -> list[Moment]:
    return woven([*told.of_node(), *told.of_jobs()], steps_of(ledger, told.incident))


def woven(of_rows: Sequence[Moment], events: Iterable[Event]) -> list[Moment]:
    """In the order of time, with nothing said twice."""
    began = [each.at for each in of_rows if each.action == "incident"]
    earliest = min(began, default=float("inf"))
    steps: list[Event] = []
    for event in events:
        in_incident = event.at >= earliest
        aside = event.action in _ASIDES and event.outcome == Outcome.DONE
        if (
            aside
            or event.action in _TOLD_BY_ROWS
            or (in_incident and event.action.startswith("others-drain"))
        ):
            continue
        if in_incident:
            event = without_fault(event)
        if steps and event.needs_person and replace(steps[-1], at=event.at, needs_person=True) == event:
            steps.pop()  # the same words, before they called for a person
        steps.append(event)
    return sorted([*of_rows, *in_turn(steps)], key=lambda each: (each.at, each.outcome == Outcome.CLEARED))
