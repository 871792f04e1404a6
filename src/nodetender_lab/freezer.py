"""Really unkillable processes, for the demo and the tests.

A process frozen by the cgroup v1 freezer shows state D and outlives SIGKILL, until it is thawed. (A v2 freeze
gives way to SIGKILL.) Thaw before ending a pid namespace, which cannot end while it holds such a process.
"""

import contextlib
import os
import secrets
import subprocess
import time
from pathlib import Path
from typing import Self

from nodetender.errors import NodetenderError

HIERARCHY = Path("/sys/fs/cgroup/freezer")

# Waits for its input to end, which it does however the owner of the pipe dies; then thaws and tidies up.
_JANITOR = """
trap '' HUP INT TERM
read -r _
echo THAWED > "$1/freezer.state"
for attempt in $(seq 100); do
    for task in $(cat "$1/tasks"); do echo "$task" > "$1/../tasks"; done
    rmdir "$1" && exit 0
    sleep 0.05
done
exit 1
"""


def can_freeze() -> bool:
    return os.access(HIERARCHY / "tasks", os.W_OK)


class Freezer:
    """A cgroup of its own, which is thawed and removed on `close`, or when this process dies."""

    def __init__(self) -> None:
        if not can_freeze():
            raise NodetenderError(f"an unkillable process needs root and a cgroup v1 freezer at {HIERARCHY}")
        self.path = HIERARCHY / f"nodetender-lab-{secrets.token_hex(6)}"
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "janitor", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.path.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def freeze(self, pid: int | None = None, *, one_thread: bool = False) -> None:
        """Freeze the cgroup, after moving a process (or just that thread) into it.

        `pid` is as the caller sees it. A process in another pid namespace can instead move itself, by writing
        0 to `cgroup.procs` under `path`.
        """
        if pid is not None:
            (self.path / ("tasks" if one_thread else "cgroup.procs")).write_text(str(pid))
        state = self.path / "freezer.state"
        until = time.monotonic() + 10
        state.write_text("FROZEN")
        while state.read_text().strip() != "FROZEN":
            if time.monotonic() > until:
                raise NodetenderError(f"{self.path} did not freeze within 10 s")
            time.sleep(0.01)

    def thaw(self) -> None:
        """Those that were killed meanwhile now die; the others carry on."""
        (self.path / "freezer.state").write_text("THAWED")

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.thaw()
        if self._janitor.stdin and not self._janitor.stdin.closed:
            # A line, since a forked child may be holding the pipe open.
            self._janitor.communicate(b"\n")
