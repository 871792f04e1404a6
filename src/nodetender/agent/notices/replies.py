"""Asking a metadata service, and reading replies that may be garbage, so that a bad part hides no good one.

`http.client` uses no proxy and follows no redirect.
"""

import json
import re
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, HTTPException, IncompleteRead
from typing import Any

from nodetender.agent.notices.watcher import Notice, NoticeKind, NoticeReading
from nodetender.errors import UsageError

MAX_REPLY_BYTES = 256 * 1024

_URL = re.compile(
    r"http://(?P<authority>(?:\[(?P<v6>[0-9a-fA-F:]+)\]|(?P<v4>[0-9.]+|localhost))(?::(?P<port>[0-9]{1,5}))?)/?"
)

# Asks about one kind of notice, and is done by the given monotonic time.
KindReader = Callable[[float], NoticeReading]


# Asking a metadata service, with one time limit for the whole call.
#
# `http.client` uses no proxy and follows no redirect.


class NoAnswer(Exception):
    """The service said nothing that can be relied on."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes

    def text(self) -> str:
        """The body of a successful reply."""
        if self.status != 200:
            raise NoAnswer(f"HTTP status {self.status}")
        return self.body.decode(errors="replace").strip()


class MetadataService:
    def __init__(self, url: str) -> None:
        # Names are refused because looking one up cannot be given a time limit.
        refusal = UsageError(
            f"the metadata URL must be http://ADDRESS[:PORT], with a numeric address; {url!r} is not"
        )
        parts = _URL.fullmatch(url)
        if not parts:
            raise refusal
        host = (parts["v6"] or parts["v4"]).replace("localhost", "127.0.0.1")
        port = int(parts["port"] or 80)
        self._family = socket.AF_INET6 if parts["v6"] else socket.AF_INET
        try:
            socket.inet_pton(self._family, host)
        except OSError:
            raise refusal from None
        if not 0 < port < 65536:
            raise refusal
        self._address = (host, port)
        self._authority = parts["authority"]

    def ask(self, method: str, path: str, headers: Mapping[str, str], until: float) -> Reply:
        """One request, finished by the monotonic time `until`."""
        try:
            with _TimedSocket(self._family) as connection, closing(HTTPConnection(*self._address)) as client:
                connection.until, client.sock = until, connection
                connection.settimeout(_time_left(until))
                connection.connect(self._address)
                client.request(
                    method, path, headers={"Host": self._authority, "Connection": "close", **headers}
                )
                with client.getresponse() as response:
                    body = response.read(MAX_REPLY_BYTES + 1)
        except OSError as error:
            raise NoAnswer(error.strerror or str(error)) from None
        except (HTTPException, ValueError) as error:
            raise NoAnswer(
                "the reply was cut short" if isinstance(error, IncompleteRead) else "the reply is not HTTP"
            ) from None
        if len(body) > MAX_REPLY_BYTES:
            raise NoAnswer("the reply is too large")
        if response.length:
            raise NoAnswer("the reply was cut short")
        return Reply(response.status, body)


class _TimedSocket(socket.socket):
    """A plain socket's time-out starts again with every byte received."""

    until: float

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self.settimeout(_time_left(self.until))
        return super().recv_into(*arguments, **options)


def _time_left(until: float) -> float:
    left = until - time.monotonic()
    if left <= 0:
        raise NoAnswer("timed out")
    return left


# Reading replies that may be garbage, so that one bad part never hides a good one.


def ask_each(questions: Mapping[NoticeKind, KindReader], within: float) -> NoticeReading:
    """Ask in turn. Each question has a share of the time left, so one that hangs cannot starve the next."""
    end = time.monotonic() + within
    reading = NoticeReading()
    for asked, (kind, question) in enumerate(questions.items()):
        now = time.monotonic()
        try:
            reading += question(now + (end - now) / (len(questions) - asked))
        except NoAnswer as error:
            reading += NoticeReading(unknown=frozenset({kind}), trouble=f"{kind}: {error}")
    return reading


def read_events(
    events: object, read: Callable[[object], Notice | None], kinds: Iterable[NoticeKind]
) -> NoticeReading:
    """The notices in a list of events. An unreadable event might be of any of `kinds`."""
    if not isinstance(events, list):
        raise NoAnswer("the reply holds no list of events")
    notices, trouble = [], ""
    for event in events:
        try:
            if notice := read(event):
                notices.append(notice)
        except NoAnswer as error:
            trouble = f"an event is unreadable: {error}"
    return NoticeReading(tuple(notices), frozenset(kinds if trouble else ()), trouble)


def parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise NoAnswer("the reply is not JSON") from None


def field(document: object, name: str) -> object:
    if not isinstance(document, dict) or name not in document:
        raise NoAnswer(f"{name} is missing")
    return document[name]


def text_field(document: object, name: str) -> str:
    value = field(document, name)
    if not isinstance(value, str):
        raise NoAnswer(f"{name} is not text")
    return value


def event_id(event: object) -> str:
    value = text_field(event, "EventId")
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,80}", value):
        raise NoAnswer("EventId is not an id")
    return value


def parse_time(text: str) -> float:
    """Epoch seconds from ISO 8601 or `[Wed, ]3 Feb 2027 09:00:00 GMT`, whatever the locale and time zone."""
    try:
        moment = parsedate_to_datetime(text) if text.endswith(" GMT") else datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise NoAnswer(f"{text[:40]!r} is not a time") from None
