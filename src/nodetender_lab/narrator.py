"""Tells a scenario as it happens: its own words, and between them what nodetender did."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime

from rich.console import Console
from rich.text import Text

from nodetender.controller.event_log import sentence
from nodetender.model.records import Event
from nodetender_lab.errors import LabError
from nodetender_lab.stage import Record

_PAUSE = 3.0  # seconds between looks at the event log
_TOGETHER = 2.0  # like events within so many seconds share a line


@dataclass(frozen=True)
class _Line:
    at: float
    text: Text


class Narrator:
    """Lines wait for the next look at the event log, so that all come in order and no scenario is slowed."""

    def __init__(self, console: Console, now: Callable[[], float] = time.time) -> None:
        self._console, self._now = console, now
        self._began = now()
        self._said: deque[_Line] = deque()
        self._told: set[tuple[int, str]] = set()
        self._ending = threading.Event()
        self._follower: threading.Thread | None = None

    def say(self, text: str) -> None:
        self._said.append(_Line(self._now(), Text(text, "bold")))

    def follow(self, events: Callable[[], list[Record]]) -> None:
        def keep_telling() -> None:
            while not self._ending.wait(_PAUSE):
                self.tell(events)
            self.tell(events)

        self._follower = threading.Thread(target=keep_telling, daemon=True)
        self._follower.start()

    def finish(self) -> None:
        self._ending.set()
        if self._follower:
            self._follower.join()

    def tell(self, events: Callable[[], list[Record]]) -> None:
        until = self._now()
        lines = [self._said.popleft() for _ in range(len(self._said))]
        with suppress(LabError):  # a scenario may have taken the ledger away
            # A ledger that was made anew counts from 1 again, so the id alone is not enough.
            known = {(record["id"], record["at"]): _event(record) for record in events()}
            new = {key: event for key, event in known.items() if key not in self._told and event.at <= until}
            self._told.update(new)
            lines += [_fold(alike) for alike in _grouped(list(new.values()))]
        for line in sorted(lines, key=lambda line: line.at):
            margin = f"{line.at - self._began:5.0f} s  "
            for part in line.text.wrap(self._console, self._console.width - len(margin)):
                part.rstrip()
                self._console.print(Text.assemble((margin, "dim"), part))
                margin = " " * len(margin)


def _event(record: Record) -> Event:
    values = {field.name: record[field.name] for field in fields(Event)}
    return Event(**{**values, "at": datetime.fromisoformat(record["at"]).timestamp()})


def _grouped(events: list[Event]) -> list[list[Event]]:
    groups: list[list[Event]] = []
    latest: dict[tuple[str, str], list[Event]] = {}
    for event in events:
        kind = (event.action, event.outcome)
        if kind not in latest or event.at - latest[kind][0].at > _TOGETHER:
            latest[kind] = []
            groups.append(latest[kind])
        latest[kind].append(event)
    return groups


def _fold(events: list[Event]) -> _Line:
    first = events[0]
    if any(event.why != first.why for event in events):
        first = replace(first, why=f"{first.why}, and so on")
    text = sentence(first, (event.target for event in events))
    return _Line(first.at, Text.assemble(("nodetender: ", "cyan"), text))
