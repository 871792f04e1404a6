"""The real ledger, in memory, with a disk that can fill up or be lost."""

from collections.abc import Iterable

import sqlalchemy as sa

from nodetender.ledger import sqlite, tables
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.records import Launch, Write


class Books(Ledger):
    def __init__(self) -> None:
        super().__init__(sqlite.in_memory(), "in memory", shared=False)
        with self.transaction(writing=True) as connection:
            tables.metadata.create_all(connection, checkfirst=False)
        self.full = False
        self.tokens: set[str] = set()  # of every launch that was committed
        self.fence = self._refuse_if_full

    def write(self, writes: Iterable[Write]) -> None:
        if writes := list(writes):
            super().write(writes)
            self.tokens.update(write.token for write in writes if isinstance(write, Launch))

    def reopen(self) -> None:
        """As a new process would: it knows only what is in the tables."""
        self._business = None

    def lose(self) -> None:
        self.reopen()
        self.full = False
        with self.transaction(writing=True) as connection:
            for name in tables.metadata.tables:
                connection.exec_driver_sql(f"DELETE FROM {name}")

    def _refuse_if_full(self, _: sa.Connection) -> None:
        if self.full:
            raise LedgerError("cannot write the ledger: database or disk is full")
