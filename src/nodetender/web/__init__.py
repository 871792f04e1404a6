"""The read-only dashboard, /metrics and /healthz."""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec

from nodetender.controller.status import ControllerStatus
from nodetender.errors import NodetenderError, to_install
from nodetender.settings.tables import Settings

_EXTRA = ("jinja2", "prometheus_client", "starlette", "uvicorn")


def missing_libraries() -> str:
    return ", ".join(name for name in _EXTRA if find_spec(name) is None)


def check_extra(needed_by: str) -> None:
    if missing := missing_libraries():
        raise NodetenderError(f"{needed_by} needs {missing}; {to_install('web')}")


def serving(settings: Settings, status: ControllerStatus) -> AbstractContextManager[object]:
    """Without a [web] table nothing listens, and none of the web libraries is loaded."""
    if settings.web is None:
        return nullcontext()
    check_extra("[web]")
    from nodetender.web.server import serve

    return serve(settings.web, settings, status)
