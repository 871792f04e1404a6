"""A process that sees this one's exit gates through if this one dies or is stopped.

Until then it is a shell that waits on a pipe, which costs nothing. `cli.gatekeeper` is what it turns into.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from nodetender.agent.setup import Setup

_WAIT = 'read -r _ || exec "$@"'
# Stopping a unit kills all that is in its cgroup. During a shutdown no scope can be made, and none is needed.
_IN_A_SCOPE = 'systemd-run --scope --quiet --collect --description="nodetender gatekeeper" "$@" || exec "$@"'


class Gatekeeper:
    def __init__(self, setup: Setup, node: str | None) -> None:
        self._handover = setup, node
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Raises OSError."""
        if self._process and self._process.poll() is None:
            return
        descriptor = hand_over(self._handover)
        command = [
            "/bin/sh",
            "-c",
            _WAIT,
            "gatekeeper",
            *python_running("nodetender.cli.gatekeeper", descriptor),
        ]
        if Path("/run/systemd/system").is_dir():
            command = ["/bin/sh", "-c", _IN_A_SCOPE, "gatekeeper", *command]
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=[descriptor],
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(descriptor)

    def dismiss(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(b"\n")
            threading.Thread(target=process.wait, daemon=True).start()


def python_running(module: str, handover: int) -> list[str]:
    """-P keeps the working folder off the module path."""
    return [sys.executable, "-P", "-m", module, str(handover)]


def hand_over(values: object) -> int:
    """A descriptor from which a program that inherits it can `take_over` these values."""
    descriptor = _nameless_file()
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        pickle.dump(values, file)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def _nameless_file() -> int:
    """In memory if possible, since a node's disks may be full or read-only."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("nodetender-setup", 0)
    # A Python that was built against an old C library, as conda-forge's is, lacks the function.
    import ctypes

    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor: int = create(b"nodetender-setup", 0) if create else -1
    if descriptor < 0:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
        os.set_inheritable(descriptor, True)
    return descriptor


def take_over() -> Any:
    with os.fdopen(int(sys.argv[1]), "rb") as file:
        return pickle.load(file)
