"""`nodetender boot-script`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()

_SCRIPTS = {path.parent.name: path for path in sorted(Path(__file__).parents[2].glob("providers/*/boot.sh"))}
Cloud = StrEnum("Cloud", list(_SCRIPTS))  # type: ignore[misc]


@commands.command("boot-script")
def boot_script(cloud: Annotated[Cloud, typer.Argument(help="The pool's kind of provider.")]) -> None:
    """Print the script for a pool's template, which names a new instance and starts its daemons."""
    typer.echo(_SCRIPTS[cloud].read_text(), nl=False)
