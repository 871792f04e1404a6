"""Just enough HTTP for a metadata service.

`http.client` loads OpenSSL and the mail parser, which an idle agent cannot afford, and its time-out starts
again with every byte received. Here one limit covers the whole call, and there is no code that could use a
proxy or follow a redirect.
"""

import re
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass

from nodetender.errors import UsageError

MAX_REPLY_BYTES = 256 * 1024

_URL = re.compile(
    r"http://(?P<authority>(?:\[(?P<v6>[0-9a-fA-F:]+)\]|(?P<v4>[0-9.]+|localhost))(?::(?P<port>[0-9]{1,5}))?)/?"
)
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})\b")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,8})(?:;[^\r]*)?\r\n")


class NoAnswer(Exception):
    """The service said nothing that can be relied on."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes

    def text(self) -> str:
        """The body of a successful reply."""
        if self.status != 200:
            raise NoAnswer(f"HTTP status {self.status}")
        return self.body.decode(errors="replace").strip()


class Endpoint:
    def __init__(self, url: str) -> None:
        # Names are refused because looking one up cannot be given a time limit.
        refusal = UsageError(
            f"the metadata URL must be http://ADDRESS[:PORT], with a numeric address; {url!r} is not"
        )
        parts = _URL.fullmatch(url)
        if not parts:
            raise refusal
        host = (parts["v6"] or parts["v4"]).replace("localhost", "127.0.0.1")
        port = int(parts["port"] or 80)
        self._family = socket.AF_INET6 if parts["v6"] else socket.AF_INET
        try:
            socket.inet_pton(self._family, host)
        except OSError:
            raise refusal from None
        if not 0 < port < 65536:
            raise refusal
        self._address = (host, port)
        self._authority = parts["authority"]

    def ask(self, method: str, path: str, headers: Mapping[str, str], until: float) -> Reply:
        """One request, finished by the monotonic time `until`."""
        fields = {"Host": self._authority, "Connection": "close", **headers}
        lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        try:
            with socket.socket(self._family) as connection:
                connection.settimeout(_time_left(until))
                connection.connect(self._address)
                connection.sendall("\r\n".join([*lines, "", ""]).encode())
                return _receive(connection, until)
        except OSError as error:
            raise NoAnswer(error.strerror or str(error)) from None


def _time_left(until: float) -> float:
    left = until - time.monotonic()
    if left <= 0:
        raise NoAnswer("timed out")
    return left


def _receive(connection: socket.socket, until: float) -> Reply:
    received = b""
    while True:
        connection.settimeout(_time_left(until))
        more = connection.recv(65536)
        received += more
        if len(received) > MAX_REPLY_BYTES:
            raise NoAnswer("the reply is too large")
        if reply := _whole_reply(received, closed=not more):
            return reply
        if not more:
            raise NoAnswer("the reply was cut short")


def _whole_reply(received: bytes, *, closed: bool) -> Reply | None:
    head, blank_line, rest = received.partition(b"\r\n\r\n")
    if not blank_line:
        return None
    status = _STATUS_LINE.match(head)
    if not status:
        raise NoAnswer("the reply is not HTTP")
    body: bytes | None
    if re.search(rb"(?im)^transfer-encoding: *chunked", head):
        body = _join_chunks(rest)
    elif length := re.search(rb"(?im)^content-length: *([0-9]{1,18})", head):
        body = rest[: int(length[1])] if len(rest) >= int(length[1]) else None
    else:
        body = rest if closed else None
    return None if body is None else Reply(int(status[1]), body)


def _join_chunks(data: bytes) -> bytes | None:
    chunks: list[bytes] = []
    position = 0
    while header := _CHUNK_SIZE.match(data, position):
        size = int(header[1], 16)
        if size == 0:
            return b"".join(chunks)
        chunks.append(data[header.end() : header.end() + size])
        position = header.end() + size + len(b"\r\n")
    return None
