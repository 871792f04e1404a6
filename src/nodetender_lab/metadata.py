"""A loopback stand-in for the metadata services of EC2, Compute Engine and Azure, all on one port.

    python -m nodetender_lab.metadata PORT                      serve
    python -m nodetender_lab.metadata PORT post EVENT SECONDS   announce an event, due in SECONDS
    python -m nodetender_lab.metadata PORT cancel               withdraw every event

The last two send `PUT /lab/events/EVENT/SECONDS` and `DELETE /lab/events`. An event shows in each cloud that
has such a thing, in that cloud's format.
"""

import argparse
import contextlib
import http.client
import json
import re
import secrets
import sys
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, replace
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Self

EVENTS = ("preemption", "reboot", "stop", "migration", "rebalance")
FAULTS = ("error", "garbage", "huge", "drip", "hang", "cut", "redirect")
VM_NAME = "lab-vm"

_EC2_CODES = {"reboot": "system-reboot", "stop": "instance-stop", "migration": "system-maintenance"}
_AZURE_TYPES = {"preemption": "Preempt", "reboot": "Reboot", "stop": "Terminate", "migration": "Freeze"}

_Answer = tuple[int, str]


@dataclass(frozen=True)
class _Event:
    id: str
    what: str
    due: float
    vm: str
    cancelled: bool = False


class MetadataService:
    """Serves for the length of a `with` block."""

    def __init__(self, port: int = 0) -> None:
        self.requests: deque[tuple[str, str]] = deque(maxlen=1000)  # the latest methods and paths
        self._events: list[_Event] = []
        self._changes = 0
        self._tokens: dict[str, float] = {}
        self._faults: dict[str, str | bytes] = {}
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def post(self, what: str, seconds: float, *, vm: str = VM_NAME) -> None:
        """Announce one of EVENTS. Only Azure shows those of another `vm`."""
        if what not in EVENTS:
            raise ValueError(f"{what!r} is not one of {', '.join(EVENTS)}")
        self._events = [*self._events, _Event(str(uuid.uuid4()), what, time.time() + seconds, vm)]
        self._changes += 1

    def cancel(self) -> None:
        self._events = [replace(event, cancelled=True) for event in self._events]
        self._changes += 1

    def expire_tokens(self) -> None:
        self._tokens = {}

    def fail(self, fault: str | bytes, path: str = "/") -> None:
        """Answer each path that contains `path` with one of FAULTS, or with these very bytes."""
        if isinstance(fault, str) and fault not in FAULTS:
            raise ValueError(f"{fault!r} is not one of {', '.join(FAULTS)}")
        self._faults = {**self._faults, path: fault}

    def mend(self) -> None:
        self._faults = {}

    def _answer(self, method: str, path: str, headers: Message) -> _Answer:
        if path.startswith("/latest/"):
            return self._ec2(method, path, headers)
        if path.startswith("/computeMetadata/v1/"):
            return self._gce(path, headers)
        if path.startswith("/metadata/"):
            return self._azure(path, headers)
        order = re.fullmatch(r"/lab/events/(\w+)/(-?\d+(?:\.\d+)?)", path)
        if method == "PUT" and order and order[1] in EVENTS:
            self.post(order[1], float(order[2]))
        elif method == "DELETE" and path == "/lab/events":
            self.cancel()
        else:
            return 404, "Not Found"
        return 200, ""

    def _in_force(self, what: str) -> _Event | None:
        return next((e for e in self._events if (e.what, e.vm, e.cancelled) == (what, VM_NAME, False)), None)

    def _ec2(self, method: str, path: str, headers: Message) -> _Answer:
        if path == "/latest/api/token":
            life = headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
            if method != "PUT" or not life.isdecimal() or not 1 <= int(life) <= 21600:
                return 400, "Bad Request"
            token = secrets.token_urlsafe(40) + "=="
            self._tokens[token] = time.monotonic() + int(life)
            return 200, token
        if self._tokens.get(headers.get("X-aws-ec2-metadata-token", ""), 0) < time.monotonic():
            return 401, "Unauthorized"
        key = path.removeprefix("/latest/meta-data/")
        if key == "spot/instance-action" and (event := self._in_force("preemption")):
            return 200, json.dumps({"action": "terminate", "time": _iso(event.due)})
        if key == "events/recommendations/rebalance" and (event := self._in_force("rebalance")):
            return 200, json.dumps({"noticeTime": _iso(event.due)})
        if key == "events/maintenance/scheduled":
            events = [e for e in self._events if e.what in _EC2_CODES and e.vm == VM_NAME]
            return 200, json.dumps([_ec2_event(event) for event in events])
        return 404, "Not Found"

    def _gce(self, path: str, headers: Message) -> _Answer:
        if headers.get("Metadata-Flavor") != "Google":
            return 403, "Missing Metadata-Flavor:Google header."
        key = path.removeprefix("/computeMetadata/v1/instance/")
        if key == "preempted":
            return 200, "TRUE" if self._in_force("preemption") else "FALSE"
        if key != "maintenance-event":
            return 404, "Not Found"
        if self._in_force("stop"):
            return 200, "TERMINATE_ON_HOST_MAINTENANCE"
        return 200, "MIGRATE_ON_HOST_MAINTENANCE" if self._in_force("migration") else "NONE"

    def _azure(self, path: str, headers: Message) -> _Answer:
        key, _, query = path.partition("?")
        if headers.get("Metadata") != "true" or "api-version=" not in query:
            return 400, json.dumps({"error": "Bad request: the Metadata header or api-version is missing"})
        if key == "/metadata/instance/compute/name" and "format=text" in query:
            return 200, VM_NAME
        if key == "/metadata/scheduledevents":
            events = [_azure_event(e) for e in self._events if e.what in _AZURE_TYPES and not e.cancelled]
            return 200, json.dumps({"DocumentIncarnation": self._changes, "Events": events})
        return 404, json.dumps({"error": "Not found"})


def _iso(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def _ec2_event(event: _Event) -> dict[str, object]:
    def date(moment: float) -> str:
        return formatdate(moment, usegmt=True).partition(", ")[2].lstrip("0")

    return {
        "Code": _EC2_CODES[event.what],
        "Description": "scheduled maintenance",
        "EventId": "instance-event-" + event.id.replace("-", "")[:17],
        "State": "canceled" if event.cancelled else "active",
        "NotBefore": date(event.due),
        "NotAfter": date(event.due + 7200),
    }


def _azure_event(event: _Event) -> dict[str, object]:
    started = event.due <= time.time()
    return {
        "EventId": event.id.upper(),
        "EventType": _AZURE_TYPES[event.what],
        "ResourceType": "VirtualMachine",
        "Resources": [event.vm],
        "EventStatus": "Started" if started else "Scheduled",
        "NotBefore": "" if started else formatdate(event.due, usegmt=True),
        "EventSource": "Platform",
        "DurationInSeconds": -1,
    }


class _Server(ThreadingHTTPServer):
    service: MetadataService

    def server_bind(self) -> None:
        # HTTPServer would look up its own name here, and a lab host has no DNS to answer.
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def _serve(self) -> None:
        service = self.server.service
        service.requests.append((self.command, self.path))
        fault = next((fault for part, fault in service._faults.items() if part in self.path), None)
        with contextlib.suppress(ConnectionError):  # a client is right to hang up on a fault
            if fault is None:
                self._send(*service._answer(self.command, self.path, self.headers))
            else:
                self._misbehave(fault, service._closing)

    do_GET = do_PUT = do_POST = do_DELETE = _serve  # noqa: N815

    def _send(self, status: int, body: str, *, withheld: int = 0) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body.encode()) + withheld))
        if status == 302:
            self.send_header("Location", f"{self.server.service.url}/redirected")
        self.end_headers()
        self.wfile.write(body.encode())

    def _misbehave(self, fault: str | bytes, closing: threading.Event) -> None:
        match fault:
            case bytes():
                self.wfile.write(fault)
            case "error":
                self._send(503, "Service Unavailable")
            case "garbage":
                self._send(200, "<html>\x00\u2603</html>")
            case "huge":
                self._send(200, "[" + " " * 4_000_000 + "]")
            case "cut":
                self._send(200, "[]", withheld=100)
            case "redirect":
                self._send(302, "")
            case "hang":
                closing.wait()
            case "drip":
                self._send(200, "", withheld=100_000)
                while not closing.wait(0.02):
                    self.wfile.write(b" ")

    def log_message(self, format: str, *args: object) -> None:
        """Polled every second, it would fill a lab's logs."""


def _order(port: int, method: str, path: str) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request(method, path)
            status = connection.getresponse().status
        except OSError as error:
            sys.exit(f"no metadata stand-in answers on port {port}: {error}")
    if status != 200:
        sys.exit(f"the metadata stand-in refused {path} with status {status}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("port", type=int)
    orders = parser.add_subparsers(dest="order")
    post = orders.add_parser("post")
    post.add_argument("event", choices=EVENTS)
    post.add_argument("seconds", type=float)
    orders.add_parser("cancel")
    arguments = parser.parse_args()
    if arguments.order == "post":
        _order(arguments.port, "PUT", f"/lab/events/{arguments.event}/{arguments.seconds:f}")
    elif arguments.order == "cancel":
        _order(arguments.port, "DELETE", "/lab/events")
    else:
        with MetadataService(arguments.port) as service, contextlib.suppress(KeyboardInterrupt):
            print(service.url, flush=True)
            threading.Event().wait()


if __name__ == "__main__":
    main()
