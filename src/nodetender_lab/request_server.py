"""A Unix socket that takes a verb and a text, and answers with a status and a text."""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

Handler = Callable[[str, str], tuple[int, str]]


def peer_is_root(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    _, uid, _ = struct.unpack("iII", credentials)
    return bool(uid == 0)


class RequestServer:
    """Each request has a thread, and is carried out even if its sender dies, as a cloud's would be."""

    def __init__(self, address: str, handler: Handler, *, root_only: bool) -> None:
        self._handler = handler
        self._root_only = root_only
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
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
            if self._root_only and not peer_is_root(connection):
                return
            verb, _, text = request.read().partition("\n")
            status, output = self._handler(verb, text)
            connection.sendall(f"{status}\n{output}".encode())
