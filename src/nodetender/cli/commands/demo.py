"""`nodetender demo`"""

import sys
from contextlib import ExitStack
from typing import Annotated

import typer

from nodetender.cli.commands.lab import SlurmOption

commands = typer.Typer()


@commands.command()
def demo(
    names: Annotated[list[str] | None, typer.Argument(help="Which to play; by default all on Slurm.")] = None,
    slurm: SlurmOption = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only name the scenarios.")] = False,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Serve the dashboard on this machine's loopback meanwhile.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port.")] = 9723,
) -> None:
    """Break a real local cluster, and watch the repairs. Needs root."""
    from rich.console import Console

    from nodetender.lab.dashboard import Forwarder
    from nodetender.lab.demo import choose, play_all
    from nodetender.lab.scenarios import all_scenarios
    from nodetender.web import check_extra

    scenarios = choose(names or (list(all_scenarios()) if only_list else []))
    if only_list:
        for scenario in scenarios:
            typer.echo(f"{scenario.name:<26}{scenario.title}")
        return
    with ExitStack() as stack:
        if dashboard:
            check_extra("--dashboard")
            forwarder = stack.enter_context(Forwarder(port))
            scenarios = [forwarder.showing(scenario, _linger) for scenario in scenarios]
        play_all(scenarios, slurm, Console(highlight=False))


def _linger() -> None:
    if sys.stdin.isatty():
        typer.echo("The dashboard ends with this lab. Press Enter when you have seen enough.")
        sys.stdin.readline()
