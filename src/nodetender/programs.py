"""Running another program: never through a shell, always with limits on its time and its output."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import IO

from nodetender import lease_check
from nodetender.errors import NodetenderError
from nodetender.text import duration, printable

MIB = 1 << 20
MOST_OUTPUT = 256 * MIB  # squeue takes about 300 bytes for a job, and scontrol 1 KB for a node
MOST_ERRORS = 16 * MIB

_CHUNK = 65536  # all that a pipe holds
_POLL_SECONDS = 0.1
_LINGERING_SECONDS = 0.5  # for a filter such as `tee`, which outlives the script that writes through it


class ProgramError(NodetenderError):
    """It could not be started, did not end in time, or printed too much."""


@dataclass(frozen=True, slots=True)
class Finished:
    name: str
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """What it said about its failure, on one line."""
        said = " ".join((self.stderr.strip() or self.stdout).lstrip()[:4096].split())
        return printable(said, 300) or f"{self.name} exited with status {self.status}"


def run_program(
    argv: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    most_output: int = MOST_OUTPUT,
) -> Finished:
    """Past the time limit, or `most_output` bytes, its process group is killed and ProgramError is raised."""
    name = argv[0].rpartition("/")[2]
    lease_check.require()
    try:
        # Its own session, so that a time-out ends its children too and Ctrl-C does not cut a call short.
        process = subprocess.Popen(
            argv,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramError(f"cannot run {argv[0]}: {error.strerror}") from None
    assert process.stdin
    assert process.stdout
    assert process.stderr
    stdout = _Output(process.stdout, "standard output", most_output)
    stderr = _Output(process.stderr, "standard error", min(most_output, MOST_ERRORS))
    with process.stdin, process.stdout, process.stderr:
        try:
            _communicate(process, memoryview(stdin.encode()), (stdout, stderr), time.monotonic() + timeout)
        except subprocess.TimeoutExpired:
            problem = f"gave no answer within {duration(timeout)}"
        except _Overflow as overflow:
            problem = str(overflow)
        else:
            return Finished(name, process.returncode, stdout.text(), stderr.text())
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    # A process stuck in the kernel outlives even SIGKILL, and must not take us with it.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(1)
    del stdout, stderr  # the error's traceback would keep them in memory
    raise ProgramError(f"{name} {problem}")


class _Overflow(Exception):
    pass


class _Output:
    def __init__(self, pipe: IO[bytes], name: str, limit: int) -> None:
        self.pipe, self._name, self._limit = pipe, name, limit
        self._bytes = bytearray()

    def read(self) -> bool:
        """False at the end."""
        more = os.read(self.pipe.fileno(), _CHUNK)
        self._bytes += more
        if len(self._bytes) > self._limit:
            limit = f"{self._limit / MIB:g} MiB"
            raise _Overflow(f"printed more than the limit of {limit} on its {self._name}, and was ended")
        return bool(more)

    def text(self) -> str:
        return self._bytes.decode(errors="replace")


def _communicate(
    process: subprocess.Popen[bytes], unsent: memoryview, outputs: Sequence[_Output], deadline: float
) -> None:
    """Until it has exited, and its outputs have ended or, if a child keeps them open, have gone quiet."""
    assert process.stdin
    os.set_blocking(process.stdin.fileno(), False)
    quiet_by = inf  # finite once it has exited
    with selectors.PollSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        for output in outputs:
            selector.register(output.pipe, selectors.EVENT_READ, output)
        while selector.get_map():
            now = time.monotonic()  # before the look, which so takes all that was left, however busy we are
            if quiet_by == inf and process.poll() is not None:
                quiet_by, deadline = now + _LINGERING_SECONDS, max(deadline, now + 2 * _LINGERING_SECONDS)
            ready = [key for key, _ in selector.select(_POLL_SECONDS)]
            for key in ready:
                if key.data is None:
                    if not (unsent := _feed(key.fd, unsent)):
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif not key.data.read():
                    selector.unregister(key.fileobj)
            if any(key.fileobj is process.stdout for key in ready):
                quiet_by = max(quiet_by, now + _LINGERING_SECONDS)  # an answer is never cut short
            if now > quiet_by:
                return
            if now > deadline:
                raise subprocess.TimeoutExpired(process.args, 0)
    process.wait(max(deadline - time.monotonic(), 0))


def _feed(pipe: int, unsent: memoryview) -> memoryview:
    """Gives what is left to send. A program need not read its input."""
    try:
        return unsent[os.write(pipe, unsent) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]
