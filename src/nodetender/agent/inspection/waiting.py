"""For how long a process has not run: for one that is stuck, the time that it has been stuck."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nodetender.agent.inspection.processes import Process

_LAST_RAN = re.compile(rb"\nse\.exec_start\s*:\s*([0-9.]+)")


def seconds_waiting(process: Process) -> float | None:
    """None if it has gone, or if the kernel does not show its scheduler's books."""
    try:
        then = _last_ran(f"/proc/{process.pid}/task/{process.thread}/sched")
        with ThreadPoolExecutor(1) as throwaway:
            now = throwaway.submit(_clock_of, process.cpu).result()
    except OSError:
        return None
    return max(now - then, 0) if then and now else None


def _clock_of(cpu: int) -> float | None:
    """Each CPU's clock leaves out its own interrupts and stolen time. Only a task there can read it."""
    os.sched_setaffinity(0, {cpu})  # moves just this thread
    return _last_ran("/proc/thread-self/sched")


def _last_ran(path: str) -> float | None:
    found = _LAST_RAN.findall(Path(path).read_bytes())  # the first line holds a name that its owner chose
    return float(found[-1]) / 1000 if found else None
