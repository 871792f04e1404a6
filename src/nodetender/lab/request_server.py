"""A Unix socket that takes a verb and a text, and answers with a status and a text."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

Handler = Callable[[str, str], tuple[int, str]]


class RequestServer:
    """Each request has a thread, and is carried out even if its sender dies, as a cloud's would be."""

    def __init__(self, path: Path, handler: Handler, mode: int) -> None:
        self._handler = handler
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        path.chmod(mode)
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile() as request, suppress(ConnectionError):
            verb, _, text = request.read().partition("\n")
            status, output = self._handler(verb, text)
            connection.sendall(f"{status}\n{output}".encode())
