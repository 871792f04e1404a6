"""The real ledger, in memory, with a disk that can fill up, be lost, or be restored from a backup."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import cast

import sqlalchemy as sa

from nodetender.ledger import sqlite, tables
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.records import Alert, Forget, InstanceRecord, Launch, Write
from nodetender.model.snapshot import LedgerView


@dataclass(frozen=True)
class Backup:
    image: bytes
    tokens: frozenset[str] = frozenset()  # of the launches that it holds
    instances: Mapping[tuple[str, str], InstanceRecord] = field(default_factory=dict)


class _Nowhere:
    """A connection on which a statement does nothing."""

    dialect = SimpleNamespace(name="sqlite")

    def execute(self, *_: object) -> None: ...


class Books(Ledger):
    """SQL would take a quarter of a seed's time, so writes reach the tables only when those are read."""

    def __init__(self) -> None:
        engine = sqlite.in_memory()
        super().__init__(engine, "in memory", shared=False)
        with engine.begin() as connection:
            tables.metadata.create_all(connection, checkfirst=False)
        self._connection = engine.connect()
        self._connection.begin()
        self._sqlite = cast(sqlite3.Connection, self._connection.connection.driver_connection)
        self._sqlite.execute("COMMIT")
        self._empty = Backup(self._sqlite.serialize())
        self._unflushed: list[Write] = []
        self._instances: dict[tuple[str, str], InstanceRecord] = {}  # the closed rows too
        self._flushing = False
        self.fence = self._refuse_if_full
        self.reset()

    def reset(self) -> None:
        """Make it as good as new, which is quicker than making a new one."""
        self.tokens: set[str] = set()  # of every launch that was ever committed
        self.on_alert: Callable[[Alert], None] = lambda alert: None
        self.restore(self._empty)

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        if writing and not self._flushing:
            yield cast(sa.Connection, _Nowhere())
        else:
            self.flush()
            yield self._connection

    def write(self, writes: Iterable[Write]) -> None:
        if writes := list(writes):
            super().write(writes)
            self._unflushed += writes
            for write in writes:
                if isinstance(write, InstanceRecord):
                    self._instances[write.key] = write
                elif isinstance(write, Forget) and isinstance(write.record, InstanceRecord):
                    self._instances.pop(write.record.key, None)
                elif isinstance(write, Launch):
                    self.tokens.add(write.token)
                    self.held_tokens.add(write.token)
                elif isinstance(write, Alert):
                    self.on_alert(write)

    def view(self, listed: Collection[tuple[str, str]] = ()) -> LedgerView:
        view = super().view()
        others = [key for key in listed if key not in view.instances and key in self._instances]
        return replace(view, closed={key: self._instances[key] for key in others}) if others else view

    def flush(self) -> None:
        """Bring the tables up to date."""
        writes, self._unflushed = self._unflushed, []
        if writes:
            cache, self._cache, self._flushing = self._cache, None, True
            try:
                super().write(writes)
            finally:
                self._cache, self._flushing = cache, False

    def reopen(self) -> None:
        """As a new process would: it knows only what is in the tables."""
        self._cache = None

    def backup(self) -> Backup:
        self.flush()
        return Backup(self._sqlite.serialize(), frozenset(self.held_tokens), dict(self._instances))

    def restore(self, backup: Backup | None) -> None:
        """With None, the ledger is lost."""
        backup = backup or self._empty
        self._sqlite.deserialize(backup.image)
        self._unflushed = []
        self._instances = dict(backup.instances)
        self.held_tokens = set(backup.tokens)
        self.full = False
        self.reopen()

    def _refuse_if_full(self, _: sa.Connection) -> None:
        if self.full and not self._flushing:
            raise LedgerError("cannot write the ledger: database or disk is full")
