"""Reading the ledger's open rows, and writing to it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any, Protocol, Self

import sqlalchemy as sa

from nodetender.batches import batches
from nodetender.errors import NodetenderError
from nodetender.ledger import tables
from nodetender.ledger.tables import TABLE_OF
from nodetender.model import records
from nodetender.model.records import Event, Forget, InstanceRecord, Record, Write
from nodetender.model.snapshot import LedgerView

_VERSION = sa.select(sa.func.coalesce(sa.func.max(tables.writes.c.count), 0))
_LAST_INCIDENT = sa.select(sa.func.coalesce(sa.func.max(tables.incidents.c.id), 0))
_FIRST_WRITE = tables.writes.insert().values(count=1)
_NEXT_WRITE = tables.writes.update().values(count=tables.writes.c.count + 1)
_ADD_EVENTS = tables.events.insert()
_EVENT_FIELDS = [column.name for column in tables.events.c if not column.primary_key]

Key = tuple[Any, ...]
Changes = Mapping[type[Any], Mapping[Key, Record | None]]  # None deletes


class LedgerError(NodetenderError):
    pass


class LedgerReplaced(Exception):
    """Raised within a transaction: this is not the ledger that was opened. The text ends "the ledger ..."."""


class Files(Protocol):
    """The checks that a ledger in a file needs. Each may raise LedgerReplaced."""

    def before_transaction(self) -> None: ...

    def in_transaction(self, connection: sa.Connection, *, writing: bool) -> None: ...

    def after_write(self) -> None: ...

    def close_to_others(self) -> None: ...

    def close(self) -> None: ...


class Ledger:
    def __init__(
        self, engine: sa.Engine, name: str, *, shared: bool = True, files: Files | None = None
    ) -> None:
        """Unless it is `shared`, nobody else can write to it."""
        self._engine = engine
        self._writing_engine = engine.execution_options(writing=True)
        self._shared, self._files = shared, files
        self._cache: RowCache | None = None
        self.name = name
        self.fence: Callable[[sa.Connection], None] | None = None  # may refuse a write, in its transaction
        self.watchful = False  # a count of writes that has gone down means that it was replaced
        self.replaced: str | None = None  # says how; from then until `reset`, every transaction is refused

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()
        if self._files:
            self._files.close()

    def close_to_others(self) -> None:
        """From now on only its owner and its group may read it. A database has its own grants."""
        if self._files:
            self._files.close_to_others()

    def lost(self, how: str) -> LedgerError:
        """Note that the ledger is not the one that was opened, and give the error to raise."""
        self.replaced = f"the ledger {self.name} {how}"
        return LedgerError(self.replaced)

    def last_read(self) -> tuple[LedgerView, int]:
        """The rows in memory, and the count of writes that they stand for."""
        return (self._cache.view(), self._cache.version) if self._cache else (LedgerView(), 0)

    def reset(self) -> None:
        """Close it and drop the rows in memory, so that this object can serve another ledger."""
        self.close()
        self._cache = self.replaced = None

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        if self.replaced:
            raise LedgerError(self.replaced)
        files = self._files
        try:
            if files:
                files.before_transaction()
            with (self._writing_engine if writing else self._engine).begin() as connection:
                if files:
                    files.in_transaction(connection, writing=writing)
                yield connection
            if files and writing:
                files.after_write()
        except LedgerReplaced as error:
            raise self.lost(str(error)) from None
        except sa.exc.DBAPIError as error:
            verb, cause = "write" if writing else "read", str(error.orig).partition("\n")[0]
            raise LedgerError(f"cannot {verb} the ledger {self.name}: {cause}") from None

    def view(self, listed: Collection[tuple[str, str]] = ()) -> LedgerView:
        """`listed` are the instances that providers show as existing, by provider and id."""
        cache = self._cache
        if cache is None or self._shared:
            with self.transaction() as connection:
                version = self._version(connection)
                if cache is None or cache.version != version:
                    last_incident = connection.execute(_LAST_INCIDENT).scalar_one()
                    cache = self._cache = RowCache(version, _open_records(connection), last_incident)
        view = cache.view()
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
            if self.watchful:
                self._version(connection)
            for kind, rows in changes.items():
                _change(connection, tables.TABLE_OF[kind], rows)
            if events:
                connection.execute(_ADD_EVENTS, events)
            if self._shared and not connection.execute(_NEXT_WRITE).rowcount:
                connection.execute(_FIRST_WRITE)
        # If somebody else has written too, the counts now differ, and the next view reads everything.
        if self._cache:
            self._cache.apply(changes)

    def open_records(self) -> list[Record]:
        with self.transaction() as connection:
            return list(_open_records(connection))

    def _version(self, connection: sa.Connection) -> int:
        version: int = connection.execute(_VERSION).scalar_one()
        if self.watchful and self._cache and version < self._cache.version:
            raise LedgerReplaced("was emptied or restored")
        return version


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


# The ledger's open rows in memory, so that a pass need not read them all again.


def _key_getter(names: list[str]) -> Callable[[Record], Key]:
    get = attrgetter(*names)
    return get if len(names) > 1 else lambda record: (get(record),)


KEY_OF = {kind: _key_getter(table.primary_key.columns.keys()) for kind, table in TABLE_OF.items()}


def _by_name(rows: Mapping[Key, Any]) -> dict[Any, Any]:
    return {key[0]: row for key, row in rows.items()}


def _nested(rows: Mapping[Key, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {}
    for (outer, inner), row in rows.items():
        nested.setdefault(outer, {})[inner] = row
    return nested


def _by_instance(rows: Mapping[Key, Any]) -> dict[Key, list[Any]]:
    grouped: dict[Key, list[Any]] = {}
    for key, row in rows.items():
        grouped.setdefault(key[:2], []).append(row)
    return grouped


# Each makes a fresh mapping, because views are handed to other threads.
_PARTS: Mapping[type[Any], tuple[str, Callable[[Mapping[Key, Any]], Any]]] = {
    records.InstanceRecord: ("instances", dict),
    records.Launch: ("launches", _by_name),
    records.Run: ("runs", _by_instance),
    records.Incident: ("incidents", _by_name),
    records.SeenRun: ("seen_runs", dict),
    records.LostRun: ("lost_runs", dict),
    records.FleetSize: ("fleet", _by_name),
    records.Repair: ("repairs", _nested),
    records.Memo: ("memos", _nested),
    records.BudgetUse: ("budget_uses", _by_name),
    records.Attempt: ("attempts", dict),
    records.Alert: ("alerts", dict),
}


class RowCache:
    def __init__(self, version: int, rows: Iterable[Record], last_incident: int) -> None:
        self.version = version  # of the ledger, which counts its writes
        self._rows: dict[type[Any], dict[Key, Record]] = {kind: {} for kind in TABLE_OF}
        for row in rows:
            self._rows[type(row)][KEY_OF[type(row)](row)] = row
        self._view = LedgerView(last_incident=last_incident)
        self._changed = set(TABLE_OF)

    def apply(self, changes: Changes) -> None:
        """Follow one write of our own."""
        self.version += 1
        if ids := [key[0] for key in changes.get(records.Incident, ())]:
            self._view = replace(self._view, last_incident=max(self._view.last_incident, *ids))
        for kind, rows in changes.items():
            self._changed.add(kind)
            for key, row in rows.items():
                if row is not None and getattr(row, "open", True):
                    self._rows[kind][key] = row
                else:
                    self._rows[kind].pop(key, None)

    def view(self) -> LedgerView:
        if self._changed:
            parts = {_PARTS[kind][0]: _PARTS[kind][1](self._rows[kind]) for kind in self._changed}
            self._view = replace(self._view, **parts)
            self._changed.clear()
        return self._view
