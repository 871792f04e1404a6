"""A look for stopped batch scripts that is cheap enough to take every second. It is only a hint."""

import contextlib
import os
import re

from nodetender.agent.inspection.glance import read_status
from nodetender.agent.inspection.jobs import TITLE
from nodetender.agent.inspection.processes import describe, read_table

_PARENT = re.compile(rb"\nPPid:\s*(\d+)")


class BatchScripts:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._jobs: dict[str, str] = {}  # by the script's pid

    def stopped(self) -> list[str]:
        """Their raw job ids. Only the processes that are new since the last look are examined."""
        pids = {name for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208 (a Path for each is slow)
        self._jobs = {pid: job for pid, job in self._jobs.items() if pid in pids}
        self._jobs |= {pid: job for pid in pids - self._seen if (job := _job_of_script(pid))}
        self._seen = pids
        return [job for pid, job in self._jobs.items() if b"\nState:\tT" in _status(pid)]


def _job_of_script(pid: str) -> str | None:
    parent = _PARENT.search(_status(pid))
    if parent is None or not _status(parent[1].decode()).startswith(b"Name:\tslurmstepd\n"):
        return None
    stepds = [process for process in read_table([int(parent[1])]).processes.values() if process.is_stepd]
    titles = (TITLE.match(description.command) for description in describe(stepds).values())
    return next((title["job"] for title in titles if title and title["step"] == "batch"), None)


def _status(pid: str) -> bytes:
    with contextlib.suppress(OSError):
        return read_status(f"/proc/{pid}")
    return b""
