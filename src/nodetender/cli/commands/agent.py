"""`agent` and `evacuate`"""

import logging
import sys
import time
from typing import Annotated

import typer

from nodetender.cli.asking import Yes, confirm
from nodetender.cli.logs import LogFormat, LogFormatOption, start_logging
from nodetender.cli.output import print_line, print_table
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
            metavar="NAME", envvar="NODETENDER_NODE", help="This node; by default the short host name."
        ),
    ] = None,
    at_shutdown: Annotated[
        bool, typer.Option("--at-shutdown", help="Evacuate if the machine is shutting down, then exit.")
    ] = False,
    log_format: LogFormatOption = LogFormat.TEXT,
) -> None:
    """Run the node agent in the foreground."""
    began = time.time()
    from nodetender.agent.setup import read_setup
    from nodetender.agent.shutdown import evacuate_at_shutdown, shutdown_under_way
    from nodetender.agent.this_machine import own_name
    from nodetender.cli.lean_agent import become_agent

    if not at_shutdown:
        become_agent(read_setup(context.obj), node or own_name(), log_format, dry_run=dry_run)
    elif shutdown := shutdown_under_way():
        start_logging(log_format)
        evacuate_at_shutdown(read_setup(context.obj), node or own_name(), shutdown, began, dry_run=dry_run)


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
    from nodetender.agent.by_hand import HandEvacuation
    from nodetender.agent.setup import read_setup
    from nodetender.agent.this_machine import own_name

    try:
        names, seconds = hostlists.expand(own_name() if nodes is None else nodes), parse_duration(within)
    except ValueError as error:
        raise UsageError(str(error)) from None
    evacuation = HandEvacuation(read_setup(context.obj), names)
    if evacuation.off:
        print_line(f"Not up, and so left alone: {hostlists.fold(evacuation.off)}")
    if not evacuation.nodes:
        return
    if evacuation.jobs:
        rows = [(job.id, job.user, hostlists.fold(job.nodes), what) for job, what in evacuation.jobs]
        print_table(("JOB", "USER", "NODES", "WHAT HAPPENS"), rows)
        if not yes:
            confirm(f"Interrupt {counted(len(rows), 'job')}?")
    log = logging.getLogger("nodetender")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    try:
        evacuation.run(max(seconds, _LEAST_SECONDS))
    except KeyboardInterrupt:
        raise NodetenderError(
            "interrupted; run it again, so that jobs that had their signal are requeued"
        ) from None
    print_line(
        f"No job is left on {hostlists.fold(evacuation.nodes)}. Resume it in the scheduler to reopen it."
    )
