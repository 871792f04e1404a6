"""Tells a scenario as it happens: its own words, and between them the turns that nodetender gave it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime

from rich.console import Console
from rich.text import Text

from nodetender.controller.event_log import sentence
from nodetender.model.actions import Actions
from nodetender.model.records import Event, Outcome
from nodetender.redaction import harmless
from nodetender.views.sentences import gathered, without_fault
from nodetender_lab.errors import LabError
from nodetender_lab.stage import Record

_PAUSE = 3.0  # seconds between looks at the event log
_TOGETHER = 2.0  # like events within so many seconds share a line
# The story leaves out a pool's everyday work, and what the scenario says in its own words.
_EVERYDAY = (
    *(Actions.LAUNCH, Actions.POWER_UP, Actions.PUBLISH, Actions.RETIRE, Actions.PARK, Actions.CLEAR_REASON),
    *(Actions.PREPARE_REQUEUE, Actions.HOLD),
)


@dataclass(frozen=True)
class _Line:
    at: float
    text: Text


class Narrator:
    """Lines wait for the next look at the event log, so that all come in order and no scenario is slowed."""

    def __init__(
        self, console: Console, now: Callable[[], float] = time.time, *, verbose: bool = False
    ) -> None:
        self._console, self._now, self._verbose = console, now, verbose
        self._first: dict[str, float] = {}  # when each kind of turn first came; it is told only then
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
            lines += self._lines(list(new.values()))
        for line in sorted(lines, key=lambda line: line.at):
            margin = f"{line.at - self._began:5.0f} s  "
            for part in line.text.wrap(self._console, self._console.width - len(margin)):
                part.rstrip()
                self._console.print(Text.assemble((margin, "dim"), part))
                margin = " " * len(margin)

    def _lines(self, events: list[Event]) -> list[_Line]:
        if self._verbose:
            said = [(event.at, sentence(event)) for event in events]
        else:
            turns = [
                without_fault(event)
                for event in filter(_is_a_turn, events)
                if event.at - self._first.setdefault(event.action, event.at) < _TOGETHER
            ]
            said = [(each.at, harmless(each.text)) for each in gathered(turns, most_apart=1)]
        return [_Line(at, Text.assemble(("nodetender: ", "cyan"), text)) for at, text in said]


def _event(record: Record) -> Event:
    values = {field.name: record[field.name] for field in fields(Event)}
    return Event(**{**values, "at": datetime.fromisoformat(record["at"]).timestamp()})


def _is_a_turn(event: Event) -> bool:
    if event.outcome != Outcome.DONE:
        return event.needs_person
    if event.action == Actions.RETURN.name:
        return "fault" in event.facts  # otherwise it only frees a pool's name
    return all(event.action != each.name for each in _EVERYDAY)
