"""A node's record for its vendor. It goes outside the site, so it names no user, job or command."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nodetender.errors import NodetenderError
from nodetender.ledger import queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.actions import BY_NAME
from nodetender.model.costs import HOUR
from nodetender.model.decisions import TargetKind
from nodetender.model.incidents import IncidentCause as Why
from nodetender.model.records import Outcome
from nodetender.model.reports import finding_data
from nodetender.settings.mistakes import suggestion
from nodetender.views.incidents import IncidentReport, accounts, steps_of
from nodetender.views.present import CurrentState
from nodetender.views.sentences import Moment, moment

# The node's reason for any other cause may speak of a job.
_OF_THE_MACHINE = (
    *(Why.HEALTH, Why.MOUNT, Why.REGISTRATION, Why.NOT_RESPONDING, Why.FAILED_BOOT),
    *(Why.INSTANCE_ENDED, Why.CLOUD_MAINTENANCE, Why.OTHERS, Why.BY_HAND, Why.MAINTENANCE),
)


@dataclass(frozen=True, slots=True)
class Episode:
    id: int
    cause: str
    text: str
    standing: str
    instance: str | None
    failed_at: float
    noticed_at: float
    returned_at: float | None
    jobs_hit: int
    remedies: tuple[Moment, ...]


@dataclass(frozen=True, slots=True)
class Sighting:
    at: float
    name: str
    severity: str
    subject: str
    evidence: str


@dataclass(frozen=True, slots=True)
class Evidence:
    node: str
    cluster: str | None
    since: float | None
    until: float
    state: str
    address: str | None
    gpus: int | None
    booted_at: float | None
    node_hours_out: float
    incidents: tuple[Episode, ...]  # oldest first
    findings: tuple[Sighting, ...]  # of its health checks, as they came
    findings_now: tuple[Sighting, ...]


def evidence(present: CurrentState, ledger: Ledger, name: str, since: float | None) -> Evidence:
    if present.unseen:
        raise NodetenderError(present.unseen)
    node, told = present.nodes.get(name), accounts(ledger, Selection(since, nodes=[name]))
    found = queries.events(ledger, Selection(since, nodes=[name], actions=["finding"])).values()
    if node is None and not told and not found:
        problem = (
            f"neither the scheduler nor the ledger knows a node {name!r}{suggestion(name, present.nodes)}"
        )
        raise NodetenderError(problem if present.scheduler else f"the ledger has nothing on {name!r}")
    report = node.current_report if node else None
    now = (
        [(report.written_at, finding_data(f)) for f in report.health.findings]
        if report and report.health
        else []
    )
    sightings = [
        tuple(Sighting(at, *(str(data.get(key, "")) for key in Sighting.__slots__[1:])) for at, data in rows)
        for rows in ([(event.at, event.facts) for event in found], now)
    ]
    return Evidence(
        node=name,
        cluster=present.cluster,
        since=since,
        until=present.now,
        state=present.states[name].key if node else "unknown",
        address=node.address if node else None,
        gpus=node.gpus if node else None,
        booted_at=node.booted_at if node else None,
        node_hours_out=sum(each.incident.seconds_out(since or 0, present.now) for each in told) / HOUR,
        incidents=tuple(
            _episode(ledger, e, present.now) for e in sorted(told, key=lambda e: e.incident.failed_at)
        ),
        findings=sightings[0],
        findings_now=sightings[1],
    )


def _episode(ledger: Ledger, told: IncidentReport, now: float) -> Episode:
    incident = told.incident
    # Rows made from an earlier release's events have an event's words as their detail.
    safe = incident.cause in _OF_THE_MACHINE and not (
        incident.failure_estimated and incident.return_estimated
    )
    return Episode(
        id=incident.id,
        cause=incident.cause,
        text=(told if safe else IncidentReport(replace(incident, detail=""), ())).headline,
        standing=told.standing(now),
        instance=incident.instance,
        failed_at=incident.failed_at,
        noticed_at=incident.noticed_at,
        returned_at=incident.returned_at,
        jobs_hit=len(told.runs),
        remedies=tuple(_remedies(ledger, told)),
    )


def _remedies(ledger: Ledger, told: IncidentReport) -> Iterator[Moment]:
    """What was done to the machine, without the reasons, which may quote a user's command."""
    for event in steps_of(ledger, told.incident):
        known = BY_NAME.get(event.action)
        if known and not known.routine and event.outcome == Outcome.DONE and event.kind != TargetKind.JOB:
            yield moment(replace(event, why=""))
