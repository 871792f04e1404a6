"""What needs a person: gathered for a moment into one message, and not repeated soon."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from pydantic import Field

from nodetender.controller.deciding import not_done
from nodetender.model.actions import BY_NAME
from nodetender.model.records import Alert, Event, Outcome
from nodetender.notify.outbox import Message, Outbox, named
from nodetender.settings.tables import NotifySettings
from nodetender.text import local_time, printable
from nodetender.views.next_steps import as_argument, next_step

_LONGEST_TITLE = 80
_MOST_REASONS = 8  # spelled out for one kind of trouble


@dataclass(frozen=True, slots=True)
class QueuedAlert:
    action: str
    kind: str
    target: str
    why: str
    at: float
    over: bool = False

    @property
    def key(self) -> str:
        return f"{self.action} {self.kind} {self.target}"


class Alerts(Outbox):
    stream: ClassVar[str] = "alerts"

    waiting: dict[str, QueuedAlert] = Field(default_factory=dict)
    quiet_until: dict[str, float] = Field(default_factory=dict)

    def begin(self, standing: Iterable[Alert]) -> None:
        alerts = (QueuedAlert(c.name, c.kind, c.target, c.why, c.since) for c in standing if c.needs_person)
        self.waiting = {alert.key: alert for alert in alerts}

    def take(self, event: Event) -> None:
        known = BY_NAME.get(event.action)
        why = not_done(known, event.why, event.detail) if known and event.detail else event.why
        alert = QueuedAlert(event.action, event.kind, event.target, why, event.at)
        earlier = self.waiting.get(alert.key)
        if event.needs_person:
            self.waiting[alert.key] = replace(alert, at=earlier.at) if earlier else alert
        elif earlier and event.outcome == Outcome.CLEARED:
            if event.at < self.quiet_until.get(alert.key, 0):
                del self.waiting[alert.key]
            else:
                self.waiting[alert.key] = replace(earlier, over=True)

    def due(self, now: float, settings: NotifySettings) -> Iterator[Message]:
        # A repeat is put off, not dropped: it is announced only once, and may be here to stay.
        ready = [alert for key, alert in self.waiting.items() if self.quiet_until.get(key, 0) <= now]
        if ready and now - min(alert.at for alert in ready) >= settings.group_for:
            yield _message(ready)

    def sent(self, message: Message, now: float, settings: NotifySettings) -> None:
        self.quiet_until = {key: until for key, until in self.quiet_until.items() if until > now}
        for key in message.covers:
            del self.waiting[key]
            self.quiet_until[key] = now + settings.repeat_after


def _message(alerts: Sequence[QueuedAlert]) -> Message:
    alike: dict[tuple[str, str], list[QueuedAlert]] = defaultdict(list)
    for alert in alerts:
        alike[alert.action, alert.kind].append(alert)
    lines = [line for (action, kind), group in alike.items() for line in _lines(action, kind, group)]
    targets: dict[str, list[str]] = defaultdict(list)
    for alert in alerts:
        targets[alert.kind].append(alert.target)
    whom = ", ".join(named(kind, list(dict.fromkeys(names))) for kind, names in targets.items())
    lines += ["", "`nodetender status` shows how things stand now."]
    title = f"a person is needed for {printable(whom, _LONGEST_TITLE)}"
    return Message(title, tuple(lines), True, covers=tuple(a.key for a in alerts))


def _lines(action: str, kind: str, alerts: Sequence[QueuedAlert]) -> Iterator[str]:
    by_reason: dict[tuple[str, bool], list[QueuedAlert]] = defaultdict(list)
    for alert in alerts:
        by_reason[alert.why, alert.over].append(alert)
    groups = list(by_reason.items())
    for (why, over), group in groups[:_MOST_REASONS]:
        targets = [alert.target for alert in group]
        yield f"{local_time(group[0].at)} {named(kind, targets)}: {why}"
        step = next_step(action, kind, why, as_argument(kind, targets))
        if over or step:
            yield "  That is over by now." if over else f"  {step}."
    if rest := [alert.target for _, group in groups[_MOST_REASONS:] for alert in group]:
        yield f"A person is also needed for {named(kind, rest)}; `nodetender status --all` says why"
