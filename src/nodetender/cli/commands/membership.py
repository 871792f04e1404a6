"""`tidy` and `boot-wait`"""

from functools import partial
from typing import Annotated

import typer

from nodetender.cli.output import Yes, confirm, print_line
from nodetender.errors import UsageError
from nodetender.text import counted, parse_duration

commands = typer.Typer()


@commands.command()
def tidy(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the diff.")] = False,
    yes: Yes = False,
) -> None:
    """Remove old hosts and exports entries that name a pool node at a dead address."""
    from nodetender.commands.controls import who_asks
    from nodetender.commands.tidy import find_stale_entries, remove_stale_entries
    from nodetender.settings.loading import load_settings

    settings = load_settings(context.obj)
    plan = find_stale_entries(settings)
    if not plan.edits:
        print_line("Nothing to tidy.")
        return
    for edit in plan.edits:
        typer.echo(edit.diff, nl=False)
    if dry_run:
        return
    if not yes:
        confirm(f"Change {counted(len(plan.edits), 'file')}?")
    for edit, backup in zip(plan.edits, remove_stale_entries(settings, plan, who_asks()), strict=True):
        print_line(f"Tidied {edit.path}. The old file is {backup}.")


@commands.command("boot-wait")
def boot_wait(
    context: typer.Context,
    nfs: Annotated[
        str | None,
        typer.Option(metavar="SERVER", help="Ask this NFS server instead of the scheduler."),
    ] = None,
    node: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", envvar="NODETENDER_NODE", help="This node; by default slurmd's name for it."
        ),
    ] = None,
    within: Annotated[str, typer.Option(metavar="DURATION", help="Fail after so long.")] = "10m",
) -> None:
    """On a booting node, wait until the head node's hosts file and exports have it."""
    from nodetender.agent.own_node import OwnNode
    from nodetender.membership.names import not_exported, unknown_to_scheduler, wait_for
    from nodetender.schedulers.choice import make_scheduler
    from nodetender.settings.loading import load_settings

    try:
        seconds = parse_duration(within)
    except ValueError as error:
        raise UsageError(f"--within: {error}") from None
    if nfs:
        wait_for(partial(not_exported, nfs), seconds)
    else:
        scheduler = make_scheduler(load_settings(context.obj))
        wait_for(partial(unknown_to_scheduler, OwnNode(scheduler, node).locate), seconds)
