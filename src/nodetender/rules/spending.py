"""What instances cost: the prices in their rows, each pool's tally, and the caps.

A pass sees only open rows. So an instance's cost goes into its pool's tally when it ends, day by day, and
what has been spent is that tally and the cost of the open rows since.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cache

from nodetender.model.costs import billed_until, known_cost
from nodetender.model.decisions import CLUSTER, Note, Report, Target, note
from nodetender.model.instances import ON_DEMAND, SPOT, Instance, InstanceState, Offering
from nodetender.model.records import Forget, InstanceRecord, Memo, Price
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import SpendTally, Topic
from nodetender.settings.spend import TypePrices
from nodetender.settings.tables import Settings
from nodetender.text import DAY, counted, money

ALL_POOLS = ""

_TALLIED_DAYS = 32
_PRICED_WITHIN = 600  # seconds, by when a provider has told a new instance's price
_NO_PRICES = TypePrices()


def listed_prices(
    snapshot: Snapshot, settings: Settings, pool: str | None, offering: Offering
) -> tuple[float | None, float | None]:
    """What the settings say of an hour of it, and of the same hour on demand."""
    table = settings.pools.get(pool or "")
    if table is None:
        return None, None
    own, kind = (table.prices.get(name, _NO_PRICES) for name in (offering.template, offering.type))
    on_demand = _first(kind.on_demand, table.on_demand_price)
    if offering.market != ON_DEMAND:
        return _first(own.spot, kind.spot, table.price), _first(on_demand, own.on_demand)
    has_spot = any(each.market == SPOT for each in snapshot.offerings.get(pool or "", ()))
    hourly = _first(own.on_demand, on_demand, None if has_spot else table.price)
    return hourly, _first(on_demand, hourly)


def price_of(snapshot: Snapshot, settings: Settings, pool: str, offering: Offering) -> float | None:
    """Of an hour of what would be launched now."""
    readings = snapshot.provider(settings.pools[pool].provider).readings
    quotes = (reading.prices.get(offering) for reading in readings)
    return _first(*quotes, listed_prices(snapshot, settings, pool, offering)[0])


def _first(*prices: float | None) -> float | None:
    return next((price for price in prices if price is not None), None)


def record_prices(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    @cache
    def listed(pool: str | None, kind: str, market: str, template: str) -> tuple[float | None, float | None]:
        return listed_prices(snapshot, settings, pool, Offering(kind, "", market, template))

    def current(record: InstanceRecord, seen: Instance | None) -> tuple[float | None, float | None]:
        asked = record.offering
        kind = asked.type or (seen.offering.type if seen else "")
        hourly, on_demand = listed(record.pool, kind, asked.market, asked.template)
        if seen and seen.price is not None:
            hourly = seen.price
        return hourly, on_demand if seen is None or seen.on_demand_price is None else seen.on_demand_price

    for record in snapshot.ledger.instances.values():
        sighting = snapshot.provider(record.provider).sighting(record.id)
        if sighting or not record.alive:
            prices = current(record, sighting[0] if sighting else None)
            if change := _price_change(record, *prices, snapshot.now):
                yield note(replace(record, prices=(*(record.prices or ()), change)))


def _price_change(
    record: InstanceRecord, hourly: float | None, on_demand: float | None, now: float
) -> Price | None:
    if not record.prices:
        if hourly is None or (record.prices is None and not record.alive):
            return None
        return Price(now if record.prices is None else record.launched_at, hourly, on_demand)
    last = record.prices[-1]
    if not record.alive:
        stopped = record.state is InstanceState.STOPPED and last.billed  # it may be started again
        return replace(last, since=max(record.ended_at or now, last.since), billed=False) if stopped else None
    hourly = last.hourly if hourly is None else hourly
    on_demand = last.on_demand if on_demand is None else on_demand
    if last.billed and (hourly, on_demand) == (last.hourly, last.on_demand):
        return None
    return Price(max(now, last.since), hourly, on_demand)


# Each pool's tally.


def untallied_ends(snapshot: Snapshot) -> list[InstanceRecord]:
    return [
        record
        for record in snapshot.ledger.instances.values()
        if not record.alive and record.ended_at is not None and (record.tallied_until or 0) < record.ended_at
    ]


def tally_ends(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    if ended := untallied_ends(snapshot):
        yield note(*tallies(snapshot, ended), *(replace(each, tallied_until=each.ended_at) for each in ended))


def tallies(snapshot: Snapshot, records: Iterable[InstanceRecord]) -> Iterator[Memo]:
    """With what these have cost until now. Their rows must then say so, in `tallied_until`."""
    now, added = snapshot.now, defaultdict[str, dict[str, float]](lambda: defaultdict(float))
    oldest = _day_of(now) - timedelta(_TALLIED_DAYS)
    for record in records:
        since, until = (
            max(record.tallied_until or 0, record.launched_at, _start_of(oldest)),
            billed_until(record, now),
        )
        day = _day_of(min(since, now))
        while record.prices and _start_of(day) < until:
            following = day + timedelta(1)
            cost = known_cost(record, max(since, _start_of(day)), min(until, _start_of(following)))
            added[record.pool or ""][day.isoformat()] += cost
            day = following
    for pool, costs in added.items():
        for key, cost in _tally(snapshot, pool).items():
            costs[key] += cost
        kept = {key: cost for key, cost in costs.items() if key >= oldest.isoformat()}
        yield Topic.SPENT.memo(pool, now, SpendTally(kept), until=now + _TALLIED_DAYS * DAY)


def spent(snapshot: Snapshot, since: date) -> Mapping[str, float]:
    """By pool, from that day's start until now, at the prices that are known."""
    totals: dict[str, float] = defaultdict(float)
    for pool in snapshot.ledger.memos.get(Topic.SPENT, {}):
        days = _tally(snapshot, pool).items()
        totals[pool] += sum(
            cost for day, cost in days if since.isoformat() <= day <= _day_of(snapshot.now).isoformat()
        )
    start = _start_of(since)
    for record in snapshot.ledger.instances.values():
        if record.prices:
            totals[record.pool or ""] += known_cost(
                record, max(start, record.tallied_until or 0), snapshot.now
            )
    return totals


def _tally(snapshot: Snapshot, pool: str) -> Mapping[str, float]:
    return (snapshot.recall(Topic.SPENT, pool) or SpendTally()).days


def _day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment).astimezone().date()


def _start_of(day: date) -> float:
    return datetime.combine(day, time()).timestamp()


def day_began(now: float) -> float:
    return _start_of(_day_of(now))


def first_days(now: float) -> dict[str, date]:
    """Of the periods that a cap can be for, in the controller's time zone."""
    return {"day": _day_of(now), "month": _day_of(now).replace(day=1)}


# The caps. `supply` and `fallback` go by the memo of one that is reached.


@dataclass(frozen=True, slots=True)
class SpendCap:
    pool: str  # or ALL_POOLS
    period: str
    amount: float

    def used(self, spent_by_pool: Mapping[str, float]) -> float:
        """The share of it."""
        total = spent_by_pool.get(self.pool, 0) if self.pool else sum(spent_by_pool.values())
        return total / self.amount if self.amount else 1

    def __str__(self) -> str:
        return f"{money(self.amount)} a {self.period}"


def caps_in(settings: Settings) -> list[SpendCap]:
    amounts = {ALL_POOLS: (settings.spend.max_per_day, settings.spend.max_per_month)}
    amounts |= {
        name: (pool.max_spend_per_day, pool.max_spend_per_month) for name, pool in settings.pools.items()
    }
    return [
        SpendCap(pool, period, amount)
        for pool, (day, month) in amounts.items()
        for period, amount in (("month", month), ("day", day))
        if amount is not None
    ]


def is_capped(snapshot: Snapshot, pool: str) -> bool:
    return any(snapshot.memo(Topic.CAPPED, subject) for subject in (pool, ALL_POOLS))


def watch_caps(snapshot: Snapshot, settings: Settings) -> Iterator[Note | Report]:
    caps, reached, warned = caps_in(settings), set[str](), set[str]()
    periods = {cap.period for cap in caps}
    totals = {
        period: spent(snapshot, day) for period, day in first_days(snapshot.now).items() if period in periods
    }
    for cap in caps:
        used, target = cap.used(totals[cap.period]), Target.of_pool(cap.pool) if cap.pool else CLUSTER
        whose = "it has" if cap.pool else "the pools have"
        if used >= 1 and cap.pool not in reached:
            reached.add(cap.pool)
            key = f"[pools.{cap.pool}] max_spend" if cap.pool else "[spend] max"
            why = (
                f"{whose} reached the spending cap of {cap}. Jobs run on, but launches and fall-backs "
                f"are stopped until the {cap.period} ends or {key}_per_{cap.period} is raised"
            )
            yield Report("spend-cap", target, why, needs_person=True)
        elif used >= settings.spend.warn_at and cap.pool not in reached | warned:
            warned.add(cap.pool)
            why = (
                f"{whose} spent over {settings.spend.warn_at:.0%} of the cap of {cap}, at which launches stop"
            )
            yield Report("spend-warning", target, why, needs_person=True)
    memos = snapshot.ledger.memos.get(Topic.CAPPED, {})
    yield from (note(Memo(Topic.CAPPED, pool, snapshot.now)) for pool in sorted(reached - memos.keys()))
    yield from (note(Forget(memo)) for pool, memo in memos.items() if pool not in reached)
    yield from _report_unpriced(snapshot, caps)


def _report_unpriced(snapshot: Snapshot, caps: Sequence[SpendCap]) -> Iterator[Report]:
    capped, unpriced = {cap.pool for cap in caps}, defaultdict[str, int](int)
    for record in snapshot.ledger.instances.values() if caps else ():
        unknown = not record.prices or record.prices[-1].hourly is None
        late = unknown and record.alive and snapshot.now - record.launched_at > _PRICED_WITHIN
        if late and record.pool and not capped.isdisjoint((record.pool, ALL_POOLS)):
            unpriced[record.pool] += 1
    for pool, count in unpriced.items():
        why = (
            f"the spending cap leaves out {counted(count, 'instance')} with no price; set one in the settings"
        )
        yield Report("unpriced", Target.of_pool(pool), why, needs_person=True)
