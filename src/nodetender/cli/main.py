"""The `nodetender` program."""

import gc
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from nodetender.cli.commands import (
    agent,
    boot_script,
    controls,
    history,
    incidents,
    inspect,
    membership,
    notify,
    pools,
    run,
    servicing,
    setup,
    status,
)
from nodetender.errors import NodetenderError, UsageError
from nodetender.redaction import harmless

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"nodetender {version('nodetender')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            envvar="NODETENDER_CONFIG",
            help="The settings file; by default /etc/nodetender/nodetender.toml, if it exists.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Keep an HPC cluster whole when its nodes vanish or go bad."""
    context.obj = config


# In the order of --help: looking, running, steering, setting up, playing.
for _module in (
    status,
    incidents,
    history,
    run,
    agent,
    inspect,
    controls,
    servicing,
    pools,
    membership,
    setup,
    notify,
    boot_script,
):
    app.add_typer(_module.commands)


_ANY_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}


def _no_lab() -> None:
    """Not in this installation."""
    raise UsageError(
        "the offline bundle leaves out the demo and the lab; install from the source to get them"
    )


if find_spec("nodetender_lab"):
    from nodetender_lab import cli as lab

    app.add_typer(lab.commands)
else:
    for _name in ("demo", "lab"):
        app.command(_name, context_settings=_ANY_ARGUMENTS)(_no_lab)


def main() -> None:
    # Loading the libraries, like reading a large cluster, makes many objects and little garbage.
    gc.set_threshold(50_000)
    try:
        try:
            app()
        finally:
            sys.stdout.flush()  # here, where a reader that has gone is expected
    except NodetenderError as error:
        for line in str(error).splitlines():
            typer.echo(f"nodetender: {harmless(line)}" if line[:1].strip() else harmless(line), err=True)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
