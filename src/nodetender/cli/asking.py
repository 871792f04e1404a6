"""The question before a command does something that cannot be undone."""

from typing import Annotated

import typer

from nodetender.errors import NodetenderError

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def confirm(question: str, otherwise: str = "nothing was done") -> None:
    try:
        agreed = typer.confirm(question)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise NodetenderError(f"{otherwise}; --yes skips the question")
