"""What a period cost: interruptions, recoveries, orphans, and who and what was behind the drains."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from nodetender.ledger import queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.costs import HOUR
from nodetender.model.instances import Offering
from nodetender.model.records import Event, Outcome
from nodetender.redaction import redacted
from nodetender.text import counted, duration, hours

RECOVERY_BOUNDS = (5, 10, 30, 60, 120, 300, 600, 1800, 3600)  # seconds

_MOST_REMEMBERED = 10_000
_COUNTED = ("interrupted", "recovered", "drained", "fallback")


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

    @property
    def summary(self) -> tuple[str, ...]:
        lines = ["No job was interrupted."]
        if self.jobs_interrupted:
            interruptions = counted(self.jobs_interrupted, "job interruption")
            lines = [f"{interruptions} cost {hours(self.node_hours_lost)} node-hours."]
        if recovery := self.recovery:
            median, p95 = duration(recovery.median_seconds), duration(recovery.p95_seconds)
            spread = (
                f"half within {median}, 95% within {p95}, all within {duration(recovery.longest_seconds)}"
            )
            lines.append(
                f"{recovery.jobs:,} started again: {spread if recovery.jobs > 1 else f'in {median}'}."
            )
        if self.fallbacks:
            lines.append(f"{counted(self.fallbacks, 'job')} moved to a fall-back partition.")
        if self.orphans:
            lines.append(
                f"{counted(self.orphans, 'orphan')} ran for {hours(self.orphan_hours)} instance-hours."
            )
        if self.drains.count:
            lines.append(f"Agents inspected {counted(self.drains.count, 'drain')}.")
        return tuple(lines)


def report(ledger: Ledger, since: float, until: float, top: int = 10) -> PeriodReport:
    which = Selection(since, until, actions=_COUNTED, outcomes=(Outcome.NOTED, Outcome.DONE))
    events = defaultdict(list)
    for event in queries.events(ledger, which).values():
        events[event.action].append(event)
    usage = queries.usage(ledger, since, until)
    offerings = queries.offerings_behind(ledger, "interrupted", since)
    rows = _interruptions(usage, events["interrupted"], offerings)
    return PeriodReport(
        since=since,
        until=until,
        jobs_interrupted=sum(row.jobs_interrupted for row in rows),
        node_hours_lost=sum(row.node_hours_lost for row in rows),
        fallbacks=len(events["fallback"]),
        orphans=sum(each.orphans for each in usage),
        orphan_hours=sum(each.orphan_seconds for each in usage) / HOUR,
        recovery=_recovery(sorted(event.facts.get("seconds", 0) for event in events["recovered"])),
        interruptions=rows,
        drains=_drains(events["drained"], top),
    )


class Losses:
    """A job that lost three nodes at once has three events, but lost one run."""

    def __init__(self) -> None:
        self._started: dict[str | None, float] = {}  # of each job's last interrupted run

    def of(self, interruption: Event) -> float | None:
        """The node-seconds lost, or None if that run has been counted."""
        seconds = max(interruption.facts.get("lost_seconds", 0), 0)
        started, earlier = interruption.at - seconds, self._started.pop(interruption.job, None)
        self._started[interruption.job] = started
        if len(self._started) > _MOST_REMEMBERED:
            del self._started[next(iter(self._started))]
        if earlier is not None and abs(started - earlier) < 1:
            return None
        return float(seconds * interruption.facts.get("nodes", 1))


def _interruptions(
    usage: Sequence[queries.Usage], events: Iterable[Event], offerings: Mapping[str, Offering]
) -> tuple[InterruptionTotals, ...]:
    used: dict[tuple[str, str, str], list[queries.Usage]] = defaultdict(list)
    lost: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for each in usage:
        used[each.pool or "", each.offering.type, each.offering.market].append(each)
    losses = Losses()
    for event in events:
        if (seconds := losses.of(event)) is not None:
            offering = offerings.get(event.instance or "", Offering())
            lost[event.pool or "", offering.type, offering.market].append(seconds)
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
    median, p95 = (seconds[ceil(share * len(seconds)) - 1] for share in (0.5, 0.95))
    histogram = tuple(buckets[index] for index in range(len(RECOVERY_BOUNDS) + 1))
    return Recovery(len(seconds), median, p95, seconds[-1], histogram)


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
