"""Staying within one of EC2's request limits, which are token buckets."""

import threading
import time


class Pace:
    def __init__(self, burst: int, per_second: float) -> None:
        self._gap = 1 / per_second
        self._head_start = (burst - 1) * self._gap
        self._due = float("-inf")  # when the next request would go if there were no bursts
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(self._due, now)
            self._due = turn + self._gap
        time.sleep(max(0, turn - self._head_start - now))
