"""Reading the ledger's open business, and writing to it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, Self

import sqlalchemy as sa

from nodetender.batches import batches
from nodetender.errors import NodetenderError
from nodetender.ledger import tables
from nodetender.ledger.business import KEY_OF, Key, OpenBusiness
from nodetender.model.records import Event, Forget, InstanceRecord, Record, Write
from nodetender.model.snapshot import LedgerView

_VERSION = sa.select(sa.func.coalesce(sa.func.max(tables.writes.c.count), 0))
_FIRST_WRITE = tables.writes.insert().values(count=1)
_NEXT_WRITE = tables.writes.update().values(count=tables.writes.c.count + 1)
_ADD_EVENTS = tables.events.insert()
_EVENT_FIELDS = [column.name for column in tables.events.c if not column.primary_key]


class LedgerError(NodetenderError):
    pass


class Ledger:
    def __init__(self, engine: sa.Engine, name: str, *, shared: bool = True) -> None:
        """Unless it is `shared`, nobody else can write to it."""
        self._engine = engine
        self._writing_engine = engine.execution_options(writing=True)
        self._shared = shared
        self._business: OpenBusiness | None = None
        self.name = name
        self.fence: Callable[[sa.Connection], None] | None = None  # may refuse a write, in its transaction

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        try:
            with (self._writing_engine if writing else self._engine).begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            verb, cause = "write" if writing else "read", str(error.orig).partition("\n")[0]
            raise LedgerError(f"cannot {verb} the ledger {self.name}: {cause}") from None

    def view(self, listed: Collection[tuple[str, str]] = ()) -> LedgerView:
        """`listed` are the instances that providers show as existing, by provider and id."""
        business = self._business
        if business is None or self._shared:
            with self.transaction() as connection:
                version = connection.execute(_VERSION).scalar_one()
                if business is None or business.version != version:
                    business = self._business = OpenBusiness(version, _open_records(connection))
        view = business.view()
        if not (others := [key for key in listed if key not in view.instances]):
            return view
        with self.transaction() as connection:
            return replace(view, closed={record.key: record for record in _instances(connection, others)})

    def write(self, writes: Iterable[Write]) -> None:
        """All of them or none. Of several writes to one record, the last counts."""
        events = []
        changes: dict[type[Any], dict[Key, Record | None]] = defaultdict(dict)
        for write in writes:
            if isinstance(write, Event):
                events.append({name: getattr(write, name) for name in _EVENT_FIELDS})
            elif isinstance(write, Forget):
                changes[type(write.record)][KEY_OF[type(write.record)](write.record)] = None
            else:
                changes[type(write)][KEY_OF[type(write)](write)] = write
        if not events and not changes:
            return
        with self.transaction(writing=True) as connection:
            if self.fence:
                self.fence(connection)
            for kind, rows in changes.items():
                _change(connection, tables.TABLE_OF[kind], rows)
            if events:
                connection.execute(_ADD_EVENTS, events)
            if self._shared and not connection.execute(_NEXT_WRITE).rowcount:
                connection.execute(_FIRST_WRITE)
        # If somebody else has written too, the counts now differ, and the next view reads everything.
        if self._business:
            self._business.apply(changes)

    def open_records(self) -> list[Record]:
        with self.transaction() as connection:
            return list(_open_records(connection))


def _open_records(connection: sa.Connection) -> Iterator[Record]:
    for kind, table in tables.TABLE_OF.items():
        yield from (kind(*row) for row in connection.execute(_select_open(table)))


def _instances(connection: sa.Connection, keys: Sequence[tuple[str, str]]) -> Iterator[InstanceRecord]:
    columns = tables.instances.c
    for provider in sorted({provider for provider, _ in keys}):
        for ids in batches(instance for owner, instance in keys if owner == provider):
            wanted = (columns.provider == provider) & columns.id.in_(ids)
            yield from (InstanceRecord(*row) for row in connection.execute(sa.select(*columns).where(wanted)))


def _change(connection: sa.Connection, table: sa.Table, rows: Mapping[Key, Record | None]) -> None:
    key_names, names = table.primary_key.columns.keys(), table.c.keys()
    if gone := [dict(zip(key_names, key, strict=True)) for key, row in rows.items() if row is None]:
        connection.execute(_delete(table), gone)
    if kept := [{name: getattr(row, name) for name in names} for row in rows.values() if row is not None]:
        connection.execute(_upsert(table, connection.dialect.name), kept)


@cache
def _select_open(table: sa.Table) -> sa.Executable:
    return table.select().where(table.c.open == sa.true()) if "open" in table.c else table.select()


@cache
def _delete(table: sa.Table) -> sa.Executable:
    return table.delete().where(*(column == sa.bindparam(column.name) for column in table.primary_key))


@cache
def _upsert(table: sa.Table, dialect: str) -> sa.Executable:
    # Both dialects spell this alike, but each has its own class, and loading the other's is slow.
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    fresh = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    statement: sa.Executable = insert.on_conflict_do_update(
        index_elements=list(table.primary_key), set_=fresh
    )
    return statement
