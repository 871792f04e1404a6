"""Reads and commands that may never end, and that so must never be waited for without a limit."""

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from nodetender.text import one_line

Key = TypeVar("Key", bound=Hashable)
Answer = TypeVar("Answer")

_HEAD_START_SECONDS = 0.01

Command = tuple[str, ...]

# The shell gives up our protection from the OOM killer. It also takes the wait if the program itself is on a
# dead mount, where Popen would hang. The command is only its arguments, and is not interpreted.
_LAUNCHER = ("/bin/sh", "-c", 'echo 0 2>/dev/null >/proc/self/oom_score_adj; exec "$@"', "nodetender")
MOST_MIB = 64  # of output; only the end is kept, but reading an endless one would take a core
_KEPT_BYTES = 8192
_POLL_SECONDS = 0.02

_unfinished: dict[Command, "_Child"] = {}
_lock = threading.Lock()


# Reads that may never return, each on a thread that can be left behind.
#
# Reading a process's command line or environment takes the lock on its memory, and even its `stat` waits
# while it is inside exec. A stuck process may hold either for good.


class TimedReads(Generic[Key, Answer]):
    """Runs one kind of read in at most `limit` threads, and starts none for a key that is overdue."""

    def __init__(self, read: Callable[[Key], Answer], limit: int = 64) -> None:
        self._read = read
        self._slots = threading.Semaphore(limit)
        self._overdue: dict[Key, threading.Thread] = {}
        self._lock = threading.Lock()

    def run(self, keys: Iterable[Key], within: float = 1.0) -> dict[Key, Answer]:
        """The answers that came. A key whose read failed or is still out is left out.

        `within` limits the wait for stragglers; reads that answer promptly are all made, however many.
        """
        answers: dict[Key, Answer] = {}
        slow: dict[Key, threading.Thread] = {}
        with self._lock:
            self._overdue = {key: thread for key, thread in self._overdue.items() if thread.is_alive()}
        for key in keys:
            if key in self._overdue:
                continue
            if not self._slots.acquire(timeout=within):
                break
            thread = threading.Thread(target=self._fetch, args=(key, answers), name="errand", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the node is out of memory or of pids
                self._slots.release()
                break
            thread.join(_HEAD_START_SECONDS)
            if thread.is_alive():
                slow[key] = thread
        until = time.monotonic() + within
        for thread in slow.values():
            thread.join(until - time.monotonic())
        with self._lock:
            self._overdue |= slow
        return answers.copy()

    def _fetch(self, key: Key, answers: dict[Key, Answer]) -> None:
        try:
            with contextlib.suppress(OSError):
                answers[key] = self._read(key)
        finally:
            self._slots.release()


# Commands that may never end, not even when killed.
#
# Whatever touches a file system runs in a child: a thread stuck there could keep the agent from ever exiting.
# `subprocess.run` will not do, as it waits without a limit for a child that it has killed.


@dataclass(frozen=True)
class ChildResult:
    status: int | None  # None if it did not finish; negative for a signal
    output: bytes  # the end of its output and errors
    flooded: bool = False  # it was killed for printing too much
    within: float = 0  # the seconds that it had

    @property
    def failure(self) -> str:
        """Completes a sentence about the command, with the last line of its output. Empty if it succeeded."""
        if self.status == 0:
            return ""
        if self.flooded:
            summary = f"printed more than the limit of {MOST_MIB} MiB, and was ended"
        elif self.status is None:
            summary = f"did not finish in {self.within:g} s"
        elif self.status < 0:
            summary = f"died of signal {-self.status}"
        else:
            summary = f"failed with status {self.status}"
        last_line = one_line(self.output.strip().rpartition(b"\n")[2])
        return f"{summary}: {last_line}" if last_line else summary


def run_one(
    command: Sequence[str], within: float, *, keep: int = _KEPT_BYTES, cancel: threading.Event | None = None
) -> ChildResult:
    (outcome,) = run_all([tuple(command)], within, keep=keep, cancel=cancel).values()
    return outcome


def run_all(
    commands: Iterable[Command],
    within: float,
    *,
    keep: int = _KEPT_BYTES,
    cancel: threading.Event | None = None,
) -> dict[Command, ChildResult]:
    """Run side by side. A command whose last run outlived its killing is not started again.

    The last `keep` bytes of each one's output are kept. `cancel` ends them as the time limit would.
    """
    until = time.monotonic() + within
    outcomes = dict.fromkeys(commands, ChildResult(None, b"", within=within))
    children = {}
    for command in outcomes:
        if _earlier_run_remains(command):
            continue
        try:
            children[command] = _Child(command, keep)
        except OSError as error:
            outcomes[command] = ChildResult(126, f"cannot start: {error.strerror}".encode())
    while time.monotonic() < until and (running := [c for c in children.values() if c.is_wanted()]):
        if cancel and cancel.is_set():
            break
        poller = select.poll()
        for child in running:
            if not child.output_ended:
                poller.register(child.pipe, select.POLLIN)
        poller.poll(_POLL_SECONDS * 1000)
        for child in running:
            child.collect()
    for command, child in children.items():
        outcomes[command] = child.finish(within)
        if outcomes[command].status is None:
            with _lock:
                _unfinished[command] = child
    return outcomes


def _earlier_run_remains(command: Command) -> bool:
    with _lock:
        for earlier in [earlier for earlier, child in _unfinished.items() if child.is_gone()]:
            del _unfinished[earlier]
        return command in _unfinished


class _Child:
    def __init__(self, command: Command, keep: int) -> None:
        self._process = subprocess.Popen(
            [*_LAUNCHER, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            start_new_session=True,
        )
        assert self._process.stdout
        self.pipe = self._process.stdout
        os.set_blocking(self.pipe.fileno(), False)
        self.output_ended = False
        self._output, self._keep = b"", keep
        self._printed = 0

    def status(self) -> int | None:
        return self._process.poll()

    @property
    def flooded(self) -> bool:
        return self._printed > MOST_MIB << 20

    def is_wanted(self) -> bool:
        return self.status() is None and not self.flooded

    def collect(self) -> None:
        with contextlib.suppress(BlockingIOError):
            more = os.read(self.pipe.fileno(), 65536)
            self.output_ended = not more
            self._printed += len(more)
            self._output = (self._output + more)[-self._keep :]

    def finish(self, within: float) -> ChildResult:
        status = self.status()
        if status is None:  # not yet reaped, so the group's id cannot have been reused
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)
        self.collect()
        self.pipe.close()
        return ChildResult(status, self._output, status is None and self.flooded, within)

    def is_gone(self) -> bool:
        """With all that it started: a killed script usually dies, and leaves the command that was stuck."""
        if self.status() is None:
            return False
        try:
            os.killpg(self._process.pid, 0)
        except (ProcessLookupError, PermissionError):
            return True
        return False
