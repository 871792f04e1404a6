"""Reading replies that may be garbage, so that one bad part never hides a good one."""

import json
import re
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime

from nodetender.agent.notices.endpoint import NoAnswer
from nodetender.agent.notices.notice import Kind, Notice, Reading

# Asks about one kind of notice, and is done by the given monotonic time.
Question = Callable[[float], Reading]

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_GMT_DATE = re.compile(r"(?:\w{3}, )?(\d\d?) (\w{3}) (\d{4}) (\d\d):(\d\d):(\d\d) GMT")


def ask_each(questions: Mapping[Kind, Question], within: float) -> Reading:
    """Ask in turn. Each question has a share of the time left, so one that hangs cannot starve the next."""
    end = time.monotonic() + within
    reading = Reading()
    for asked, (kind, question) in enumerate(questions.items()):
        now = time.monotonic()
        try:
            reading += question(now + (end - now) / (len(questions) - asked))
        except NoAnswer as error:
            reading += Reading(unknown=frozenset({kind}), trouble=f"{kind}: {error}")
    return reading


def read_events(events: object, read: Callable[[object], Notice | None], kinds: Iterable[Kind]) -> Reading:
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
    return Reading(tuple(notices), frozenset(kinds if trouble else ()), trouble)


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
        if date := _GMT_DATE.fullmatch(text):
            day, year, hour, minute, second = map(int, date.group(1, 3, 4, 5, 6))
            month = _MONTHS.index(date[2]) + 1
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise NoAnswer(f"{text[:40]!r} is not a time") from None
