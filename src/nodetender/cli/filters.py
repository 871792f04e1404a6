"""The options that narrow what is shown, with their completion."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.errors import NodetenderError, UsageError
from nodetender.text import parse_duration, parse_month

if TYPE_CHECKING:
    from nodetender.settings.tables import Settings

_MOST_COMPLETIONS = 500


def _settings(context: typer.Context) -> "Settings":
    from pathlib import Path

    from nodetender.settings.loading import load_settings

    given = context.find_root().params.get("config")  # no callback has run, so `obj` is not set
    return load_settings(Path(given) if given else None)


def complete_node(context: typer.Context, incomplete: str) -> list[str]:
    from nodetender.schedulers.choice import make_scheduler

    names: Iterable[str] = ()
    try:
        settings = _settings(context)
        names = settings.pool_of
        hasty = settings.model_copy(
            update={"scheduler": settings.scheduler.model_copy(update={"timeout": 2})}
        )
        names = make_scheduler(hasty).read().nodes
    except NodetenderError:
        pass  # a complaint would land in the middle of the line being typed
    return [name for name in names if name.startswith(incomplete)][:_MOST_COMPLETIONS]


def complete_pool(context: typer.Context, incomplete: str) -> list[str]:
    try:
        return [name for name in _settings(context).pools if name.startswith(incomplete)]
    except NodetenderError:
        return []


Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="From so long ago (2h) or from then (2026-03-01 14:00).")
]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Up to so long ago, or up to then.")]
Nodes = Annotated[
    str | None,
    typer.Option(
        "--node", metavar="NODES", help="Only these nodes: a host list.", autocompletion=complete_node
    ),
]
JobId = Annotated[str | None, typer.Option("--job", metavar="ID", help="Only this job.")]
InstanceId = Annotated[str | None, typer.Option("--instance", metavar="ID", help="Only this instance.")]
Pool = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this pool.", autocompletion=complete_pool)
]
Last = Annotated[
    int | None, typer.Option("--last", "-n", min=1, max=10**9, metavar="N", help="Only the last N.")
]


def period(since: str | None, until: str | None) -> tuple[float | None, float | None]:
    start, end = _moment("--since", since), _moment("--until", until)
    if start is not None and end is not None and start > end:
        raise UsageError(f"--since {since} is later than --until {until}")
    return start, end


def month(text: str) -> tuple[float, float]:
    try:
        return parse_month(text)
    except ValueError as error:
        raise UsageError(f"--month: {error}") from None


def node_names(hostlist: str | None) -> tuple[str, ...]:
    from nodetender.hostlists import expand

    try:
        return () if hostlist is None else expand(hostlist)
    except ValueError as error:
        raise UsageError(f"--node: {error}") from None


def _moment(option: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        pass
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        examples = 'a duration such as "2h" nor a time such as "2026-03-01 14:00"'
        raise UsageError(f"{option}: {text!r} is neither {examples}") from None
