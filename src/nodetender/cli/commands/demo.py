"""`nodetender demo`"""

from typing import Annotated

import typer

from nodetender.cli.commands.lab import SlurmOption

commands = typer.Typer()


@commands.command()
def demo(
    names: Annotated[list[str] | None, typer.Argument(help="The scenarios to play; by default all.")] = None,
    slurm: SlurmOption = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only name the scenarios.")] = False,
) -> None:
    """Break a real local cluster, and watch the repairs. Needs root."""
    from rich.console import Console

    from nodetender.lab.demo import choose, play_all

    scenarios = choose(names or [])
    if only_list:
        for scenario in scenarios:
            typer.echo(f"{scenario.name:<20}{scenario.title}")
    else:
        play_all(scenarios, slurm, Console(highlight=False))
