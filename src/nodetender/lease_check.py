"""Check that this controller still holds the lease before it calls Slurm or a cloud.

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
    """A pool whose threads make the same check as this one."""
    return ThreadPoolExecutor(size, initializer=depend_on, initargs=(_check.get(),))
