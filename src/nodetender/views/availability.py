"""For how long nodes were out of service in a period, why, and how soon that was noticed and mended."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from math import ceil

from nodetender.ledger import incident_queries, queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger
from nodetender.model.costs import HOUR
from nodetender.model.incidents import PLANNED, Ending
from nodetender.model.records import FleetSize, Incident
from nodetender.text import DAY, counted, duration, hours, local_time

_MOST_BARS = 62


@dataclass(frozen=True, slots=True)
class OutageTotals:
    """Of a cause or a node. An incident counts in the period in which it began, its hours where they lie."""

    name: str
    incidents: int
    node_hours: float
    gpu_hours: float

    @property
    def cells(self) -> tuple[str, ...]:
        return self.name, f"{self.incidents:,}", hours(self.node_hours), hours(self.gpu_hours)


@dataclass(frozen=True, slots=True)
class Spread:
    incidents: int
    median_seconds: float
    p95_seconds: float
    longest_seconds: float

    def __str__(self) -> str:
        return spread_in_words(self.incidents, self.median_seconds, self.p95_seconds, self.longest_seconds)


@dataclass(frozen=True, slots=True)
class Bar:
    since: float
    until: float
    label: str
    incidents: int
    unplanned_node_hours: float
    planned_node_hours: float

    @property
    def node_hours(self) -> float:
        return self.unplanned_node_hours + self.planned_node_hours


@dataclass(frozen=True, slots=True)
class Availability:
    """The shares go by the time since `counted_from_at`, before which the ledger did not count the nodes."""

    counted_from_at: float | None
    node_hours_expected: float | None
    share: float | None
    share_without_planned: float | None
    incidents: int
    still_open: int
    node_hours_out: float
    gpu_hours_out: float
    time_to_detect: Spread | None  # from a failure to its notice
    time_to_repair: Spread | None  # from that to the return
    causes: tuple[OutageTotals, ...]
    worst_nodes: tuple[OutageTotals, ...]  # by what was not planned
    chart: tuple[Bar, ...]

    def summary(self, since: float) -> tuple[str, ...]:
        lines = []
        if self.share is not None and self.share_without_planned is not None and self.counted_from_at:
            late = f" since {local_time(self.counted_from_at)}, when counting began" * (
                self.counted_from_at > since
            )
            share, without = percent(self.share), percent(self.share_without_planned)
            lines.append(
                f"Availability was {share}{late}"
                + f", or {without} but for planned work" * (without != share)
            )
        if self.causes:
            gpus = f" and {hours(self.gpu_hours_out)} GPU-hours" * bool(self.gpu_hours_out)
            lines.append(f"Nodes were out of service for {hours(self.node_hours_out)} node-hours{gpus}")
            lines.append(
                f"{counted(self.incidents, 'incident')} began, and {self.still_open:,} remained open"
            )
        for title, spread in (("detect", self.time_to_detect), ("repair", self.time_to_repair)):
            lines += [f"Time to {title}: {spread}"] if spread else []
        return tuple(f"{line}." for line in lines)


def percent(share: float) -> str:
    """Rounded down, so that only a period with no outage shows as 100%."""
    return f"{int(share * 10_000 + 1e-6) / 100:g}%"


def quantiles(seconds: Sequence[float]) -> tuple[float, float, float]:
    """The median, the 95th percentile and the greatest."""
    ordered = sorted(seconds)
    median, p95 = (ordered[ceil(share * len(ordered)) - 1] for share in (0.5, 0.95))
    return median, p95, ordered[-1]


def spread_in_words(count: int, median: float, p95: float, longest: float) -> str:
    if count == 1:
        return duration(median)
    return f"half within {duration(median)}, 95% within {duration(p95)}, all within {duration(longest)}"


def availability(
    ledger: Ledger, incidents: Sequence[Incident], since: float, until: float, top: int
) -> Availability:
    """`incidents` are those that reach into the period, which must not reach into the future."""
    fleet = incident_queries.fleet_sizes(ledger)
    start = max(since, fleet[0].since) if fleet and fleet[0].since < until else None
    unplanned = [each for each in incidents if each.cause not in PLANNED]
    expected = 0 if start is None else _expected_seconds(ledger, fleet, incidents, start, until)

    def share(counting: Iterable[Incident]) -> float | None:
        out = sum(each.seconds_out(start or since, until) for each in counting)
        return max(1 - out / expected, 0) if expected else None

    # Of an earlier release's incidents, only the time of notice is known.
    began = [each for each in unplanned if start and since <= each.failed_at and each.noticed_at >= start]
    returned = [
        each for each in unplanned if each.ending == Ending.RETURNED and (each.returned_at or 0) < until
    ]
    causes = _totals(incidents, lambda each: each.cause, since, until)
    return Availability(
        counted_from_at=start,
        node_hours_expected=expected / HOUR if expected else None,
        share=share(incidents),
        share_without_planned=share(unplanned),
        incidents=sum(each.incidents for each in causes),
        still_open=sum(each.returned_at is None or each.returned_at > until for each in incidents),
        node_hours_out=sum(each.node_hours for each in causes),
        gpu_hours_out=sum(each.gpu_hours for each in causes),
        time_to_detect=_spread([each.noticed_at - each.failed_at for each in began]),
        time_to_repair=_spread([max((each.returned_at or 0) - each.noticed_at, 0) for each in returned]),
        causes=causes,
        worst_nodes=_totals(unplanned, lambda each: each.node, since, until)[:top],
        chart=_chart(incidents, since, until),
    )


def _expected_seconds(
    ledger: Ledger, fleet: Sequence[FleetSize], incidents: Sequence[Incident], since: float, until: float
) -> float:
    """A pool's node is expected while it has an instance, and while an incident keeps it from having one."""
    ends = [*(row.since for row in fleet[1:]), until]
    seconds = sum(
        row.nodes * max(min(end, until) - max(row.since, since), 0)
        for row, end in zip(fleet, ends, strict=True)
    )
    seconds += sum(
        each.seconds - each.orphan_seconds for each in queries.usage(ledger, since, until) if each.pool
    )
    ended: Mapping[str, float] = incident_queries.instance_ends(ledger, Selection(since, until))
    for each in incidents:
        if each.pool:
            gone_at = ended.get(each.instance, until) if each.instance else since
            seconds += each.seconds_out(min(max(gone_at, since), until), until)
    return seconds


def _spread(seconds: Sequence[float]) -> Spread | None:
    return Spread(len(seconds), *quantiles(seconds)) if seconds else None


def _totals(
    incidents: Iterable[Incident], name_of: Callable[[Incident], str], since: float, until: float
) -> tuple[OutageTotals, ...]:
    """The costliest first."""
    groups = defaultdict(list)
    for each in incidents:
        groups[name_of(each)].append((each, each.seconds_out(since, until) / HOUR))
    totals = (
        OutageTotals(
            name,
            sum(since <= each.failed_at < until for each, _ in group),
            sum(out for _, out in group),
            sum(out * each.gpus for each, out in group),
        )
        for name, group in groups.items()
    )
    return tuple(sorted(totals, key=lambda each: (-each.node_hours, -each.incidents, each.name)))


def _chart(incidents: Iterable[Incident], since: float, until: float) -> tuple[Bar, ...]:
    edges = _edges(since, until)
    counts, out = [0] * len(edges), {planned: [0.0] * len(edges) for planned in (False, True)}
    for each in incidents:
        if since <= each.failed_at < until:
            counts[bisect_right(edges, each.failed_at) - 1] += 1
        start, end = each.out_between(since, until)
        for bar in range(bisect_right(edges, start) - 1, min(bisect_right(edges, end), len(edges) - 1)):
            out[each.cause in PLANNED][bar] += (min(end, edges[bar + 1]) - max(start, edges[bar])) / HOUR
    return tuple(
        Bar(
            start,
            end,
            local_time(start)[5 : 10 if until - since > 2 * DAY else 16],
            counts[bar],
            out[False][bar],
            out[True][bar],
        )
        for bar, (start, end) in enumerate(pairwise(edges))
    )


def _edges(since: float, until: float) -> list[float]:
    """Whole hours or whole days of local time, but for the first and the last."""
    if until <= since:
        return [since]
    start = datetime.fromtimestamp(max(since, DAY)).replace(minute=0, second=0, microsecond=0)  # noqa: DTZ006
    step = timedelta(hours=1)
    if until - since > 2 * DAY:
        days = ceil((until - since) / DAY)
        start, step = (
            start.replace(hour=0),
            timedelta(1 if days <= _MOST_BARS else 7 * ceil(days / 7 / _MOST_BARS)),
        )
    inner = {(start + step * number).timestamp() for number in range(1, _MOST_BARS + 2)}
    return [since, *sorted(edge for edge in inner if since < edge < until), until]
