"""Routine work, summed up once a period. A period in which nothing happened sends nothing."""

from collections.abc import Iterator
from typing import ClassVar

from pydantic import BaseModel, Field

from nodetender.model.actions import BY_NAME
from nodetender.model.records import Event, Outcome
from nodetender.notify.outbox import Message, Outbox, named
from nodetender.settings.tables import NotifySettings
from nodetender.text import counted, local_time
from nodetender.views.sentences import in_common

_MOST_TARGETS = 1000
_NOTEWORTHY = ("interrupted", "drained")  # of all that is merely noted


class Tally(BaseModel):
    what: str
    kind: str
    count: int = 0
    targets: set[str] = Field(default_factory=set)
    latest: str = ""  # what all their reasons have in common


class Digest(Outbox):
    stream: ClassVar[str] = "digest"

    since: float | None = None
    tallies: dict[str, Tally] = Field(default_factory=dict)

    def take(self, event: Event) -> None:
        noise = event.outcome == Outcome.NOTED and event.action not in _NOTEWORTHY
        if noise or event.needs_person or event.outcome == Outcome.CLEARED:
            return

        tally = self.tallies.setdefault(
            f"{event.action} {event.outcome} {event.kind}", Tally(what=_label(event), kind=event.kind)
        )
        why = f"{event.why}: {event.detail}" if event.detail else event.why
        tally.latest = in_common([tally.latest, why]) if tally.count else why
        tally.count += 1
        if len(tally.targets) < _MOST_TARGETS:
            tally.targets.add(event.target)
        self.since = self.since or event.at

    def due(self, now: float, settings: NotifySettings) -> Iterator[Message]:
        if self.since is None or now - self.since < (settings.digest_every or 0):
            return
        lines = []
        for _, tally in sorted(self.tallies.items()):
            some = "among them " if len(tally.targets) == _MOST_TARGETS else ""
            targets = named(tally.kind, sorted(tally.targets))
            lines.append(
                f"{tally.count:,} x {tally.what}: {some}{targets}" + f": {tally.latest}" * bool(tally.latest)
            )
        total = counted(sum(tally.count for tally in self.tallies.values()), "event")
        lines += ["", "`nodetender events` lists them all."]
        yield Message(f"digest of {total} since {local_time(self.since)}", tuple(lines))

    def sent(self, message: Message, now: float, settings: NotifySettings) -> None:
        self.since, self.tallies = None, {}


def _label(event: Event) -> str:
    what = event.action if event.action in _NOTEWORTHY else "reported"
    if known := BY_NAME.get(event.action):
        what = known.to_do.format("them")
    plain = event.outcome in (Outcome.DONE, Outcome.NOTED, Outcome.REPORTED)
    return what if plain else f"{what} ({event.outcome})"
