"""What the commands print. Text from outside goes through `printable`, so it cannot steer the terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from nodetender.text import printable

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_line(text: str) -> None:
    typer.echo(printable(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | None]]) -> None:
    """Plain columns that never wrap, so that grep and awk work on them."""
    lines = [list(headings), *([printable(cell or "-") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
