"""`nodetender boot-script`."""

from enum import StrEnum
from typing import Annotated

import typer

commands = typer.Typer()


class Cloud(StrEnum):
    EC2 = "ec2"
    GCE = "gce"


@commands.command("boot-script")
def boot_script(cloud: Annotated[Cloud, typer.Argument(help="The pool's kind of provider.")]) -> None:
    """Print the script for a pool's template, which names a new instance and starts its daemons."""
    from importlib.resources import files

    typer.echo(files("nodetender").joinpath(f"providers/boot/{cloud}.sh").read_text(), nl=False)
