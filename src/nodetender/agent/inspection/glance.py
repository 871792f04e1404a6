"""A look for killed processes that is cheap enough to take every few seconds, and asks nobody."""

import contextlib
import os
import re
import signal

_PENDING = re.compile(rb"\n(?:Sig|Shd)Pnd:\s*([0-9a-f]+)")
_SIGKILL_BIT = 1 << (signal.SIGKILL - 1)


def killed_processes() -> frozenset[int]:
    """Users' processes that were sent SIGKILL and are still here. It may miss some: it is no evidence."""
    killed = set()
    with os.scandir("/proc") as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.name.isdigit() and entry.stat().st_uid != 0 and _was_killed(entry.path):
                    killed.add(int(entry.name))
    return frozenset(killed)


def read_status(folder: str) -> bytes:
    """Unlike a process's `stat` and `cmdline`, its `status` takes no lock that a stuck process could hold."""
    descriptor = os.open(f"{folder}/status", os.O_RDONLY)
    try:
        return os.read(descriptor, 65536)
    finally:
        os.close(descriptor)


def _was_killed(folder: str) -> bool:
    status = read_status(folder)
    alive = b"\nState:\tZ" not in status
    return alive and any(int(mask, 16) & _SIGKILL_BIT for mask in _PENDING.findall(status))
