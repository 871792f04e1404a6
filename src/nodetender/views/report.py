"""What a period cost: outages, interruptions, recoveries, orphans, and who and what was behind the drains."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodetender.ledger import incident_queries, queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.costs import HOUR
from nodetender.model.incidents import Fate
from nodetender.model.records import Event, Incident, LostRun, Outcome
from nodetender.redaction import redacted
from nodetender.text import counted, hours
from nodetender.views.availability import Availability, availability, quantiles, spread_in_words

RECOVERY_BOUNDS = (5, 10, 30, 60, 120, 300, 600, 1800, 3600)  # seconds

_COUNTED = ("drained", "fallback")
_LOSERS: Mapping[str, Callable[[Incident, LostRun], str]] = {
    "pool": lambda incident, run: incident.pool or "(no pool)",
    "node": lambda incident, run: incident.node,
    "user": lambda incident, run: run.user or "(unknown)",
    "account": lambda incident, run: run.account or "(no account)",
}


@dataclass(frozen=True, slots=True)
class InterruptionTotals:
    pool: str | None
    instance_type: str | None
    market: str | None
    instances: int
    instance_hours: float
    preempted: int
    jobs_interrupted: int
    node_hours_lost: float


@dataclass(frozen=True, slots=True)
class LossTotals:
    name: str
    jobs_interrupted: int
    node_hours_lost: float


@dataclass(frozen=True, slots=True)
class Recovery:
    """From a job's interruption to its next start."""

    jobs: int
    median_seconds: float
    p95_seconds: float
    longest_seconds: float
    histogram: tuple[int, ...]  # up to each of RECOVERY_BOUNDS, and beyond the last


@dataclass(frozen=True, slots=True)
class Rank:
    name: str
    drains: int


@dataclass(frozen=True, slots=True)
class Drains:
    count: int
    causes: tuple[Rank, ...]
    nodes: tuple[Rank, ...]
    users: tuple[Rank, ...]
    commands: tuple[Rank, ...]

    @property
    def rankings(self) -> dict[str, tuple[Rank, ...]]:
        every = {"cause": self.causes, "node": self.nodes, "user": self.users, "command": self.commands}
        return {title: ranks for title, ranks in every.items() if ranks}


@dataclass(frozen=True, slots=True)
class PeriodReport:
    since: float
    until: float
    jobs_interrupted: int
    node_hours_lost: float
    fallbacks: int
    orphans: int
    orphan_hours: float
    recovery: Recovery | None
    interruptions: tuple[InterruptionTotals, ...]
    drains: Drains
    jobs_not_run_again: int
    jobs_waiting: int
    losses: tuple[LossTotals, ...]
    availability: Availability

    @property
    def outages(self) -> tuple[str, ...]:
        return self.availability.summary(self.since)

    @property
    def summary(self) -> tuple[str, ...]:
        lines = ["No job was interrupted."]
        if self.jobs_interrupted:
            interruptions = counted(self.jobs_interrupted, "job interruption")
            lines = [f"{interruptions} cost {hours(self.node_hours_lost)} node-hours."]
        if recovery := self.recovery:
            spread = spread_in_words(
                recovery.jobs, recovery.median_seconds, recovery.p95_seconds, recovery.longest_seconds
            )
            lines.append(f"{recovery.jobs:,} started again: {'in ' * (recovery.jobs == 1)}{spread}.")
        if self.jobs_not_run_again:
            lines.append(f"{self.jobs_not_run_again:,} ended, and did not run again.")
        if self.jobs_waiting:
            lines.append(f"{self.jobs_waiting:,} had yet to start again.")
        if self.fallbacks:
            lines.append(f"{counted(self.fallbacks, 'job')} moved to a fall-back partition.")
        if self.orphans:
            lines.append(
                f"{counted(self.orphans, 'orphan')} ran for {hours(self.orphan_hours)} instance-hours."
            )
        if self.drains.count:
            lines.append(f"Agents inspected {counted(self.drains.count, 'drain')}.")
        return tuple(lines)


def report(
    ledger: Ledger, since: float, until: float, top: int = 10, by: str = "pool", now: float | None = None
) -> PeriodReport:
    """A period may end after `now`, as this month does."""
    past = until if now is None else max(min(until, now), since)
    which = Selection(since, until, actions=_COUNTED, outcomes=(Outcome.NOTED, Outcome.DONE))
    events = defaultdict(list)
    for event in queries.events(ledger, which).values():
        events[event.action].append(event)
    usage = queries.usage(ledger, since, past)
    incidents = {each.id: each for each in incident_queries.incidents(ledger, Selection(since, past))}
    runs = incident_queries.runs_lost_between(ledger, since, until)
    # A run can end just outside the time of its incident.
    causes = incidents | incident_queries.numbered(ledger, {run.incident for run in runs} - incidents.keys())
    lost = [(causes[run.incident], run) for run in runs if run.incident in causes]
    rows = _interruptions(usage, lost)
    return PeriodReport(
        since=since,
        until=until,
        jobs_interrupted=sum(row.jobs_interrupted for row in rows),
        node_hours_lost=sum(row.node_hours_lost for row in rows),
        fallbacks=len(events["fallback"]),
        orphans=sum(each.orphans for each in usage),
        orphan_hours=sum(each.orphan_seconds for each in usage) / HOUR,
        recovery=_recovery([wait for _, run in lost if (wait := run.recovery_seconds) is not None]),
        interruptions=rows,
        drains=_drains(events["drained"], top),
        jobs_not_run_again=sum(run.fate == Fate.ENDED for _, run in lost),
        jobs_waiting=sum(run.fate == Fate.WAITING for _, run in lost),
        losses=_losses(lost, _LOSERS[by])[:top],
        availability=availability(ledger, list(incidents.values()), since, past, top),
    )


def _losses(
    lost: Iterable[tuple[Incident, LostRun]], name_of: Callable[[Incident, LostRun], str]
) -> tuple[LossTotals, ...]:
    seconds = defaultdict(list)
    for incident, run in lost:
        seconds[name_of(incident, run)].append(run.node_seconds)
    totals = (LossTotals(name, len(each), sum(each) / HOUR) for name, each in seconds.items())
    return tuple(sorted(totals, key=lambda each: (-each.node_hours_lost, each.name)))


def _interruptions(
    usage: Sequence[queries.Usage], runs: Iterable[tuple[Incident, LostRun]]
) -> tuple[InterruptionTotals, ...]:
    used: dict[tuple[str, str, str], list[queries.Usage]] = defaultdict(list)
    lost: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for each in usage:
        used[each.pool or "", each.offering.type, each.offering.market].append(each)
    for incident, run in runs:
        lost[incident.pool or "", incident.offering.type, incident.offering.market].append(run.node_seconds)
    return tuple(
        InterruptionTotals(
            pool=key[0] or None,
            instance_type=key[1] or None,
            market=key[2] or None,
            instances=sum(each.instances for each in used[key]),
            instance_hours=sum(each.seconds for each in used[key]) / HOUR,
            preempted=sum(each.preempted for each in used[key]),
            jobs_interrupted=len(lost[key]),
            node_hours_lost=sum(lost[key]) / HOUR,
        )
        for key in sorted(used.keys() | lost.keys(), key=lambda key: (-len(lost[key]), key))
    )


def _recovery(seconds: Sequence[float]) -> Recovery | None:
    if not seconds:
        return None
    buckets = Counter(bisect_left(RECOVERY_BOUNDS, each) for each in seconds)
    histogram = tuple(buckets[index] for index in range(len(RECOVERY_BOUNDS) + 1))
    return Recovery(len(seconds), *quantiles(seconds), histogram)


def _drains(events: Sequence[Event], top: int) -> Drains:
    def ranked(names: Iterable[str]) -> tuple[Rank, ...]:
        counts = sorted(Counter(names).items(), key=lambda pair: (-pair[1], pair[0]))
        return tuple(Rank(name, count) for name, count in counts[:top] if name)

    culprits = [event.facts.get("culprits", ()) for event in events]
    # A drain counts once for a user or a command, however many of their processes were stuck.
    return Drains(
        count=len(events),
        causes=ranked(event.facts.get("cause") or "unknown" for event in events),
        nodes=ranked(event.target for event in events),
        users=ranked(user for each in culprits for user in {str(c.get("user") or "") for c in each}),
        commands=ranked(name for each in culprits for name in {_program(c.get("command")) for c in each}),
    )


def _program(command: str | None) -> str:
    """The program and its script, if it has one. The arguments would make each run a command of its own."""
    program, script, *_ = [*redacted(command or "").split(), "", ""]
    interpreter = program.rpartition("/")[2].rstrip("0123456789.")
    scripted = interpreter in ("python", "perl", "ruby", "julia", "Rscript", "bash", "sh")
    return f"{program} {script}" if scripted and script and not script.startswith("-") else program
