"""A cloud's notices, and the watcher that polls for them and remembers them through errors."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

READ_SECONDS = 4.0

log = logging.getLogger(__name__)


class NoticeKind(StrEnum):
    PREEMPTION = "preemption"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"


@dataclass(frozen=True)
class Notice:
    id: str  # the same for as long as the notice is in force, even if its deadline moves
    kind: NoticeKind
    deadline: float | None  # epoch seconds, perhaps past; None for advice that names no time
    survives: bool  # the instance restarts, rather than stops or ends
    summary: str  # our own words: no text from the service is repeated


@dataclass(frozen=True)
class NoticeReading:
    """The notices in force. That one is missing means nothing if its kind is in `unknown`."""

    notices: tuple[Notice, ...] = ()
    unknown: frozenset[NoticeKind] = frozenset()
    trouble: str = ""

    @property
    def quiet(self) -> bool:
        """The service answered in full, and has nothing to announce."""
        return not self.notices and not self.unknown

    def __add__(self, other: "NoticeReading") -> "NoticeReading":
        troubles = dict.fromkeys(filter(None, (self.trouble, other.trouble)))
        return NoticeReading(self.notices + other.notices, self.unknown | other.unknown, "; ".join(troubles))


class NoticeSource(Protocol):
    @property
    def period(self) -> float:
        """Seconds between polls."""

    def read(self, within: float = READ_SECONDS) -> NoticeReading:
        """Ask the service, in at most `within` seconds. A failure is a reading, not an exception."""


# Polls a source in the background, and remembers its notices through errors.


class Watcher:
    """Keeps the latest known notices, soonest deadline first.

    `on_change` is called on the watcher's own thread: after the first poll, and whenever the notices or the
    unknown kinds change. Polling waits for it, so it should only wake whoever does the work.
    """

    def __init__(self, source: NoticeSource, on_change: Callable[[NoticeReading], None]) -> None:
        self._source = source
        self._on_change = on_change
        self._lock = threading.Lock()
        self._latest = NoticeReading(unknown=frozenset(NoticeKind), trouble="not read yet")
        self._latest_began = -math.inf
        self._in_trouble = False
        self._stopping = threading.Event()

    @property
    def latest(self) -> NoticeReading:
        """A notice stays here until the service itself says that it is over."""
        return self._latest

    def start(self) -> None:
        threading.Thread(target=self._watch, name="notices", daemon=True).start()

    def stop(self) -> None:
        """End the polling, without waiting for a poll that is under way."""
        self._stopping.set()

    def read_now(self, within: float = 1.0) -> NoticeReading:
        """One quick read on the caller's thread, as at shutdown, which a preemption may have begun."""
        began = time.monotonic()
        try:
            reading = self._source.read(within)
        except Exception as error:  # a watcher that died would miss every later notice
            reading = NoticeReading(unknown=frozenset(NoticeKind), trouble=repr(error))
        with self._lock:
            # Of two reads that overlap, the one begun later is believed, whichever finishes last.
            if began >= self._latest_began:
                self._latest, self._latest_began = _updated(self._latest, reading), began
            else:
                self._latest = _updated(reading, self._latest)
            self._log_trouble()
            return self._latest

    def _watch(self) -> None:
        told = None
        while not self._stopping.is_set():
            reading = self.read_now(READ_SECONDS)
            news = (reading.notices, reading.unknown)
            if news != told and not self._stopping.is_set():
                try:
                    self._on_change(reading)
                    told = news
                except Exception:
                    log.exception("could not pass on the cloud's notices; trying again")
            self._stopping.wait(self._source.period)

    def _log_trouble(self) -> None:
        in_trouble = bool(self._latest.unknown)
        if in_trouble and not self._in_trouble:
            log.warning("cannot read the cloud's notices, and will keep trying: %s", self._latest.trouble)
        elif self._in_trouble and not in_trouble:
            log.info("the cloud's notices can be read again")
        self._in_trouble = in_trouble


def _updated(older: NoticeReading, newer: NoticeReading) -> NoticeReading:
    notices = {notice.id: notice for notice in older.notices if notice.kind in newer.unknown}
    notices |= {notice.id: notice for notice in newer.notices}
    return NoticeReading(tuple(sorted(notices.values(), key=_urgency)), newer.unknown, newer.trouble)


def _urgency(notice: Notice) -> tuple[float, str]:
    return (math.inf if notice.deadline is None else notice.deadline, notice.id)
