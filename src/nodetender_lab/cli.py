"""The commands `demo` and `lab`.

Every run of `nodetender` imports this for `--help`, so each command imports what it needs itself.
"""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.errors import UsageError

commands = typer.Typer()
lab = typer.Typer(no_args_is_help=True, help="Play with a real cluster on this machine. Needs root.")


commands.add_typer(lab, name="lab")

SlurmOption = Annotated[
    str | None,
    typer.Option(
        metavar="RELEASE",
        envvar="NODETENDER_LAB_SLURM",
        help="Run Slurm 24.11 or 26.05 instead of the distribution's.",
    ),
]
NameOption = Annotated[
    str, typer.Option(envvar="NODETENDER_LAB_NAME", help="Which lab, if you want several at once.")
]

_TRY = """\
The lab is up: Slurm {version} and nodetender, with the pool nodes spot[1-8] and od[1-4], and node[1-2].
Try, as root:

  {program} lab shell -- sbatch --wrap 'sleep 600'
  {program} lab shell -- squeue
  {program} lab inject power-cut spot1
  {program} lab shell -- nodetender events
  {program} lab shell
  {program} lab down"""


@lab.command()
def up(slurm: SlurmOption = None, name: NameOption = "default") -> None:
    """Start the lab, and leave it running."""
    from nodetender_lab import playground

    typer.echo(_TRY.format(version=playground.up(name, slurm), program=_program()))


@lab.command()
def shell(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="NODE -- COMMAND", help="Each is optional; by default the head, and bash."),
    ] = None,
    user: Annotated[str, typer.Option(help="root, slurm, user1 or user2.")] = "root",
    name: NameOption = "default",
) -> None:
    """Open a shell, or run a command, on the head or on a node."""
    from nodetender.errors import UsageError
    from nodetender_lab import playground
    from nodetender_lab.host import enter_command, environment

    # The parser drops the "--", which alone tells a node from a command.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    nodes = (words or [])[: len(words or []) - len(command)]
    if len(nodes) > 1:
        raise UsageError("put -- before the command: nodetender lab shell [NODE] -- COMMAND")
    pid = int(playground.ask(name, "host", nodes[0] if nodes else "head"))
    argv = enter_command(pid, command or ["bash", "--norc"], user)
    terminal = {"TERM": os.environ.get("TERM", "dumb"), "PS1": r"(lab) \u@\h:\w\$ "}
    os.execvpe(argv[0], argv, {**environment(user), **terminal})


@lab.command()
def inject(
    fault: Annotated[
        str, typer.Argument(help="Such as power-cut, stop or orphan; a wrong name lists them all.")
    ],
    node: str,
    name: NameOption = "default",
) -> None:
    """Make something go wrong with a node."""
    from nodetender_lab import playground
    from nodetender_lab.faults import find_fault

    description = find_fault(fault).description
    playground.ask(name, "inject", f"{fault} {node}")
    typer.echo(f"{node}: {description}.")


@lab.command()
def down(name: NameOption = "default") -> None:
    """End the lab, and all that is in it."""
    from nodetender_lab import playground

    playground.down(name)
    typer.echo("The lab is gone.")


def _program() -> str:
    """How to run this program again: under sudo, a virtual environment is not on the PATH."""
    from shutil import which

    return "nodetender" if which("nodetender") == sys.argv[0] else sys.argv[0]


if TYPE_CHECKING:
    from rich.console import Console

    from nodetender_lab.scenarios import Scenario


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
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show every event, as the log has it.")
    ] = False,
    only_list: Annotated[bool, typer.Option("--list", help="Only name the scenarios.")] = False,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Serve the dashboard on this machine's loopback meanwhile.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port.")] = 9723,
) -> None:
    """Break a local cluster, and watch the repairs. Needs root, unless it is simulated."""
    from rich.console import Console

    from nodetender_lab.playbill import choose
    from nodetender_lab.scenarios import all_scenarios

    scenarios = choose(names or (list(all_scenarios()) if only_list else []))
    if only_list:
        for scenario in scenarios:
            typer.echo(f"{scenario.name:<26}{scenario.title}")
    elif not simulated:
        if real_site:
            scenarios = [_at_a_real_site(scenario) for scenario in scenarios]
        _play_on_the_lab(scenarios, slurm, port if dashboard else None, Console(highlight=False), verbose)
    elif dashboard:
        raise UsageError("--dashboard needs the real lab: a simulation is over in a moment")
    elif real_site:
        raise UsageError("--real-site needs the real lab: the simulation has only a plain Slurm")
    else:
        from nodetender_lab.simulation.demo import play_all

        play_all(scenarios, Console(highlight=False), verbose=verbose)


def _at_a_real_site(scenario: "Scenario") -> "Scenario":
    from nodetender_lab.real_site import as_real_site

    if scenario.spec.scheduler != "slurm":
        raise UsageError(f"--real-site is for scenarios on Slurm, and {scenario.name} is not")
    return replace(scenario, spec=as_real_site(scenario.spec))


def _play_on_the_lab(
    scenarios: "list[Scenario]", slurm: str | None, port: int | None, console: "Console", verbose: bool
) -> None:
    from nodetender.web import check_extra
    from nodetender_lab.dashboard import Forwarder
    from nodetender_lab.demo import play_all

    with ExitStack() as stack:
        if port is not None:
            check_extra("--dashboard")
            forwarder = stack.enter_context(Forwarder(port))
            scenarios = [forwarder.showing(scenario, _linger) for scenario in scenarios]
        play_all(scenarios, slurm, console, verbose=verbose)


def _linger() -> None:
    if sys.stdin.isatty():
        typer.echo("The dashboard ends with this lab. Press Enter when you have seen enough.")
        sys.stdin.readline()
