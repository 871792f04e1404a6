"""`agent` and `evacuate`"""

import logging
import sys
import time
from typing import Annotated

import typer

from nodetender.cli.logs import LogFormat, LogFormatOption, start_logging
from nodetender.cli.output import Yes, confirm, print_line, print_table
from nodetender.errors import NodetenderError, UsageError
from nodetender.text import counted, parse_duration

commands = typer.Typer()

_LEAST_SECONDS = 1


@commands.command()
def agent(
    context: typer.Context,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")
    ] = False,
    node: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", envvar="NODETENDER_NODE", help="This node; by default slurmd's name for it."
        ),
    ] = None,
    at_shutdown: Annotated[
        bool, typer.Option("--at-shutdown", help="Evacuate if the machine is shutting down, then exit.")
    ] = False,
    log_format: LogFormatOption = LogFormat.TEXT,
) -> None:
    """Run the node agent in the foreground."""
    began = time.time()
    from nodetender.agent.config import load_config
    from nodetender.agent.service import run_agent
    from nodetender.agent.shutdown import evacuate_at_shutdown, shutdown_under_way

    start_logging(log_format)
    if not at_shutdown:
        run_agent(load_config(context.obj, log_format.value), node, dry_run=dry_run)
    elif shutdown := shutdown_under_way():
        evacuate_at_shutdown(
            load_config(context.obj, log_format.value), node, shutdown, began, dry_run=dry_run
        )


@commands.command()
def evacuate(
    context: typer.Context,
    nodes: Annotated[
        str | None, typer.Argument(metavar="[NODES]", help="A host list; by default this node.")
    ] = None,
    within: Annotated[
        str, typer.Option(metavar="DURATION", help="The time that jobs have to leave.")
    ] = "30s",
    yes: Yes = False,
) -> None:
    """Close nodes, move their jobs off them, and wait."""
    from nodetender import hostlists
    from nodetender.agent.config import load_config
    from nodetender.agent.own_node import OwnNode
    from nodetender.commands.evacuate import HandEvacuation
    from nodetender.evacuation.evacuator import AnotherMachine, NoSuchNode

    try:
        names, seconds = None if nodes is None else hostlists.expand(nodes), parse_duration(within)
    except ValueError as error:
        raise UsageError(str(error)) from None
    config = load_config(context.obj)
    if names is None:
        try:
            names = (OwnNode(config.scheduler).read().name,)
        except (NoSuchNode, AnotherMachine) as error:
            raise UsageError(f"{error}; name the nodes to evacuate") from None
    evacuation = HandEvacuation(config, names, max(seconds, _LEAST_SECONDS))
    if evacuation.off:
        print_line(f"Not up, and so left alone: {hostlists.fold(evacuation.off)}")
    if not evacuation.nodes:
        return
    if evacuation.jobs:
        rows = [(t.job.id, t.job.user, hostlists.fold(t.job.nodes), t.words) for t in evacuation.jobs]
        print_table(("JOB", "USER", "NODES", "WHAT HAPPENS"), rows)
        if not yes:
            confirm(f"Interrupt {counted(len(rows), 'job')}?")
    log = logging.getLogger("nodetender")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    try:
        evacuation.run()
    except KeyboardInterrupt:
        raise NodetenderError(
            "interrupted; run it again, so that jobs that had their signal are requeued"
        ) from None
    print_line(
        f"No job is left on {hostlists.fold(evacuation.nodes)}. Resume it in the scheduler to reopen it."
    )
