"""`nodetender lab up | shell | inject | down`"""

import os
import sys
from typing import Annotated

import typer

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
    from nodetender.lab import playground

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
    from nodetender.lab import playground
    from nodetender.lab.host import enter_command, environment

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
    from nodetender.lab import playground
    from nodetender.lab.faults import find_fault

    description = find_fault(fault).description
    playground.ask(name, "inject", f"{fault} {node}")
    typer.echo(f"{node}: {description}.")


@lab.command()
def down(name: NameOption = "default") -> None:
    """End the lab, and all that is in it."""
    from nodetender.lab import playground

    playground.down(name)
    typer.echo("The lab is gone.")


def _program() -> str:
    """How to run this program again: under sudo, a virtual environment is not on the PATH."""
    from shutil import which

    return "nodetender" if which("nodetender") == sys.argv[0] else sys.argv[0]
