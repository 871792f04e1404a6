"""What a stream of messages has read and has yet to say. It is kept on disk as JSON."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel

from nodetender.hostlists import fold
from nodetender.model.decisions import TargetKind
from nodetender.model.records import Alert, Event
from nodetender.redaction import redacted
from nodetender.settings.tables import NotifySettings
from nodetender.text import counted, first_few, printable

STALE_SECONDS = 3 * 86400  # news older than this is history

_MOST_NAMED = 10
_LONGEST_LINE = 600
_LONGEST_HOST_LIST = 200

# Apprise escapes for the format that it knows an endpoint to use. But a webhook can lead anywhere, and chat
# programs act on these even in plain text: @channel, <!here>, <@U1>, <https://a|b>, [a](b).
_LIVE_MARKUP = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|<(?=[!@#]|\w+:)|\](?=\()")


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    lines: tuple[str, ...]
    urgent: bool = False
    user: str = ""  # of a message to a job's owner
    covers: tuple[str, ...] = ()  # the outbox's own keys for what it says


class Outbox(BaseModel):
    stream: ClassVar[str]

    cursor: int  # the last event taken

    def begin(self, standing: Iterable[Alert]) -> None:
        """A new outbox skips the past. These conditions began in it, and still hold."""

    @abstractmethod
    def take(self, event: Event) -> None: ...

    @abstractmethod
    def due(self, now: float, settings: NotifySettings) -> Iterator[Message]: ...

    @abstractmethod
    def sent(self, message: Message, now: float, settings: NotifySettings) -> None: ...


# Words for a message. Some of them are a user's own, and the reader may be a chat program.


def tamed(line: str) -> str:
    return _LIVE_MARKUP.sub(r"\g<0> ", printable(redacted(line), _LONGEST_LINE))


def named(kind: str, targets: Sequence[str]) -> str:
    if kind == TargetKind.NODE:
        hosts = fold(targets, _LONGEST_HOST_LIST)
        return hosts if len(targets) == 1 else f"{hosts} ({counted(len(targets), 'node')})"
    names = first_few(targets, _MOST_NAMED)
    return names if kind in (TargetKind.CLUSTER, TargetKind.FILE) else f"{kind} {names}"
