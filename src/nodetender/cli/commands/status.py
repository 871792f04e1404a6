"""`status` and `why`: the present, from the scheduler and the ledger."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.cli.filters import complete_node
from nodetender.cli.output import AsJson, print_json, print_json_line

if TYPE_CHECKING:
    from nodetender.views.status import Status

commands = typer.Typer()

_SHORTEST_WATCH = 2  # seconds, since each look is a full read of the scheduler


@commands.command()
def status(
    context: typer.Context,
    in_full: Annotated[bool, typer.Option("--all", "-a", help="Leave nothing out to fit a screen.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date; with --json, an object a line.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what needs a person, and how the cluster is."""
    from nodetender.cli.screens import status_page
    from nodetender.settings.loading import load_settings
    from nodetender.views import status as view
    from nodetender.views.current_state import read_current_state

    settings = load_settings(context.obj)

    def look() -> "Status":
        with read_current_state(settings) as (present, ledger):
            return view.status(present, ledger, in_full=in_full or as_json)

    if watch:
        with suppress(KeyboardInterrupt):
            _watch(look, max(settings.interval, _SHORTEST_WATCH), in_full, as_json)
        return
    found = look()
    if as_json:
        print_json(found)
    else:
        status_page(found, in_full=in_full).show()
    if not found.complete:
        raise typer.Exit(1)


def _watch(look: Callable[[], "Status"], interval: float, in_full: bool, as_json: bool) -> None:
    from rich.live import Live

    from nodetender.cli.screens import terminal, watch_page

    if sys.stdout.isatty() and not as_json:
        found = look()
        with Live(console=terminal(), screen=True, auto_refresh=False) as live:
            while True:
                live.update(watch_page(found, interval, in_full=in_full).text(), refresh=True)
                time.sleep(interval)
                found = look()
    while True:
        if as_json:
            print_json_line(look())
        else:
            watch_page(look(), interval, in_full=in_full).show()
            typer.echo()
        time.sleep(interval)


@commands.command()
def why(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A node, instance or pool, or a job: 17, 17_3, 17+1.",
            autocompletion=complete_node,
        ),
    ],
    last: Annotated[
        int, typer.Option("--last", "-n", min=1, max=10**9, metavar="N", help="Tell the last N events.")
    ] = 30,
    as_json: AsJson = False,
) -> None:
    """Tell the story of a node, job or instance."""
    from nodetender.cli.screens import story_page
    from nodetender.schedulers.choice import make_scheduler
    from nodetender.settings.loading import load_settings
    from nodetender.views.current_state import read_current_state
    from nodetender.views.stories import story

    settings = load_settings(context.obj)
    with read_current_state(settings) as (present, ledger):
        found = story(present, ledger, name, last, make_scheduler(settings).read_accounting)
    if as_json:
        print_json(found)
    else:
        story_page(found, present.now).show()
