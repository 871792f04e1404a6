"""The past, for the commands and pages that explain it."""

from collections import defaultdict
from dataclasses import dataclass

import sqlalchemy as sa

from nodetender.ledger import tables
from nodetender.ledger.store import Ledger
from nodetender.model.records import Event, InstanceRecord, Run


@dataclass(frozen=True, slots=True)
class InstanceHistory:
    record: InstanceRecord
    runs: tuple[Run, ...]


def history(ledger: Ledger) -> list[InstanceHistory]:
    """Every instance with the jobs that it ran, oldest first."""
    instances, runs = tables.instances, tables.runs
    with ledger.transaction() as connection:
        runs_of = defaultdict(list)
        for row in connection.execute(runs.select().order_by(runs.c.started_at, runs.c.job)):
            runs_of[row.provider, row.instance].append(Run(*row))
        rows = connection.execute(instances.select().order_by(instances.c.launched_at, instances.c.id))
        records = [InstanceRecord(*row) for row in rows]
    return [InstanceHistory(record, tuple(runs_of[record.key])) for record in records]


def events(ledger: Ledger, *, after: int = 0, last: int | None = None) -> dict[int, Event]:
    """Events by id, oldest first: those after an id, and of them only the last few if asked."""
    table = tables.events
    query = sa.select(table).where(table.c.id > after).order_by(table.c.id.desc()).limit(last)
    with ledger.transaction() as connection:
        return {row.id: Event(*row[:-1]) for row in reversed(connection.execute(query).all())}
