"""A mail server and a webhook on loopback."""

import asyncio
import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.smtp import SMTP

TOKEN = "s3cr3t-t0ken"


class MailServer:
    def __init__(self):
        self.received = []  # of (recipients, message)
        self._loop = asyncio.new_event_loop()
        listening = self._loop.create_server(lambda: SMTP(self, hostname="localhost"), "127.0.0.1", 0)
        self._server = self._loop.run_until_complete(listening)
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def url(self, to):
        return f"mailto://127.0.0.1:{self.port}?smtp=127.0.0.1&from=nodetender@example.org&to={to}"

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("gone@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received.append((envelope.rcpt_tos, message))
        return "250 OK"

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.close()


class Webhook:
    def __init__(self):
        self.received = []
        self.calls = 0
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.calls += 1
                hook.answering.wait()
                if (status := hook.status) == 200:
                    hook.received.append(payload)
                self.send_response(status, f"about {self.path}")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://admin:{TOKEN}@127.0.0.1:{self._server.server_port}/{TOKEN}?rto=60"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def bodies(self):
        return [payload["message"] for payload in self.received]

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
