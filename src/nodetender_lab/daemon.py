"""A long-running program on a lab host, which the lab can stop, kill and start again."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nodetender_lab.errors import LabError
from nodetender_lab.host import Host, enter_command
from nodetender_lab.rack import only_child


class Daemon:
    def __init__(
        self,
        host: Host,
        argv: Sequence[str],
        log: Path,
        *,
        user: str = "root",
        ready: Callable[[], bool] = lambda: True,
    ) -> None:
        self.environment = host.environment(user)  # add to it before `start`
        self._host = host
        self._argv = argv
        self._log = log
        self._user = user
        self._ready = ready
        self._process: subprocess.Popen[str] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def process(self) -> psutil.Process:
        """The program itself, for signals and measurements."""
        while self._process and self.running:
            if child := only_child(self._process):
                return child
            time.sleep(0.01)
        raise LabError(f"{self._argv[0]} is not running. Its log ends:\n{self.log_tail()}")

    def start(self, *options: str, wait: bool = True) -> None:
        """Start it, with more options if any, and by default wait until it is ready."""
        if self.running:
            raise LabError(f"{self._argv[0]} is running already")
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                enter_command(self._host.pid, [*self._argv, *options], self._user),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                text=True,
                env=self.environment,
                umask=0o022,
                start_new_session=True,
            )
        deadline = time.monotonic() + 90
        while wait and not self._ready():
            if not self.running or time.monotonic() > deadline:
                raise LabError(f"{self._argv[0]} did not start. Its log ends:\n{self.log_tail()}")
            time.sleep(0.05)

    def stop(self) -> int:
        """Send SIGTERM, and return the exit code."""
        return self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """It takes connections meanwhile, and answers none."""
        process = self.process
        process.suspend()
        try:
            yield
        finally:
            assert self._process
            process.resume()
            self._process.send_signal(signal.SIGCONT)  # nsenter stops itself when its child stops

    def wait(self, timeout: float = 60) -> int:
        if self._process is None:
            raise LabError(f"{self._argv[0]} was never started")
        try:
            return self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise LabError(f"{self._argv[0]} did not end. Its log ends:\n{self.log_tail()}") from None

    def log(self) -> str:
        """All that it has printed, over every start."""
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def log_tail(self, lines: int = 30) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def _end(self, how: signal.Signals) -> int:
        with suppress(psutil.NoSuchProcess):
            self.process.send_signal(how)
        return self.wait()
