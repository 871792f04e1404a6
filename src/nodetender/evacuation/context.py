"""All that an evacuation is handed from outside, so that it can as well run in virtual time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from nodetender.model.evacuations import JobSignal
from nodetender.model.ports import Scheduler, Workers

T = TypeVar("T")

_RETRY_SECONDS = 1


class Log(Protocol):
    def info(self, message: str, /, *arguments: object) -> None: ...

    def warning(self, message: str, /, *arguments: object) -> None: ...


@dataclass(frozen=True)
class Context:
    scheduler: Scheduler
    workers: Workers
    log: Log
    now: Callable[[], float]  # the time of day, for deadlines
    elapsed: Callable[[], float]  # a clock that never jumps, for pauses
    default_signal: JobSignal | None = None
    restart_after: float | None = None  # seconds from a job's requeue; None leaves the restart to others


class CallSlot:
    """One call at a time, and a pause after one that failed."""

    def __init__(self, context: Context, subject: str) -> None:
        self._context, self._subject = context, subject
        self._busy = False
        self._retry_at = -math.inf
        self._trouble = ""
        self._unanswered_since: float | None = None

    @property
    def free(self) -> bool:
        return not self._busy and self._context.elapsed() >= self._retry_at

    @property
    def busy(self) -> bool:
        return self._busy

    @property
    def silence(self) -> float:
        """For how long we have been asking without an answer. A refusal is an answer."""
        return 0 if self._unanswered_since is None else self._context.elapsed() - self._unanswered_since

    def submit(
        self, work: Callable[[], T], then: Callable[[T], None], failed: Callable[[], None] = lambda: None
    ) -> None:
        def finish(result: T | Exception) -> None:
            self._busy = False
            if isinstance(result, Exception):
                self.fail(str(result))
                failed()
            else:
                self._unanswered_since = None
                then(result)

        self._busy = True
        if self._unanswered_since is None:
            self._unanswered_since = self._context.elapsed()
        self._context.workers.submit(work, finish)

    def fail(self, trouble: str) -> None:
        self._retry_at = self._context.elapsed() + _RETRY_SECONDS
        if trouble != self._trouble:
            self._context.log.warning("%s: %s", self._subject, trouble)
        self._trouble = trouble
