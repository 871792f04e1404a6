"""The real ledger, in memory, with a disk that can fill up, be lost, or be restored from a backup."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import sqlalchemy as sa

from nodetender.ledger import sqlite, tables
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.records import Concern, Launch, Write


@dataclass(frozen=True)
class Backup:
    image: bytes
    tokens: frozenset[str] = frozenset()  # of the launches that it holds


class Books(Ledger):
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
        self.fence = self._refuse_if_full
        self.reset()

    def reset(self) -> None:
        """Make it as good as new, which is quicker than making a new one."""
        self.tokens: set[str] = set()  # of every launch that was ever committed
        self.on_concern: Callable[[Concern], None] = lambda concern: None
        self.restore(self._empty)

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        """Nothing here fails half-way through a write, and real transactions would take a tenth of a seed."""
        yield self._connection

    def write(self, writes: Iterable[Write]) -> None:
        if writes := list(writes):
            super().write(writes)
            for write in writes:
                if isinstance(write, Launch):
                    self.tokens.add(write.token)
                    self.held_tokens.add(write.token)
                elif isinstance(write, Concern):
                    self.on_concern(write)

    def reopen(self) -> None:
        """As a new process would: it knows only what is in the tables."""
        self._business = None

    def backup(self) -> Backup:
        return Backup(self._sqlite.serialize(), frozenset(self.held_tokens))

    def restore(self, backup: Backup | None) -> None:
        """With None, the ledger is lost."""
        backup = backup or self._empty
        self._sqlite.deserialize(backup.image)
        self.held_tokens = set(backup.tokens)
        self.full = False
        self.reopen()

    def _refuse_if_full(self, _: sa.Connection) -> None:
        if self.full:
            raise LedgerError("cannot write the ledger: database or disk is full")
