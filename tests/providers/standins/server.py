"""The HTTP side of a stand-in, and the faults of the fake cloud that show at that level."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from nodetender_lab.cloud_model import GarbledReply, NoReply


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: str


class StandIn:
    """Subclasses give `answer(request)` and `metadata(instance, path, request)`: a status and a text."""

    garbage = ""  # what a proxy might send in the cloud's place, with status 200

    def __init__(self, cloud, listener=None):
        """With a `listener` from a lab's head node, it serves that lab instead of our own loopback."""
        self.cloud = cloud
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        if listener:
            self._server.socket.close()
            self._server.socket = listener
        self._server.socket.bind(("" if listener else "127.0.0.1", 0))
        self._server.socket.listen(64)
        self._server.stand_in = self
        self.port = self._server.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.cloud.mend()
        self._server.shutdown()
        self._server.server_close()

    def route(self, request):
        # A real metadata service knows its caller. Here the path says who that is: /instance/ID/...
        if request.path.startswith("/instance/"):
            _, _, instance, path = request.path.split("/", 3)
            return self.metadata(self.cloud.instance(instance), f"/{path}", request)
        return self.answer(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        try:
            status, text = self.server.stand_in.route(request)
        except GarbledReply:
            status, text = 200, self.server.stand_in.garbage
        except NoReply:
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
            return
        with suppress(ConnectionError):  # the caller gave up
            self.send_response(status)
            self.send_header("Content-Length", str(len(encoded := text.encode())))
            self.end_headers()
            self.wfile.write(encoded)

    do_GET = do_POST = do_PUT = do_DELETE = _serve  # noqa: N815

    def log_message(self, *_):
        pass
