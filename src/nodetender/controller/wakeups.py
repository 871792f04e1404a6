"""The socket that `nodetender-wake` writes to."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nodetender.controller.journal import log
from nodetender.hooks.wake import WAKE_SOCKET


@contextmanager
def listening(path: Path = Path(WAKE_SOCKET)) -> Iterator[list[socket.socket]]:
    """The socket, or nothing if it cannot be had: wake-ups only save time."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        try:
            _bind(listener, path)
        except OSError as error:
            log.warning("cannot listen on %s (%s); changes are seen once an interval", path, error.strerror)
            yield []
            return
        try:
            yield [listener]
        finally:
            with suppress(OSError):
                path.unlink()


def drain(listener: socket.socket) -> None:
    with suppress(BlockingIOError):
        for _ in range(1000):
            listener.recv(1, socket.MSG_DONTWAIT)


def _bind(listener: socket.socket, path: Path) -> None:
    path.parent.mkdir(mode=0o755, exist_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller, suppress(FileNotFoundError):
        try:
            caller.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()  # left by a controller that was killed
    listener.bind(str(path))
    # SlurmUser must be able to write. A wake-up carries nothing, and the feeds limit what it can cause.
    path.chmod(0o666)
