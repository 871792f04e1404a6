"""Workers as threads, and the wait for their results, a wake-up or a signal."""

import contextlib
import logging
import select
import socket
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from nodetender import lease_check
from nodetender.errors import NodetenderError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Threads:
    """A thread for each call. Whoever submits them bounds their number, and none can hold up the exit."""

    def __init__(self) -> None:
        self._results: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._bell, self._ringer = socket.socketpair()
        self.check_lease: Callable[[], None] = lambda: None  # raises if no outside call may be begun

    def submit(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        threading.Thread(target=self._work, args=(work, then), daemon=True).start()

    def ring(self) -> None:
        """End the current wait. Safe in a signal handler."""
        with contextlib.suppress(OSError):
            self._ringer.send(b".", socket.MSG_DONTWAIT)

    def wait(self, seconds: float, others: Sequence[socket.socket] = ()) -> list[socket.socket]:
        """Hand over the results that come in time. Gives those of the other sockets that can be read."""
        readable = select.select([self._bell, *others], [], [], max(seconds, 0))[0]
        if self._bell in readable:
            self._bell.recv(4096)
        while not self._results.empty():
            self._results.get()()
        return [other for other in others if other in readable]

    def close(self) -> None:
        self._bell.close()
        self._ringer.close()

    def _work(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        result: T | Exception
        try:
            lease_check.depend_on(self.check_lease)
            lease_check.require()
            result = work()
        except NodetenderError as error:
            result = error
        except Exception as error:  # whatever it was, the outcome is unknown, and that is safe
            log.exception("a call failed in a way that nodetender did not expect")
            result = error
        self._results.put(partial(then, result))
        self.ring()
