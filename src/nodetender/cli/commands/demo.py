"""`nodetender demo`"""

import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.cli.commands.lab import SlurmOption
from nodetender.errors import UsageError

if TYPE_CHECKING:
    from rich.console import Console

    from nodetender.lab.scenarios import Scenario

commands = typer.Typer()


@commands.command()
def demo(
    names: Annotated[list[str] | None, typer.Argument(help="Which to play; by default all on Slurm.")] = None,
    slurm: SlurmOption = None,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Play on a simulation, which needs neither root nor Slurm.")
    ] = False,
    real_site: Annotated[
        bool,
        typer.Option(
            "--real-site",
            help="Play with accounting, multifactor priority, a job_submit.lua, a backup slurmctld, "
            "and configless nodes whose host names are not their Slurm names.",
        ),
    ] = False,
    only_list: Annotated[bool, typer.Option("--list", help="Only name the scenarios.")] = False,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Serve the dashboard on this machine's loopback meanwhile.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port.")] = 9723,
) -> None:
    """Break a local cluster, and watch the repairs. Needs root, unless it is simulated."""
    from rich.console import Console

    from nodetender.lab.playbill import choose
    from nodetender.lab.scenarios import all_scenarios

    scenarios = choose(names or (list(all_scenarios()) if only_list else []))
    if only_list:
        for scenario in scenarios:
            typer.echo(f"{scenario.name:<26}{scenario.title}")
    elif not simulated:
        if real_site:
            scenarios = [_at_a_real_site(scenario) for scenario in scenarios]
        _play_on_the_lab(scenarios, slurm, port if dashboard else None, Console(highlight=False))
    elif dashboard:
        raise UsageError("--dashboard needs the real lab: a simulation is over in a moment")
    elif real_site:
        raise UsageError("--real-site needs the real lab: the simulation has only a plain Slurm")
    else:
        from nodetender.lab.simulation.demo import play_all

        play_all(scenarios, Console(highlight=False))


def _at_a_real_site(scenario: "Scenario") -> "Scenario":
    from nodetender.lab.real_site import as_real_site

    if scenario.spec.scheduler != "slurm":
        raise UsageError(f"--real-site is for scenarios on Slurm, and {scenario.name} is not")
    return replace(scenario, spec=as_real_site(scenario.spec))


def _play_on_the_lab(
    scenarios: "list[Scenario]", slurm: str | None, port: int | None, console: "Console"
) -> None:
    from nodetender.lab.dashboard import Forwarder
    from nodetender.lab.demo import play_all
    from nodetender.web import check_extra

    with ExitStack() as stack:
        if port is not None:
            check_extra("--dashboard")
            forwarder = stack.enter_context(Forwarder(port))
            scenarios = [forwarder.showing(scenario, _linger) for scenario in scenarios]
        play_all(scenarios, slurm, console)


def _linger() -> None:
    if sys.stdin.isatty():
        typer.echo("The dashboard ends with this lab. Press Enter when you have seen enough.")
        sys.stdin.readline()
