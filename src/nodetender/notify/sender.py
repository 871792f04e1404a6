"""One thread that follows the ledger's events into an outbox, and carries its messages to one endpoint."""

import fcntl
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from nodetender.errors import NodetenderError
from nodetender.ledger import queries
from nodetender.ledger.store import Ledger
from nodetender.model.records import Alert
from nodetender.notify.endpoints import Endpoint
from nodetender.notify.outbox import STALE_SECONDS, Outbox
from nodetender.settings.tables import Settings

log = logging.getLogger("nodetender")

_LONGEST_POLL = 2
_LONGEST_RETRY = 300
_JUST_NOW_SECONDS = 60
_MOST_EVENTS = 100_000  # of a backlog, such as builds up while [notify] is switched off


@dataclass(frozen=True, slots=True)
class Start:
    """Where the ledger stood before the controller's first pass."""

    cursor: int
    standing: tuple[Alert, ...]

    @classmethod
    def of(cls, ledger: Ledger) -> "Start":
        cursor = queries.latest_event(ledger)
        # The notifier begins afresh on a ledger that was replaced, just after the event that says so.
        just_now = queries.Selection(since=time.time() - _JUST_NOW_SECONDS, actions=[queries.REPLACED])
        if queries.events(ledger, just_now, after=cursor - 1):
            cursor -= 1
        return cls(cursor, tuple(ledger.view().alerts.values()))


class Sender:
    def __init__(self, settings: Settings, sender: str, kind: type[Outbox], endpoint: Endpoint) -> None:
        self._settings, self._sender, self._kind, self._endpoint = settings, sender, kind, endpoint
        self._path = settings.state_dir / "notify" / f"{kind.stream}-{endpoint.fingerprint}.json"
        self._poll = min(settings.interval, _LONGEST_POLL)
        self._retry_at = self._retry_wait = 0.0
        self._unsaved = True
        self._troubles: dict[str, str] = {}

    def run(self, ledger: Ledger, start: Start, stop: threading.Event) -> None:
        with self._sole_sender():
            outbox = self._load(start)
            while True:
                with self._surviving("follow the ledger"):
                    self._follow(ledger, outbox)
                self._save(outbox)
                with self._surviving("send"):
                    self._deliver(outbox, stop)
                if stop.wait(self._poll):
                    return

    def _follow(self, ledger: Ledger, outbox: Outbox) -> None:
        for number, event in queries.events(ledger, after=outbox.cursor, last=_MOST_EVENTS).items():
            outbox.cursor, self._unsaved = number, True
            if time.time() - event.at < STALE_SECONDS:
                outbox.take(event)

    def _deliver(self, outbox: Outbox, stop: threading.Event) -> None:
        if time.monotonic() < self._retry_at:
            return
        failure = None
        for message in list(outbox.due(time.time(), self._settings.notify)):
            if stop.is_set():
                return
            try:
                self._endpoint.send(self._sender, message)
            except NodetenderError as error:
                failure = error  # one owner's bad address must not hold up the others' messages
                continue
            log.info("told %s: %s", message.user or self._endpoint.place, message.title)
            outbox.sent(message, time.time(), self._settings.notify)
            self._unsaved = True
            self._save(outbox)
        if failure is None:
            self._retry_wait = 0
            return
        if not self._retry_wait:
            log.warning("%s; the message is kept, and tried again", failure)
        self._retry_wait = min(2 * self._retry_wait or self._poll, _LONGEST_RETRY)
        self._retry_at = time.monotonic() + self._retry_wait

    def _load(self, start: Start) -> Outbox:
        try:
            outbox = self._kind.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):
            outbox = self._kind(cursor=start.cursor)
            outbox.begin(start.standing)
        # A cursor beyond the end belongs to a ledger that has since been replaced.
        outbox.cursor = min(outbox.cursor, start.cursor)
        return outbox

    def _save(self, outbox: Outbox) -> None:
        """If this fails, messages still go out; a restart then begins afresh, or repeats the latest."""
        if self._unsaved:
            with self._surviving("keep its outbox"):
                draft = self._path.with_suffix(".new")
                draft.write_text(outbox.model_dump_json(), "utf-8")
                draft.replace(self._path)
                self._unsaved = False

    @contextmanager
    def _sole_sender(self) -> Iterator[None]:
        """Wait for the sender before this one, which after a reload may still be waiting for an answer."""
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)  # an outbox quotes users' commands
            lock = self._path.with_suffix(".lock").open("w")
        except OSError:
            yield  # saving will fail too, and say why
            return
        with lock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _surviving(self, task: str) -> Iterator[None]:
        """Nothing may end the thread, since nobody would hear of trouble again. Each failure is said once."""
        try:
            yield
        except Exception as error:
            # What is unforeseen may come from Apprise, and quote a URL.
            said = str(error) if isinstance(error, NodetenderError | OSError) else type(error).__name__
            if self._troubles.get(task) != said:
                log.warning("the notifier for %s cannot %s: %s", self._endpoint.place, task, said)
            self._troubles[task] = said
        else:
            self._troubles.pop(task, None)
