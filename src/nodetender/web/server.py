"""The web server, in a thread of the controller."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from nodetender.controller.event_log import log
from nodetender.controller.status import ControllerStatus
from nodetender.errors import NodetenderError
from nodetender.ledger.opening import open_for_reading
from nodetender.settings.tables import Settings, WebSettings
from nodetender.web.app import make_app
from nodetender.web.login import Door
from nodetender.web.source import ControllerView

_MOST_CONNECTIONS = 200
_STOP_SECONDS = 1


class _Bounded(H11Protocol):
    """Every connection takes one of the file descriptors that the controller needs for its work."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > _MOST_CONNECTIONS:
            transport.abort()


@contextmanager
def serve(web: WebSettings, settings: Settings, status: ControllerStatus) -> Iterator[None]:
    door = Door(web)
    with _listener(web) as listener, open_for_reading(settings) as ledger:
        config = uvicorn.Config(
            make_app(ControllerView(settings, status, ledger), door),
            http=_Bounded,
            loop="asyncio",
            ws="none",
            lifespan="off",
            backlog=128,
            log_config=None,
            log_level="critical",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        thread.start()
        log.info("the dashboard is at http://%s/", web.listen)
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(2 * _STOP_SECONDS)


def _listener(web: WebSettings) -> socket.socket:
    """Bound here, so that a taken port stops the controller's start instead of a thread."""
    family = socket.AF_INET6 if ":" in web.address[0] else socket.AF_INET
    try:
        return socket.create_server(web.address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise NodetenderError(f"cannot listen on {web.listen}: {cause}; change [web] listen") from None
