"""Running another program: never through a shell, always with a time limit."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodetender import permit
from nodetender.errors import NodetenderError
from nodetender.text import duration, printable


class ProgramError(NodetenderError):
    """It could not be started, or did not end in time."""


@dataclass(frozen=True, slots=True)
class Finished:
    name: str
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """What it said about its failure, on one line."""
        said = " ".join((self.stderr.strip() or self.stdout).split())
        return printable(said, 300) or f"{self.name} exited with status {self.status}"


def run_program(
    argv: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None, stdin: str = ""
) -> Finished:
    name = argv[0].rpartition("/")[2]
    permit.require()
    try:
        # Its own session, so that a time-out ends its children too and Ctrl-C does not cut a call short.
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramError(f"cannot run {argv[0]}: {error.strerror}") from None
    try:
        stdout, stderr = process.communicate(stdin.encode(), timeout)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process stuck in the kernel outlives even SIGKILL, and must not take us with it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        raise ProgramError(f"{name} gave no answer within {duration(timeout)}") from None
    return Finished(
        name, process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")
    )
