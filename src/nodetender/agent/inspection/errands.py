"""Reads that may never return, each on a thread that can be left behind.

Reading a process's command line or environment takes the lock on its memory, and even its `stat` waits while
it is inside exec. A stuck process may hold either for good.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Answer = TypeVar("Answer")

_HEAD_START_SECONDS = 0.01


class Errands(Generic[Key, Answer]):
    """One kind of read. At most `limit` threads are ever out, and none is added for a key that is overdue."""

    def __init__(self, read: Callable[[Key], Answer], limit: int = 64) -> None:
        self._read = read
        self._slots = threading.Semaphore(limit)
        self._overdue: dict[Key, threading.Thread] = {}
        self._lock = threading.Lock()

    def run(self, keys: Iterable[Key], within: float = 1.0) -> dict[Key, Answer]:
        """The answers that came. A key whose read failed or is still out is left out.

        `within` limits the wait for stragglers; reads that answer promptly are all made, however many.
        """
        answers: dict[Key, Answer] = {}
        slow: dict[Key, threading.Thread] = {}
        with self._lock:
            self._overdue = {key: thread for key, thread in self._overdue.items() if thread.is_alive()}
        for key in keys:
            if key in self._overdue:
                continue
            if not self._slots.acquire(timeout=within):
                break
            thread = threading.Thread(target=self._fetch, args=(key, answers), name="errand", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the node is out of memory or of pids
                self._slots.release()
                break
            thread.join(_HEAD_START_SECONDS)
            if thread.is_alive():
                slow[key] = thread
        until = time.monotonic() + within
        for thread in slow.values():
            thread.join(until - time.monotonic())
        with self._lock:
            self._overdue |= slow
        return answers.copy()

    def _fetch(self, key: Key, answers: dict[Key, Answer]) -> None:
        try:
            with contextlib.suppress(OSError):
                answers[key] = self._read(key)
        finally:
            self._slots.release()
