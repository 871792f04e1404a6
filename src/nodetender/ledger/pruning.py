"""Dropping old history. Open business is never dropped, however old."""

import sqlalchemy as sa

from nodetender.ledger.store import Ledger
from nodetender.ledger.tables import events, instances, launches, runs

_AT_ONCE = 5000  # rows of each table, so that no pass is kept waiting


def prune(ledger: Ledger, before: float) -> bool:
    """Drop some of what ended before that time. False once there was nothing left to drop."""
    still_there = sa.exists().where(
        instances.c.provider == runs.c.provider, instances.c.id == runs.c.instance
    )
    old = {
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
