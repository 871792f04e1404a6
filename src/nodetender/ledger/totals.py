"""Sums over the instances of a period, which are too many to fetch."""

import json
from dataclasses import dataclass

import sqlalchemy as sa

from nodetender.ledger import tables
from nodetender.ledger.store import Ledger
from nodetender.model.instances import Offering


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


def offerings_behind(ledger: Ledger, action: str, since: float) -> dict[str, Offering]:
    """The offering of each instance that has had such an event."""
    instances, events = tables.instances.c, tables.events.c
    named = sa.select(events.instance).where(events.action == action, events.at >= since)
    query = sa.select(instances.id, instances.offering).where(instances.id.in_(named))
    with ledger.transaction() as connection:
        return {row.id: row.offering for row in connection.execute(query)}
