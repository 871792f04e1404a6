"""One source that is read again and again, one read at a time."""

from collections.abc import Callable
from math import inf
from typing import Generic, TypeVar

from nodetender.controller.world import World

T = TypeVar("T")


class Feed(Generic[T]):
    def __init__(
        self, world: World, period: float, least_gap: float, arrived: Callable[[bool], None]
    ) -> None:
        """`arrived` is told whether the read brought anything new."""
        self._world = world
        self._least_gap = least_gap
        self._arrived = arrived
        self._due = 0.0
        self._not_before = 0.0
        self.period = period
        self.value: T | None = None  # None after a failure
        self.error: str | None = None
        self.began_at = 0.0  # of the read that gave the value or the error
        self.busy_since: float | None = None

    @property
    def due(self) -> float:
        return inf if self.busy_since is not None else max(self._due, self._not_before)

    def want(self, at: float) -> None:
        self._due = min(self._due, at)

    def poll(self, read: Callable[[], Callable[[], T]]) -> None:
        """Begin a read if one is due. `read` prepares it in this thread."""
        now = self._world.now()
        if self.due <= now:
            work = read()
            self.busy_since, self._due = now, now + self.period
            self._world.workers.submit(work, lambda result: self._receive(now, result))

    def overdue(self, allowance: float) -> bool:
        return self.busy_since is not None and self._world.now() - self.busy_since > allowance

    def _receive(self, began_at: float, result: T | Exception) -> None:
        before = self.value, self.error
        self.value, self.error = (None, str(result)) if isinstance(result, Exception) else (result, None)
        self.began_at, self.busy_since = began_at, None
        # However often it is woken, a source is left in peace for as long as its last read took.
        now = self._world.now()
        self._not_before = now + min(max(self._least_gap, now - began_at), self.period / 2)
        self._arrived(before != (self.value, self.error))
