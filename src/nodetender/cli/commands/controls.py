"""`ignore`, `pause`, their opposites, `reset-breaker` and `forget`. They need only the ledger."""

from typing import Annotated

import typer

from nodetender.cli.output import print_line

commands = typer.Typer()

Nodes = Annotated[str, typer.Argument(metavar="NODES", help="A host list, such as gpu[01-08].")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever wonders later.")]
Span = Annotated[
    str | None, typer.Option("--for", metavar="DURATION", help="End it after so long, as in 2h.")
]


@commands.command()
def ignore(context: typer.Context, nodes: Nodes, reason: Reason = "", span: Span = None) -> None:
    """Keep nodetender's hands off these nodes."""
    from nodetender.commands.controls import open_controls

    with open_controls(context.obj) as controls:
        print_line(controls.ignore(nodes, reason, span))


@commands.command()
def unignore(context: typer.Context, nodes: Nodes) -> None:
    """Give ignored nodes back to nodetender."""
    from nodetender.commands.controls import open_controls

    with open_controls(context.obj) as controls:
        print_line(controls.unignore(nodes))


@commands.command()
def pause(context: typer.Context, reason: Reason = "", span: Span = None) -> None:
    """Begin nothing new, not even a launch."""
    from nodetender.commands.controls import open_controls

    with open_controls(context.obj) as controls:
        print_line(controls.pause(reason, span))


@commands.command()
def unpause(context: typer.Context) -> None:
    """Go on after a pause."""
    from nodetender.commands.controls import open_controls

    with open_controls(context.obj) as controls:
        print_line(controls.unpause())


@commands.command("reset-breaker")
def reset_breaker(
    context: typer.Context,
    pool: Annotated[str | None, typer.Argument(help="Only restart this pool.")] = None,
) -> None:
    """Go on after the breaker tripped or a pool stopped."""
    from nodetender.commands.controls import open_controls

    with open_controls(context.obj) as controls:
        print_line(controls.reset_breaker(pool))


@commands.command()
def forget(
    context: typer.Context,
    instances: Annotated[list[str], typer.Argument(metavar="INSTANCE...", help="Their ids.")],
) -> None:
    """Stop reporting instances of a removed provider."""
    from nodetender.commands.controls import open_controls

    with open_controls(context.obj) as controls:
        print_line(controls.forget(instances))
