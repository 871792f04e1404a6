"""What the instances of a period cost, who and what it was spent on, and what on-demand would have cost.

Each moment of an instance goes to one use. The jobs that share it then split it by their CPUs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise

from nodetender.ledger import incident_queries, queries
from nodetender.ledger.queries import InstanceHistory, Selection
from nodetender.ledger.store import Ledger
from nodetender.model.costs import HOUR, billed_spans
from nodetender.model.records import InstanceRecord, Price, Run
from nodetender.text import hours, money

NO_JOB = "(no job)"


class Use(StrEnum):
    WORK = "work"
    LOST_WORK = "lost_work"  # runs that were interrupted
    IDLE = "idle"
    BOOTS = "boots"
    ORPHANS = "orphans"


_NAMES: Mapping[str, Callable[[InstanceRecord, Run | None], str]] = {
    "pool": lambda record, run: record.pool or "(no pool)",
    "node": lambda record, run: record.node or "(no node)",
    "user": lambda record, run: run.user if run else NO_JOB,
    "account": lambda record, run: (run.account or "(no account)") if run else NO_JOB,
}


@dataclass(frozen=True, slots=True)
class BillRow:
    """An amount leaves out the time whose price is unknown, and is None if that is all of it."""

    name: str
    instance_hours: float
    unpriced_hours: float
    spend: float | None
    work: float | None
    lost_work: float | None
    idle: float | None
    boots: float | None
    orphans: float | None
    on_demand: float | None  # this and the saving leave out the time that lacks either price
    saving: float | None
    uncompared_hours: float


@dataclass(frozen=True, slots=True)
class Bill:
    by: str
    total: BillRow
    rows: tuple[BillRow, ...]

    @property
    def summary(self) -> tuple[str, ...]:
        total = self.total
        if not total.instance_hours:
            return ()
        ran = f"Instances ran for {hours(total.instance_hours)} hours"
        if total.spend is None:
            return (f"{ran}. What they cost is unknown, since none has a price.",)
        cost = f"cost about {money(total.spend)}"
        partly = f"{ran}. The price of {hours(total.unpriced_hours)} is unknown; the rest {cost}."
        spend = partly if total.unpriced_hours else f"{ran} and {cost}."
        if total.on_demand is None or total.saving is None:
            return spend, "The saving is unknown, since no on-demand price is set."
        compared = hours(total.instance_hours - total.uncompared_hours)
        which = f"the {compared} hours that have both prices" if total.uncompared_hours else "the same hours"
        share = f", or {total.saving / total.on_demand:.0%}" if total.on_demand else ""
        saving = f"a saving of {money(total.saving)}{share}"
        return spend, f"On demand, {which} would have cost {money(total.on_demand)}: {saving}."

    @property
    def headings(self) -> tuple[str, ...]:
        return self.by, "hours", "spend", "saving", "lost work", "idle", "boots", "orphans"

    @property
    def cells(self) -> list[tuple[str, ...]]:
        return [_cells(row) for row in (*self.rows, *[self.total] * (len(self.rows) > 1))]

    @property
    def footnote(self) -> str:
        partial = any(cell.endswith("*") for row in self.cells for cell in row[1:])
        return "Estimates, of the instances alone." + " * leaves out hours whose price is unknown." * partial


def _cells(row: BillRow) -> tuple[str, ...]:
    def amount(value: float | None, left_out: float) -> str:
        return "unknown" if value is None else money(value) + "*" * bool(left_out)

    uses = (amount(value, row.unpriced_hours) for value in (row.lost_work, row.idle, row.boots, row.orphans))
    spend, saving = amount(row.spend, row.unpriced_hours), amount(row.saving, row.uncompared_hours)
    return row.name, hours(row.instance_hours), spend, saving, *uses


@dataclass(slots=True)
class _Sums:
    priced: float = 0  # these three are hours
    unpriced: float = 0
    uncompared: float = 0
    on_demand: float | None = None
    saving: float = 0
    costs: dict[Use, float] = field(default_factory=dict)
    unpriced_uses: set[Use] = field(default_factory=set)

    def add(self, use: Use, spent_hours: float, price: Price) -> None:
        if price.hourly is None:
            self.unpriced += spent_hours
            self.unpriced_uses.add(use)
        else:
            self.priced += spent_hours
            self.costs[use] = self.costs.get(use, 0) + spent_hours * price.hourly
        if price.hourly is None or price.on_demand is None:
            self.uncompared += spent_hours
        else:
            self.on_demand = (self.on_demand or 0) + spent_hours * price.on_demand
            self.saving += spent_hours * (price.on_demand - price.hourly)

    def row(self, name: str) -> BillRow:
        known = self.priced > 0 or not self.unpriced
        uses = (self.costs.get(use, 0 if known and use not in self.unpriced_uses else None) for use in Use)
        work, lost_work, idle, boots, orphans = uses
        return BillRow(
            name=name,
            instance_hours=self.priced + self.unpriced,
            unpriced_hours=self.unpriced,
            spend=sum(self.costs.values()) if known else None,
            work=work,
            lost_work=lost_work,
            idle=idle,
            boots=boots,
            orphans=orphans,
            on_demand=self.on_demand,
            saving=None if self.on_demand is None else self.saving,
            uncompared_hours=self.uncompared,
        )


def bill(ledger: Ledger, since: float, until: float, by: str = "pool") -> Bill:
    # Later interruptions count too, so that the bills of a month's days add up to the month's.
    lost = {(run.job, run.run) for run in incident_queries.runs_lost_between(ledger, since)}
    name_of, total, sums = _NAMES[by], _Sums(), defaultdict[str, _Sums](_Sums)
    for entry in queries.all_history(ledger, Selection(since, until)):
        shares: dict[tuple[str, Use, Price], float] = defaultdict(float)
        for run, use, price, seconds in _shares(entry, since, until, lost):
            shares[name_of(entry.record, run), use, price] += seconds
        for (name, use, price), seconds in shares.items():
            sums[name].add(use, seconds / HOUR, price)
            total.add(use, seconds / HOUR, price)
    rows = (each.row(name) for name, each in sums.items())
    ordered = sorted(
        rows, key=lambda row: (row.name == NO_JOB, -(row.spend or 0), -row.instance_hours, row.name)
    )
    return Bill(by, total.row("total"), tuple(ordered))


def _shares(
    entry: InstanceHistory, since: float, until: float, lost: Collection[tuple[str, int]]
) -> Iterator[tuple[Run | None, Use, Price, float]]:
    record = entry.record
    # One that never backed a node was an orphan all along, however late it was found.
    orphaned_at = (
        record.orphan_since if record.up_at is not None or record.orphan_since is None else record.launched_at
    )
    for start, end, price in billed_spans(record, since, until):
        gone = end if orphaned_at is None else min(max(orphaned_at, start), end)
        up = gone if record.up_at is None else min(max(record.up_at, start), gone)
        for use, seconds in ((Use.BOOTS, up - start), (Use.ORPHANS, end - gone)):
            if seconds > 0:
                yield None, use, price, seconds
        for run, seconds in _split(entry.runs, up, gone):
            yield (
                run,
                Use.IDLE if run is None else Use.LOST_WORK if (run.job, run.restarts) in lost else Use.WORK,
                price,
                seconds,
            )


def _split(runs: Sequence[Run], start: float, end: float) -> Iterator[tuple[Run | None, float]]:
    """Each run's share of the seconds, and those that had no run."""
    spans = [(max(run.started_at, start), min(run.ended_at or end, end), run) for run in runs]
    spans = [span for span in spans if span[0] < span[1]]
    changes: dict[float, list[float]] = defaultdict(list, {start: [], end: []})
    for began, ended, run in spans:
        changes[began].append(run.cpus or 1)
        changes[ended].append(-(run.cpus or 1))
    # What one CPU has been charged by each moment. A run's share is its CPUs times the difference.
    charged, running, cpus, idle = {start: 0.0}, 0, 0.0, 0.0
    for moment, following in pairwise(sorted(changes)):
        running += sum(1 if change > 0 else -1 for change in changes[moment])
        cpus = cpus + sum(changes[moment]) if running else 0
        charged[following] = charged[moment] + ((following - moment) / cpus if running else 0)
        idle += 0 if running else following - moment
    for began, ended, run in spans:
        yield run, (run.cpus or 1) * (charged[ended] - charged[began])
    if idle:
        yield None, idle
