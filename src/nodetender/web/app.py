"""The routes. All of them only read."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nodetender.controller.journal import log
from nodetender.redaction import harmless
from nodetender.web import pages
from nodetender.web.metrics import Metrics
from nodetender.web.pacing import Pacer
from nodetender.web.source import Source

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


def make_app(source: Source) -> Starlette:
    routes = [
        Route("/healthz", _health(source)),
        Route("/metrics", _metrics(source)),
        *(Route(f"/static/{name}", _file(name, kind)) for name, kind in _STATIC.items()),
        Route("/{page:path}", _pages(source)),
    ]
    compression = Middleware(GZipMiddleware, compresslevel=3)
    return Starlette(routes=routes, middleware=[compression], exception_handlers={500: _failure})


def _health(source: Source) -> Endpoint:
    async def endpoint(_: Request) -> Response:
        ailment = source.ailment()
        return Response(f"{harmless(ailment or 'ok')}\n", 503 if ailment else 200, _HEADERS, "text/plain")

    return endpoint


def _metrics(source: Source) -> Endpoint:
    metrics, pacer = Metrics(source), Pacer[bytes]()  # its own, so that a scrape never queues behind a page

    async def endpoint(_: Request) -> Response:
        body = await pacer.get("", partial(generate_latest, metrics))
        return Response(body, 200, _HEADERS, CONTENT_TYPE_LATEST)

    return endpoint


def _file(name: str, kind: str) -> Endpoint:
    body = (files(__package__) / "static" / name).read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(body, 200, _HEADERS, kind)

    return endpoint


def _pages(source: Source) -> Endpoint:
    pacer = Pacer[tuple[int, str]]()

    async def endpoint(request: Request) -> Response:
        name, query = request.path_params["page"], request.query_params
        status, body = await pacer.get(f"{name}?{query}", partial(pages.render, source, name, query))
        return Response(body, status, _HEADERS, "text/html")

    return endpoint


async def _failure(request: Request, error: Exception) -> Response:
    log.error("the dashboard failed at %s", harmless(request.url.path), exc_info=error)
    return Response("This page failed; the controller's log says why.\n", 500, _HEADERS, "text/plain")
