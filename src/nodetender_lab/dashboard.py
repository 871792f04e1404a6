"""The dashboard of a lab's controller, on this machine's loopback. The lab has a network of its own."""

import selectors
import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabError
from nodetender_lab.host import Host
from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Spec
from nodetender_lab.stage import Stage

_LOOPBACK = "127.0.0.1"
_INSIDE = (_LOOPBACK, 9723)


def with_dashboard(spec: Spec) -> Spec:
    return replace(spec, settings={**spec.settings, "web": {"listen": "{}:{}".format(*_INSIDE)}})


class Forwarder(socketserver.ThreadingTCPServer):
    """One address for a whole demo, whichever lab is behind it. Port 0 takes any that is free."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port: int) -> None:
        self.head: Host | None = None
        self._thread = threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True)
        try:
            super().__init__((_LOOPBACK, port), _Relay)
        except OSError as error:
            raise LabError(
                f"cannot listen on port {port}: {error.strerror}; choose another with --port"
            ) from None
        self._thread.start()

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_address[1]}/"

    def server_close(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        super().server_close()

    def showing(self, scenario: Scenario, linger: Callable[[], None]) -> Scenario:
        """The scenario with its dashboard here. `linger` is called at its end, while the lab still stands."""

        def play(stage: Stage) -> None:
            assert isinstance(stage, Lab), "a simulation serves no pages"
            self.head = stage.head
            stage.say(f"The dashboard is at {self.url}")
            scenario.play(stage)
            linger()

        return replace(scenario, spec=with_dashboard(scenario.spec), play=play)


class _Relay(socketserver.BaseRequestHandler):
    server: Forwarder

    def handle(self) -> None:
        if (head := self.server.head) is None:
            return
        # Between two labs the connection just ends, and the page says so and tries again.
        with suppress(OSError, LabError), head.open_socket() as inner:
            inner.connect(_INSIDE)
            _copy_both_ways(self.request, inner)


def _copy_both_ways(one: socket.socket, other: socket.socket) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(one, selectors.EVENT_READ, (one, other))
        selector.register(other, selectors.EVENT_READ, (other, one))
        while True:
            for key, _ in selector.select():
                source, sink = key.data
                if not (data := source.recv(65536)):
                    return
                sink.sendall(data)
