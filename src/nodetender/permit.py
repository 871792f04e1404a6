"""Leave to begin an outside call, which a controller loses with its lease.

One piece of work may be many commands or requests, with waits between them, so each asks for itself.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

_check: ContextVar[Callable[[], None]] = ContextVar("permit", default=lambda: None)


def depend_on(check: Callable[[], None]) -> None:
    """From now on this thread's outside calls need `check`, which raises to forbid one."""
    _check.set(check)


def require() -> None:
    _check.get()()


def thread_pool(size: int) -> ThreadPoolExecutor:
    """Its threads need the same leave as this one."""
    return ThreadPoolExecutor(size, initializer=depend_on, initargs=(_check.get(),))
