"""Which of several controllers on one PostgreSQL ledger leads.

The lease is timed by the database's clock, so the head nodes' clocks need not agree. Its holder stops acting
a little before it runs out, by its own clock, and every write checks it in the same transaction.
"""

import os
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from nodetender.ledger.store import Ledger, LedgerError, LedgerReplaced
from nodetender.ledger.tables import leases

SECONDS = 10
RENEWAL_SECONDS = 1
_MARGIN_SECONDS = 2

_NOW = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
_TABLE = sa.select(sa.func.to_regclass(leases.name))
_ROW = sa.select(leases.c.holder, leases.c.term, leases.c.until, leases.c.until > _NOW)


class NotLeading(LedgerError):
    def __init__(self) -> None:
        super().__init__("this controller does not hold the lease")


class Lease:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._me = f"{socket.gethostname()} pid {os.getpid()} {uuid.uuid4().hex[:8]}"
        self._asked_at = self._good_until = -float(SECONDS)
        self.holder: str | None = None  # as last seen
        self.term = 0  # goes up whenever the lease changes hands
        self._until = 0.0  # as last seen, by the database's clock
        ledger.fence = self._fence

    @property
    def held(self) -> bool:
        return _uptime() < self._good_until

    def require(self) -> None:
        """Safe in any thread, and asks nobody."""
        if not self.held:
            raise NotLeading

    def claim(self) -> bool:
        """Renew the lease, or take it if it has run out. False if it is too soon to ask again."""
        asked_at = _uptime()
        if asked_at - self._asked_at < RENEWAL_SECONDS:
            return False
        self._asked_at = asked_at
        with self._ledger.transaction(writing=True) as connection:
            holder, term, until, in_force = self._read(connection)
            if holder == self._me or not in_force:
                change = leases.update() if holder else leases.insert()
                holder, term = self._me, term + (holder != self._me)
                renewal = change.values(name="controller", holder=holder, term=term, until=_NOW + SECONDS)
                until = connection.execute(renewal.returning(leases.c.until)).scalar_one()
        self.holder, self.term, self._until = holder, term, until
        self._good_until = asked_at + SECONDS - _MARGIN_SECONDS if holder == self._me else -SECONDS
        return True

    def release(self) -> None:
        """So that a standby need not wait for it to run out."""
        self._good_until = -SECONDS
        with self._ledger.transaction(writing=True) as connection:
            connection.execute(leases.update().where(leases.c.holder == self._me).values(until=0))

    def forget(self) -> None:
        """Begin afresh, on another ledger."""
        self._asked_at = self._good_until = -float(SECONDS)
        self.holder, self.term, self._until = None, 0, 0.0

    @contextmanager
    def unfenced(self) -> Iterator[None]:
        """Write without the lease, as a person's command does."""
        self._ledger.fence = None
        try:
            yield
        finally:
            self._ledger.fence = self._fence

    def _fence(self, connection: sa.Connection) -> None:
        if self._read(connection)[0] != self._me:
            raise NotLeading

    def _read(self, connection: sa.Connection) -> tuple[str | None, int, float, bool]:
        """The lease only ever moves forward, so one that has gone back belongs to another ledger."""
        if connection.scalar(_TABLE) is None:
            raise self._replaced("was dropped")
        holder, term, until, in_force = connection.execute(_ROW).first() or (None, 0, 0.0, False)
        gone_back = holder != self.holder or (holder == self._me and 0 < until < self._until)
        if term < self.term or (term == self.term and gone_back):
            raise self._replaced("was emptied or restored")
        return holder, term, until, in_force

    def _replaced(self, how: str) -> LedgerReplaced:
        self._good_until = -SECONDS
        return LedgerReplaced(how)


def leader(ledger: Ledger) -> str | None:
    """Who holds the lease now."""
    with ledger.transaction() as connection:
        if connection.dialect.name != "postgresql":
            return None
        holder: str | None = connection.scalar(sa.select(leases.c.holder).where(leases.c.until > _NOW))
        return holder


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # unlike the monotonic clock, it runs on through a suspend
