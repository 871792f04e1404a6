"""The routes. All of them only read."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import Generic, TypeVar

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nodetender.controller.event_log import log
from nodetender.redaction import harmless
from nodetender.web import pages
from nodetender.web.login import Door
from nodetender.web.metrics import Metrics
from nodetender.web.source import ControllerView

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_STATIC = {"style.css": "text/css", "refresh.js": "text/javascript", "icon.svg": "image/svg+xml"}

Endpoint = Callable[[Request], Awaitable[Response]]

T = TypeVar("T")

_REST = 3  # after any work, for so many times the processor time that it took
_KEEP = 10  # likewise, for how long its result is served again
_MOST_KEPT = 32


def make_app(source: ControllerView, door: Door) -> Starlette:
    routes = [
        Route("/healthz", _health(source)),
        Route("/metrics", _metrics(source, door)),
        *(Route(f"/static/{name}", _file(name, kind)) for name, kind in _STATIC.items()),
        Route("/{page:path}", _pages(source, door)),
    ]
    compression = Middleware(GZipMiddleware, compresslevel=3)
    return Starlette(routes=routes, middleware=[compression], exception_handlers={500: _failure})


def _health(source: ControllerView) -> Endpoint:
    async def endpoint(_: Request) -> Response:
        problem = source.problem()
        return Response(f"{harmless(problem or 'ok')}\n", 503 if problem else 200, _HEADERS, "text/plain")

    return endpoint


def _metrics(source: ControllerView, door: Door) -> Endpoint:
    metrics, pacer = Metrics(source), Pacer[bytes]()  # its own, so that a scrape never queues behind a page

    async def endpoint(request: Request) -> Response:
        if door.visitor(request.headers, must_be_named=False) is None:
            return _log_in()
        body = await pacer.get("", partial(generate_latest, metrics))
        return Response(body, 200, _HEADERS, CONTENT_TYPE_LATEST)

    return endpoint


def _file(name: str, kind: str) -> Endpoint:
    body = (files(__package__) / "static" / name).read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(body, 200, _HEADERS, kind)

    return endpoint


def _pages(source: ControllerView, door: Door) -> Endpoint:
    pacer = Pacer[tuple[int, str]]()

    async def endpoint(request: Request) -> Response:
        name, query = request.path_params["page"], request.query_params
        if (visitor := door.visitor(request.headers, must_be_named=True)) is None:
            return _log_in()
        render = partial(pages.render, source, visitor, name, query)
        status, body = await pacer.get(repr((visitor, name, str(query))), render)
        if status == HTTPStatus.SEE_OTHER:
            return Response("", status, _HEADERS | {"Location": body})
        return Response(body, status, _HEADERS, "text/html")

    return endpoint


def _log_in() -> Response:
    text = "This needs a login: the token as the password, with any name; or a proxy that names its user.\n"
    return Response(text, 401, _HEADERS | {"WWW-Authenticate": 'Basic realm="nodetender"'}, "text/plain")


async def _failure(request: Request, error: Exception) -> Response:
    log.error("the dashboard failed at %s", harmless(request.url.path), exc_info=error)
    return Response("This page failed; the controller's log says why.\n", 500, _HEADERS, "text/plain")


# Keeping visitors from slowing the controller, with which they share an interpreter.


class Pacer(Generic[T]):
    """One piece of work at a time, and at most a quarter of a core, however many ask."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._rested_at = 0.0
        self._kept: dict[str, tuple[float, T]] = {}

    async def get(self, key: str, work: Callable[[], T]) -> T:
        if kept := self._fresh(key):
            return kept[1]
        async with self._turn:
            if kept := self._fresh(key):
                return kept[1]
            await asyncio.sleep(self._rested_at - time.monotonic())
            result, cost = await asyncio.to_thread(_timed, work)
            now = time.monotonic()
            self._rested_at = now + _REST * cost
            fresh = [(other, kept) for other, kept in self._kept.items() if kept[0] > now]
            self._kept = dict([*fresh[-_MOST_KEPT:], (key, (now + _KEEP * cost, result))])
            return result

    def _fresh(self, key: str) -> tuple[float, T] | None:
        kept = self._kept.get(key)
        return kept if kept and kept[0] > time.monotonic() else None


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.thread_time()
    return work(), time.thread_time() - began
