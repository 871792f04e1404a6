"""What the commands print. It goes through `harmless`, so it cannot steer the terminal or tell a secret."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from nodetender.errors import NodetenderError, UsageError
from nodetender.redaction import harmless

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise UsageError("choose --csv or --json, not both")


def print_json(value: object) -> None:
    from nodetender.views.data import as_data

    typer.echo(json.dumps(as_data(value), indent=2))


def print_json_list(values: Iterable[object]) -> None:
    """An entry to a line, as they come, however many there are."""
    from nodetender.views.data import as_data

    separator = "["
    for value in values:
        sys.stdout.write(f"{separator}\n  {json.dumps(as_data(value))}")
        separator = ","
    typer.echo("[]" if separator == "[" else "\n]")


def print_json_line(value: object) -> None:
    from nodetender.views.data import as_data

    typer.echo(json.dumps(as_data(value)))


def print_line(text: str) -> None:
    typer.echo(harmless(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | None]]) -> None:
    """Plain columns that never wrap, so that grep and awk work on them."""
    lines = [list(headings), *([harmless(cell or "-") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


# The question before a command does something that cannot be undone.


def confirm(question: str, otherwise: str = "nothing was done") -> None:
    try:
        agreed = typer.confirm(question)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise NodetenderError(f"{otherwise}; --yes skips the question")
