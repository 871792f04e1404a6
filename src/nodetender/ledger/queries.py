"""The past and the standing conditions, for the commands and pages that explain them."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from nodetender.ledger import tables
from nodetender.ledger.store import Ledger
from nodetender.model.instances import InstanceState, Offering
from nodetender.model.records import Alert, Event, InstanceRecord, Memo, Repair, Run
from nodetender.model.state import Topic

REPLACED = "ledger-replaced"  # the event with which a controller begins on a ledger that is new to it

_SHOWN_TOPICS = (
    Topic.PUBLIC_JOBS,
    Topic.NODE_RECORD,
    Topic.PAUSED,
    Topic.IGNORED,
    Topic.BREAKER,
    Topic.POOL_STOPPED,
)
_PAGE = 5000
_Conditions = Iterator[sa.ColumnElement[bool]]

_AT_ONCE = 5000  # rows of each table, so that no pass is kept waiting


@dataclass(frozen=True, slots=True)
class Selection:
    """Which events, instances or incidents. What is left empty does not narrow it."""

    since: float | None = None
    until: float | None = None
    nodes: Collection[str] = ()
    jobs: Collection[str] = ()
    instance: str | None = None
    pool: str | None = None
    actions: Collection[str] = ()  # these three apply to events only
    outcomes: Collection[str] = ()
    needs_person: bool = False
    causes: Collection[str] = ()  # these two apply to incidents only
    under_way: bool = False


EVERYTHING = Selection()


@dataclass(frozen=True, slots=True)
class InstanceHistory:
    record: InstanceRecord
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class OpenRecords:
    """What the ledger says holds now."""

    alerts: tuple[Alert, ...] = ()
    memos: tuple[Memo, ...] = ()  # the unexpired ones that people are shown
    repairs: tuple[Repair, ...] = ()
    instances: Mapping[str | None, int] = field(default_factory=dict)  # how many exist, by pool

    def memos_of(self, topic: str) -> dict[str, Memo]:
        return {memo.subject: memo for memo in self.memos if memo.topic == topic}


def standing(ledger: Ledger, now: float) -> OpenRecords:
    alerts, memos, repairs, instances = tables.alerts, tables.memos, tables.repairs, tables.instances.c
    unexpired = memos.c.until.is_(None) | (memos.c.until > now)
    shared = memos.select().where(memos.c.topic.in_(_SHOWN_TOPICS), unexpired)
    existing = (instances.open == sa.true()) & (instances.state != InstanceState.TERMINATED)
    by_pool = sa.select(instances.pool, sa.func.count()).where(existing).group_by(instances.pool)
    with ledger.transaction() as connection:
        return OpenRecords(
            tuple(Alert(*row) for row in connection.execute(alerts.select().order_by(alerts.c.since))),
            tuple(Memo(*row) for row in connection.execute(shared.order_by(memos.c.at))),
            tuple(
                Repair(*row) for row in connection.execute(repairs.select().order_by(repairs.c.started_at))
            ),
            {row[0]: row[1] for row in connection.execute(by_pool)},
        )


def history(
    ledger: Ledger, which: Selection = EVERYTHING, *, last: int | None = None
) -> list[InstanceHistory]:
    """Instances with the jobs that they ran, oldest first."""
    instances = tables.instances
    newest_first = instances.c.launched_at.desc(), instances.c.id.desc(), instances.c.provider
    chosen = instances.select().where(*_instance_conditions(which)).order_by(*newest_first).limit(last)
    return _with_runs(ledger, chosen)[::-1]


def all_history(ledger: Ledger, which: Selection) -> Iterator[InstanceHistory]:
    """In no useful order, and a page at a time, so that a month of a large cluster need not fit in memory."""
    instances = tables.instances
    key, after = sa.tuple_(instances.c.provider, instances.c.id), ("", "")
    in_order = instances.select().where(*_instance_conditions(which)).order_by(*key.clauses)
    while True:
        page = _with_runs(ledger, in_order.where(key > after).limit(_PAGE))
        yield from page
        if len(page) < _PAGE:
            return
        after = page[-1].record.key


def _with_runs(ledger: Ledger, chosen: "sa.Select[*tuple[Any, ...]]") -> list[InstanceHistory]:
    instances, runs = tables.instances, tables.runs
    keys = chosen.with_only_columns(instances.c.provider, instances.c.id)
    theirs = runs.select().where(sa.tuple_(runs.c.provider, runs.c.instance).in_(keys))
    with ledger.transaction() as connection:
        runs_of = defaultdict(list)
        for row in connection.execute(theirs.order_by(runs.c.started_at, runs.c.job)):
            runs_of[row.provider, row.instance].append(Run(*row))
        records = [InstanceRecord(*row) for row in connection.execute(chosen)]
    return [InstanceHistory(record, tuple(runs_of[record.key])) for record in records]


def events(
    ledger: Ledger,
    which: Selection = EVERYTHING,
    *,
    after: int = 0,
    first: int | None = None,
    last: int | None = None,
) -> dict[int, Event]:
    """Events by id, oldest first: those after an id, and of them only the first or last few if asked."""
    table = tables.events
    query = sa.select(table).where(table.c.id > after, *_event_conditions(which))
    query = query.order_by(table.c.id.desc()).limit(last) if last else query.order_by(table.c.id).limit(first)
    with ledger.transaction() as connection:
        rows = connection.execute(query).all()
    return {row[-1]: Event(*row[:-1]) for row in (reversed(rows) if last else rows)}


def all_events(
    ledger: Ledger, which: Selection = EVERYTHING, *, after: int = 0
) -> Iterator[tuple[int, Event]]:
    """A page at a time, so that a slow reader holds neither the whole log nor a transaction."""
    while page := events(ledger, which, after=after, first=_PAGE):
        yield from page.items()
        if len(page) < _PAGE:
            return
        after = max(page)


def jobs_named(ledger: Ledger, name: str) -> set[str]:
    """The recorded tasks of the array with that id, and the job whose processes went by it."""
    lost = tables.lost_runs.c
    found = [
        sa.select(column).where(column.startswith(f"{name}_", autoescape=True))
        for column in (tables.events.c.job, tables.runs.c.job, lost.job)
    ]
    with ledger.transaction() as connection:
        return set(connection.scalars(sa.union(*found, sa.select(lost.job).where(lost.raw_id == name))))


def latest_event(ledger: Ledger) -> int:
    with ledger.transaction() as connection:
        return connection.scalar(sa.select(sa.func.max(tables.events.c.id))) or 0


def _event_conditions(which: Selection) -> _Conditions:
    columns = tables.events.c
    if which.since is not None:
        yield columns.at >= which.since
    if which.until is not None:
        yield columns.at <= which.until
    if which.needs_person:
        yield columns.needs_person == sa.true()
    yield from among(columns.node, which.nodes)
    yield from among(columns.job, which.jobs)
    yield from among(columns.action, which.actions)
    yield from among(columns.outcome, which.outcomes)
    if which.instance:
        yield columns.instance == which.instance
    if which.pool:
        yield columns.pool == which.pool


def _instance_conditions(which: Selection) -> _Conditions:
    columns, runs = tables.instances.c, tables.runs.c
    if which.since is not None:
        yield columns.ended_at.is_(None) | (columns.ended_at >= which.since)
    if which.until is not None:
        yield columns.launched_at <= which.until
    yield from among(columns.node, which.nodes)
    if which.jobs:
        ran = sa.select(runs.provider, runs.instance).where(*among(runs.job, which.jobs))
        yield sa.tuple_(columns.provider, columns.id).in_(ran)
    if which.instance:
        yield columns.id == which.instance
    if which.pool:
        yield columns.pool == which.pool


def among(column: sa.ColumnElement[Any], values: Collection[str] | Collection[int]) -> _Conditions:
    if values:
        # Quoted into the statement: a host list may hold more names than a statement takes parameters.
        plain = [value if isinstance(value, int) else str(value) for value in values]
        yield column.in_(sa.bindparam(None, plain, expanding=True, literal_execute=True))


# Sums over the instances of a period, which are too many to fetch.


@dataclass(frozen=True, slots=True)
class Usage:
    pool: str | None
    offering: Offering
    instances: int
    preempted: int
    seconds: float
    orphans: int
    orphan_seconds: float


def usage(ledger: Ledger, since: float, until: float) -> list[Usage]:
    """For each pool and offering. Time outside the period is not counted."""
    columns = tables.instances.c
    offering = sa.cast(columns.offering, sa.Text)  # PostgreSQL cannot group by JSON
    end = sa.case((columns.ended_at < until, columns.ended_at), else_=until)
    # The provider says "preempted"; an instance that we ended on its notice has "preemption" in our words.
    preempted = columns.end_reason.contains("preempt")

    def seconds_from(column: sa.ColumnElement[float]) -> sa.ColumnElement[float]:
        start = sa.case((column < since, since), else_=column)
        return sa.func.sum(sa.case((end > start, end - start), else_=0.0))

    query = (
        sa.select(
            columns.pool,
            offering,
            sa.func.count(),
            sa.func.count(sa.case((preempted, 1))),
            seconds_from(columns.launched_at),
            sa.func.count(columns.orphan_since),
            seconds_from(columns.orphan_since),
        )
        .where(columns.launched_at <= until, end >= since)
        .group_by(columns.pool, offering)
    )
    with ledger.transaction() as connection:
        return [Usage(row[0], Offering(*json.loads(row[1])), *row[2:]) for row in connection.execute(query)]


# Dropping old history. Open rows are never dropped, however old.


def prune(ledger: Ledger, before: float) -> bool:
    """Drop some of what ended before that time. False once there was nothing left to drop."""
    events, instances, launches, runs = tables.events, tables.instances, tables.launches, tables.runs
    still_there = sa.exists().where(
        instances.c.provider == runs.c.provider, instances.c.id == runs.c.instance
    )
    incidents, lost_runs, fleet = tables.incidents, tables.lost_runs, tables.fleet_sizes
    # The latest incident stays, so that no id is given out twice. So does the size of the fleet at that time.
    latest = sa.select(sa.func.max(incidents.alias().c.id)).scalar_subquery()
    earlier = fleet.alias().c.since
    size_then = sa.select(sa.func.max(earlier)).where(earlier <= before).scalar_subquery()
    old = {
        incidents: ~incidents.c.open & (incidents.c.returned_at < before) & (incidents.c.id < latest),
        lost_runs: (lost_runs.c.ended_at < before)
        & ~sa.exists().where(incidents.c.id == lost_runs.c.incident),
        fleet: fleet.c.since < size_then,
        events: events.c.at < before,
        launches: ~launches.c.open & (launches.c.sent_at < before),
        instances: ~instances.c.open
        & (sa.func.coalesce(instances.c.ended_at, instances.c.recorded_at) < before),
        runs: ~runs.c.open & ((runs.c.ended_at < before) | ~still_there),
    }
    chosen = {table: sa.select(*table.primary_key).where(condition) for table, condition in old.items()}
    with ledger.transaction() as connection:
        due = [table for table, rows in chosen.items() if connection.execute(rows.limit(1)).first()]
    for table in due:
        with ledger.transaction(writing=True) as connection:
            rows = chosen[table].limit(_AT_ONCE).correlate(None)
            connection.execute(table.delete().where(sa.tuple_(*table.primary_key).in_(rows)))
    return bool(due)
