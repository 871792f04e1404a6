"""Staying within one of EC2's request limits, which are token buckets."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Pace:
    """Our copy of the bucket, which is never fuller than EC2's.

    A request may be held up on its way, by a search for credentials or a slow connection, and arrive together
    with later ones. So its token is set aside when it begins, and grows back only from when it has ended.
    """

    def __init__(self, burst: int, per_second: float) -> None:
        self._gap = 1 / per_second
        self._burst = burst
        self._full_at = float("-inf")  # when the tokens of the requests that have ended are all back
        self._under_way = 0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            while (wait := self._seconds_to_a_token()) > 0:
                self._changed.wait(wait)
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._full_at = max(self._full_at, time.monotonic()) + self._gap
                self._changed.notify_all()

    def _seconds_to_a_token(self) -> float:
        spare = self._burst - self._under_way - 1
        if spare < 0:
            return threading.TIMEOUT_MAX  # until a request ends
        return self._full_at - spare * self._gap - time.monotonic()
