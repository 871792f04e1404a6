"""`add` and `remove`"""

import logging
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from nodetender.cli.filters import complete_node, complete_pool
from nodetender.cli.output import Yes, confirm, print_line, print_table
from nodetender.errors import NodetenderError, UsageError
from nodetender.text import counted, parse_duration

commands = typer.Typer()


@commands.command()
def add(
    context: typer.Context,
    pool: Annotated[str, typer.Argument(metavar="POOL", autocompletion=complete_pool)],
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many nodes.")] = 1,
    name: Annotated[
        str | None,
        typer.Option(
            metavar="NODE", help="This node, rather than the first free one.", autocompletion=complete_node
        ),
    ] = None,
) -> None:
    """Start nodes of a pool."""
    from nodetender.commands.add import add_nodes
    from nodetender.commands.controls import who_asks
    from nodetender.hostlists import fold
    from nodetender.ledger.running import controller_is_running
    from nodetender.settings.loading import load_settings

    if name is not None and count != 1:
        raise UsageError("--name adds one node, and so does not go with --count")
    settings = load_settings(context.obj)
    running = controller_is_running(settings) is not False
    added = add_nodes(settings, pool, count, name, who_asks(), waits=running)
    if added.already:
        print_line(f"{fold(added.already)} is up already, or on its way.")
    elif running:
        print_line(f"Starting {fold(added.started)}.")
    else:
        print_line(f"{fold(added.started)} will start once the controller runs, which it does not now.")


@commands.command()
def remove(
    context: typer.Context,
    nodes: Annotated[str, typer.Argument(metavar="NODES", help="A host list.", autocompletion=complete_node)],
    within: Annotated[
        str, typer.Option(metavar="DURATION", help="The time that jobs have to leave.")
    ] = "30s",
    yes: Yes = False,
) -> None:
    """Move the jobs off pool nodes, and terminate their instances."""
    from nodetender.agent.config import load_config
    from nodetender.commands.controls import who_asks
    from nodetender.commands.remove import Removal
    from nodetender.hostlists import expand, fold
    from nodetender.ledger.running import controller_is_running
    from nodetender.model.jobs import Job
    from nodetender.settings.loading import load_settings

    try:
        names, seconds = expand(nodes), parse_duration(within)
    except ValueError as error:
        raise UsageError(str(error)) from None
    settings = load_settings(context.obj)
    removal = Removal(settings, load_config(context.obj), names, who_asks())
    if removal.off:
        print_line(f"Not up, and so left alone: {fold(removal.off)}")
    if not removal.nodes:
        return

    def consent(jobs: Sequence[Job]) -> None:
        fate = {True: "it is requeued", False: "it ends; it cannot be requeued"}
        rows = [(job.id, job.user, fold(job.nodes), fate[job.requeueable]) for job in jobs]
        print_table(("JOB", "USER", "NODES", "WHAT HAPPENS"), rows)
        if not yes:
            left = "no node was removed, though they stay closed" if removal.begun else "nothing was done"
            confirm(f"Interrupt {counted(len(rows), 'job')}?", left)

    log = logging.getLogger("nodetender.agent")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    try:
        removal.run(max(seconds, 1), consent)
    except KeyboardInterrupt:
        raise NodetenderError("interrupted, and no node was removed; they may be closed") from None
    when = "once it runs, which it does not now" if controller_is_running(settings) is False else "next"
    print_line(f"No job is left on {fold(removal.nodes)}. The controller terminates them {when}.")
