"""The one process that every waiting `nodetender-prolog` is connected to.

A prolog sends one line: when it started, and its job's host list. It ends when its connection is closed, so
a watcher that dies strands nobody. The watcher leaves when no prolog has been connected for a moment.
"""

import asyncio
import fcntl
import os
import resource
import socket
from contextlib import suppress
from pathlib import Path

from nodetender.hooks.prolog_waits import Waits
from nodetender.schedulers.slurm.tools import SlurmTools

_LINGER = 2  # seconds; an array's tasks start in waves
_LONGEST_REQUEST = 1 << 20


def watch(first: int, listener: int | None) -> None:
    """Both are sockets' descriptors. Calls to Slurm may still be running when this returns."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    watcher = _Watcher(None if listener is None else socket.socket(fileno=listener))
    asyncio.new_event_loop().run_until_complete(watcher.run(socket.socket(fileno=first)))


class _Watcher:
    def __init__(self, listener: socket.socket | None) -> None:
        self._listener = listener
        self._waits = Waits(SlurmTools(timeout=10))
        self._serving: set[asyncio.Task[None]] = set()

    async def run(self, first: socket.socket) -> None:
        self._begin_serving(first)
        if self._listener:
            self._listener.setblocking(False)
            asyncio.get_running_loop().add_reader(self._listener, self._accept)
        while True:
            while self._serving:
                await asyncio.wait(self._serving)
            await asyncio.sleep(_LINGER)
            if not self._serving and self._stop_listening():
                return

    def _accept(self) -> None:
        with suppress(OSError):
            while self._listener:
                self._begin_serving(self._listener.accept()[0])

    def _stop_listening(self) -> bool:
        """False if a prolog has just come. They connect under this lock, so none is left unanswered."""
        if self._listener is None:
            return True
        path = Path(self._listener.getsockname())
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._accept()
            if not self._serving:
                path.unlink(missing_ok=True)
            return not self._serving
        except BlockingIOError:
            return False
        finally:
            os.close(folder)

    def _begin_serving(self, connection: socket.socket) -> None:
        task = asyncio.create_task(self._serve(connection))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _serve(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=_LONGEST_REQUEST)
        try:
            started_at, hostlist = (await reader.readline()).decode().split()
            waiting = asyncio.create_task(self._waits.wait(hostlist, float(started_at)))
            # Slurm kills the prolog of a job that is cancelled.
            hangup = asyncio.create_task(reader.read())
            hangup.add_done_callback(lambda _: waiting.cancel())
            await waiting
        except Exception as error:  # it concerns this job alone
            writer.write(f"{' '.join(str(error).split())}\n".encode())
        finally:
            writer.close()
