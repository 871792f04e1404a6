"""Virtual time: things happen one at a time, in an order that depends on nothing but their times."""

import heapq
import itertools
from collections.abc import Callable

EPOCH = 1_800_000_000.0


class Timeline:
    def __init__(self) -> None:
        self.skew = 0.0  # how far the head node's clock is ahead
        self._now = EPOCH
        self._order = itertools.count()
        self._coming: list[tuple[float, int, Callable[[], object]]] = []

    def now(self) -> float:
        return self._now

    def head_clock(self) -> float:
        """The time as the controller and the scheduler see it. Unlike `now`, it can jump."""
        return self._now + self.skew

    def after(self, seconds: float, happen: Callable[[], object]) -> None:
        heapq.heappush(self._coming, (self._now + max(seconds, 0), next(self._order), happen))

    def run(self, seconds: float) -> None:
        until = self._now + seconds
        while self._coming and self._coming[0][0] <= until:
            self._now, _, happen = heapq.heappop(self._coming)
            happen()
        self._now = until


class Alarm:
    """Rings once, at the earliest time for which it was set."""

    def __init__(self, timeline: Timeline, ring: Callable[[], object]) -> None:
        self._timeline, self._ring = timeline, ring
        self._due: float | None = None

    def set(self, seconds: float) -> None:
        due = self._timeline.now() + seconds
        if self._due is None or due < self._due:
            self._due = due
            self._timeline.after(seconds, lambda: self._go_off(due))

    def _go_off(self, due: float) -> None:
        if due == self._due:
            self._due = None
            self._ring()
