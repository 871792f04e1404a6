"""Reading the ledger's open business, and writing to it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Self, TypeVar

import sqlalchemy as sa

from nodetender.errors import NodetenderError
from nodetender.ledger import tables
from nodetender.model.records import (
    Attempt,
    Concern,
    Event,
    Forget,
    InstanceRecord,
    Launch,
    Memo,
    Record,
    Repair,
    Run,
    Spending,
    Write,
)
from nodetender.model.snapshot import LedgerView

R = TypeVar("R")


class LedgerError(NodetenderError):
    pass


class Ledger:
    def __init__(self, engine: sa.Engine, name: str) -> None:
        self._engine = engine
        self.name = name
        self.fence: Callable[[sa.Connection], None] | None = (
            None  # may refuse a write, inside its transaction
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        try:
            with self._engine.execution_options(writing=writing).begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            verb = "write" if writing else "read"
            cause = str(error.orig).partition("\n")[0]
            raise LedgerError(f"cannot {verb} the ledger {self.name}: {cause}") from None

    def view(self, listed: Collection[tuple[str, str]] = ()) -> LedgerView:
        """`listed` are the instances that providers show as existing, by provider and id."""
        with self.transaction() as connection:
            instances = {record.key: record for record in _open(connection, InstanceRecord)}
            runs = defaultdict(list)
            for run in _open(connection, Run):
                runs[run.provider, run.instance].append(run)
            repairs: dict[str, dict[str, Repair]] = {}
            for repair in _open(connection, Repair):
                repairs.setdefault(repair.kind, {})[repair.subject] = repair
            memos: dict[str, dict[str, Memo]] = {}
            for memo in _open(connection, Memo):
                memos.setdefault(memo.topic, {})[memo.subject] = memo
            return LedgerView(
                instances=instances,
                closed={r.key: r for r in _instances(connection, [k for k in listed if k not in instances])},
                launches={launch.token: launch for launch in _open(connection, Launch)},
                runs=dict(runs),
                repairs=repairs,
                memos=memos,
                spendings={spending.budget: spending for spending in _open(connection, Spending)},
                attempts={(a.action, a.target): a for a in _open(connection, Attempt)},
                concerns={(c.name, c.kind, c.target): c for c in _open(connection, Concern)},
            )

    def write(self, writes: Iterable[Write]) -> None:
        """All of them or none. Of several writes to one record, the last counts."""
        events = []
        latest: dict[sa.Table, dict[tuple[Any, ...], Record | None]] = defaultdict(dict)
        for write in writes:
            if isinstance(write, Event):
                events.append({c.name: getattr(write, c.name) for c in tables.events.c if not c.primary_key})
                continue
            record = write.record if isinstance(write, Forget) else write
            table = tables.TABLE_OF[type(record)]
            key = tuple(getattr(record, column.name) for column in table.primary_key)
            latest[table][key] = None if isinstance(write, Forget) else record
        if not events and not latest:
            return
        with self.transaction(writing=True) as connection:
            if self.fence:
                self.fence(connection)
            for table, changes in latest.items():
                _delete(connection, table, [key for key, kept in changes.items() if kept is None])
                _replace(connection, table, [kept for kept in changes.values() if kept is not None])
            if events:
                connection.execute(tables.events.insert(), events)

    def open_records(self) -> list[Record]:
        with self.transaction() as connection:
            return [record for kind in tables.TABLE_OF for record in _open(connection, kind)]


def _open(connection: sa.Connection, kind: type[R]) -> list[R]:
    table = tables.TABLE_OF[kind]
    query = table.select().where(table.c.open == sa.true()) if "open" in table.c else table.select()
    return [kind(*row) for row in connection.execute(query)]


def _instances(connection: sa.Connection, keys: Sequence[tuple[str, str]]) -> Iterator[InstanceRecord]:
    columns = tables.instances.c
    for provider in sorted({provider for provider, _ in keys}):
        ids = [instance for owner, instance in keys if owner == provider]
        for start in range(0, len(ids), 500):
            wanted = (columns.provider == provider) & columns.id.in_(ids[start : start + 500])
            yield from (InstanceRecord(*row) for row in connection.execute(sa.select(*columns).where(wanted)))


def _delete(connection: sa.Connection, table: sa.Table, keys: Sequence[tuple[Any, ...]]) -> None:
    if keys:
        names = [column.name for column in table.primary_key]
        statement = table.delete().where(*(table.c[name] == sa.bindparam(name) for name in names))
        connection.execute(statement, [dict(zip(names, key, strict=True)) for key in keys])


def _replace(connection: sa.Connection, table: sa.Table, records: Sequence[Record]) -> None:
    if records:
        # Both dialects spell this alike, but each has its own class, and loading the other's is slow.
        insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
        fresh = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
        statement = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=fresh)
        names = table.c.keys()
        connection.execute(statement, [{name: getattr(record, name) for name in names} for record in records])
