"""Making sure that one controller acts, and that it acts on the ledger that is there now."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf
from typing import Protocol

from nodetender.controller.event_log import log, sentence
from nodetender.controller.status import ControllerStatus
from nodetender.hostlists import fold
from nodetender.ledger import lease
from nodetender.ledger.beacon import ControllerHealth, answering
from nodetender.ledger.files import StampedFiles
from nodetender.ledger.lease import Lease
from nodetender.ledger.lock import LockFile, sole_controller
from nodetender.ledger.opening import ledger_path, migrate, open_files, open_for_writing, scratch_copy
from nodetender.ledger.queries import REPLACED
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.decisions import CLUSTER
from nodetender.model.records import Event, Memo
from nodetender.model.snapshot import LedgerView
from nodetender.model.state import Topic
from nodetender.settings.tables import Settings

# Whoever deletes or restores a ledger may have more to do, and is not to be raced.
_FILES_SETTLE_SECONDS = 1
_DATABASE_SETTLE_SECONDS = 3
_TEST_WRITE_SECONDS = 60  # a controller with nothing to record must still learn that it could not
_NEARLY_FULL_BYTES = 1 << 20


class Leadership(Protocol):
    period: float  # `term` is to be called at least this often

    def term(self) -> int | None:
        """None while this controller must not act.

        A new number means that another has acted meanwhile, or that the ledger was replaced.
        """

    def require(self) -> None:
        """Raises unless this controller may begin an outside call now. Safe in any thread."""


@contextmanager
def take_leadership(
    settings: Settings, status: ControllerStatus, *, dry_run: bool
) -> Iterator[tuple[Ledger, Leadership]]:
    leader: _Leader | None = None

    def health() -> ControllerHealth:
        return leader.health() if leader else ControllerHealth()

    if dry_run:
        with scratch_copy(settings) as ledger:
            yield ledger, _DryRun()
    elif settings.database is None:
        files = StampedFiles(ledger_path(settings))
        with sole_controller(settings, health) as lock, open_files(files) as ledger:
            leader = _SqliteLeader(ledger, status, files, lock)
            yield ledger, leader
    else:
        with answering(settings, health), open_for_writing(settings) as ledger:
            held = Lease(ledger)
            leader = _PostgresLeader(ledger, status, held)
            yield ledger, leader
            with suppress(LedgerError):
                held.release()


class _DryRun:
    period = inf

    def term(self) -> int | None:
        return 0

    def require(self) -> None:
        pass


@dataclass
class _Loss:
    """A ledger that has gone, until that is recorded in the one that took its place."""

    what: str
    view: LedgerView  # as last read
    version: int
    since: float  # by the monotonic clock


class _Leader(ABC):
    period: float = lease.RENEWAL_SECONDS

    def __init__(self, ledger: Ledger, status: ControllerStatus) -> None:
        self._ledger, self._status = ledger, status
        self._loss: _Loss | None = None
        self._term = 0
        ledger.watchful = True

    def term(self) -> int | None:
        try:
            if self._ledger.replaced or self._loss:
                self._recover()
            return self._term if not self._loss and self._may_act() else None
        except LedgerError as error:
            self._trouble(str(error))
            if self._ledger.replaced:
                self._let_go()
            return None

    def health(self) -> ControllerHealth:
        return ControllerHealth(self._status.problem(time.time()), self._loss is None)

    @abstractmethod
    def require(self) -> None: ...

    @abstractmethod
    def _may_act(self) -> bool: ...

    @abstractmethod
    def _reopen(self, loss: _Loss) -> bool:
        """False if it is too soon."""

    def _nothing_lost(self, loss: _Loss) -> bool:
        return False

    def _let_go(self) -> None:
        ledger = self._ledger
        assert ledger.replaced
        if self._loss is None:
            self._loss = _Loss(ledger.replaced, *ledger.last_read(), time.monotonic())
        self._loss.since = time.monotonic()
        ledger.reset()

    def _recover(self) -> None:
        if replaced := self._ledger.replaced:
            self._trouble(replaced)
            self._let_go()
        assert self._loss
        if self._reopen(self._loss):
            self._record(self._loss)
            self._loss = None

    def _record(self, loss: _Loss) -> None:
        now = time.time()
        kept = list(orders_lost(loss.view, self._ledger.view(), now))
        if self._nothing_lost(loss):
            event = reopening(loss.what, now)
        else:
            event = replacement(loss.what, kept, now)
            self._term += 1
        self._ledger.write([*kept, event])
        log.warning("%s", sentence(event))

    def _trouble(self, text: str) -> None:
        self._status.ledger_failed(text)


class _SqliteLeader(_Leader):
    """The only controller of an SQLite ledger."""

    def __init__(self, ledger: Ledger, status: ControllerStatus, files: StampedFiles, lock: LockFile) -> None:
        super().__init__(ledger, status)
        self._files, self._lock = files, lock
        self._tested_at = time.monotonic()
        self._last_seen: object = None
        self._interrupted = False  # another controller had the lock meanwhile

    def require(self) -> None:
        if self._loss or self._files.change():
            raise LedgerError(f"the ledger {self._ledger.name} is being reopened")

    def health(self) -> ControllerHealth:
        if change := self._files.change():
            return ControllerHealth(f"the ledger {self._ledger.name} {change}", on_ledger=False)
        return super().health()

    def _may_act(self) -> bool:
        self._ledger.view()
        if not self._lock.held:
            raise self._ledger.lost(f"lost its lock file, {self._lock.path.name}")
        self._files.catch_up()
        waited = time.monotonic() - self._tested_at
        if self._files.untested or waited > (self.period if self._in_doubt() else _TEST_WRITE_SECONDS):
            with self._ledger.transaction(writing=True):  # writes the stamp
                self._tested_at = time.monotonic()
        return True

    def _in_doubt(self) -> bool:
        try:
            disk = os.statvfs(self._files.path)
        except OSError:
            return True
        return bool(disk.f_flag & os.ST_RDONLY) or disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES

    def _reopen(self, loss: _Loss) -> bool:
        seen = None
        with suppress(OSError):
            found = self._files.path.stat()
            seen = found.st_ino, found.st_size, found.st_mtime_ns
        if seen != self._last_seen:
            self._last_seen, loss.since = seen, time.monotonic()
        if time.monotonic() - loss.since < _FILES_SETTLE_SECONDS:
            return False
        self._ledger.reset()
        try:
            self._lock.take()
        except LedgerError:
            self._interrupted = True
            raise
        self._files.open(verify=True)
        migrate(self._ledger)
        return True

    def _nothing_lost(self, loss: _Loss) -> bool:
        interrupted, self._interrupted = self._interrupted, False
        return self._files.unchanged and not interrupted and self._ledger.last_read()[1] >= loss.version


class _PostgresLeader(_Leader):
    """One of the controllers that share a PostgreSQL ledger."""

    def __init__(self, ledger: Ledger, status: ControllerStatus, held: Lease) -> None:
        super().__init__(ledger, status)
        self._lease = held
        self._role = ""
        self._led = False  # at the last claim that was answered
        self._lease_term = 0

    def require(self) -> None:
        self._lease.require()

    def term(self) -> int | None:
        term = super().term()
        self._status.standby = self._role == "standby"
        # While the database is away, the lease holds until it runs out.
        return self._term if term is None and not self._loss and self._lease.held else term

    def _may_act(self) -> bool:
        if self._lease.claim():
            self._led = self._lease.held
            if self._lease.term != self._lease_term:
                self._lease_term, self._term = self._lease.term, self._term + 1
            if self._led:
                self._ledger.view()
                self._say("leading", "this controller leads")
            else:
                self._status.ledger_trouble = None
                self._say("standby", f"standing by: {self._lease.holder} leads")
        return self._lease.held

    def _let_go(self) -> None:
        self._lease.forget()
        super()._let_go()

    def _reopen(self, loss: _Loss) -> bool:
        # The lease went with the ledger, so a standby waits for as long as the leader could believe in it.
        if time.monotonic() - loss.since < _DATABASE_SETTLE_SECONDS + (0 if self._led else lease.SECONDS):
            return False
        migrate(self._ledger)
        return True

    def _record(self, loss: _Loss) -> None:
        if self._led:
            with self._lease.unfenced():  # a pause must be in the ledger before anybody leads on it
                super()._record(loss)
        self._term += 1

    def _trouble(self, text: str) -> None:
        if self._role == "cut off" and not (self._ledger.replaced or self._loss):
            self._status.ledger_trouble = text  # an outage has many wordings, and is logged once
        else:
            super()._trouble(text)
        self._role = "cut off"

    def _say(self, role: str, text: str) -> None:
        if role != self._role:
            log.info("%s", text)
            self._role = role


# What a controller writes first in a ledger that was deleted, replaced or restored under it.


def orders_lost(old: LedgerView, new: LedgerView, now: float) -> Iterator[Memo]:
    """The pause and the ignored nodes that were in force, unless the new ledger has a later word on them."""
    for topic in (Topic.PAUSED, Topic.IGNORED):
        for subject, memo in old.memos.get(topic, {}).items():
            there = new.memos.get(topic, {}).get(subject)
            if (memo.until is None or memo.until > now) and (there is None or there.at < memo.at):
                yield memo


def replacement(what: str, kept: list[Memo], now: float) -> Event:
    why = f"{what}; the controller goes on with what is there now, and takes the rest from the live cluster"
    if any(memo.topic == Topic.PAUSED for memo in kept):
        why += "; it is still paused"
    if ignored := [memo.subject for memo in kept if memo.topic == Topic.IGNORED]:
        why += f"; it still ignores {fold(ignored)}"
    return CLUSTER.event(now, REPLACED, why, needs_person=True)


def reopening(what: str, now: float) -> Event:
    return CLUSTER.event(now, "ledger-reopened", f"{what}; it is open again, and nothing was lost")
