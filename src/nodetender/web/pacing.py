"""Keeping visitors from slowing the controller, with which they share an interpreter."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_REST = 3  # after any work, for so many times the processor time that it took
_KEEP = 10  # likewise, for how long its result is served again
_MOST_KEPT = 32


class Pacer(Generic[T]):
    """One piece of work at a time, and at most a quarter of a core, however many ask."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._rested_at = 0.0
        self._kept: dict[str, tuple[float, T]] = {}

    async def get(self, key: str, work: Callable[[], T]) -> T:
        if kept := self._fresh(key):
            return kept[1]
        async with self._turn:
            if kept := self._fresh(key):
                return kept[1]
            await asyncio.sleep(self._rested_at - time.monotonic())
            result, cost = await asyncio.to_thread(_timed, work)
            now = time.monotonic()
            self._rested_at = now + _REST * cost
            fresh = [(other, kept) for other, kept in self._kept.items() if kept[0] > now]
            self._kept = dict([*fresh[-_MOST_KEPT:], (key, (now + _KEEP * cost, result))])
            return result

    def _fresh(self, key: str) -> tuple[float, T] | None:
        kept = self._kept.get(key)
        return kept if kept and kept[0] > time.monotonic() else None


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.thread_time()
    return work(), time.thread_time() - began
