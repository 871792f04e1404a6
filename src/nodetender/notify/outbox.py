"""What a stream of messages has read and has yet to say. It is kept on disk as JSON."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel

from nodetender.model.records import Concern, Event
from nodetender.settings.notify import NotifySettings

STALE_SECONDS = 3 * 86400  # news older than this is history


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

    def begin(self, standing: Iterable[Concern]) -> None:
        """A new outbox skips the past. These conditions began in it, and still hold."""

    @abstractmethod
    def take(self, event: Event) -> None: ...

    @abstractmethod
    def due(self, now: float, settings: NotifySettings) -> Iterator[Message]: ...

    @abstractmethod
    def sent(self, message: Message, now: float, settings: NotifySettings) -> None: ...
