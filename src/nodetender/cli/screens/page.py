"""Lines of styled text. A terminal gets them wrapped and in colour; a pipe gets them whole and plain."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer
from rich.console import Console
from rich.text import Text

from nodetender.redaction import harmless
from nodetender.text import local_time
from nodetender.views.sentences import Moment, Tone

_TONES = {Tone.URGENT: "bold red", Tone.BAD: "yellow", Tone.PLAIN: "", Tone.GOOD: "green"}
_NARROWEST = 20  # left for wrapped text, however small the window


def terminal() -> Console:
    return Console(color_system=None if os.environ.get("NO_COLOR") else "auto")


class Page:
    """No text is ever read as markup, and all of it passes through `harmless`."""

    def __init__(self) -> None:
        self.width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        self.lines: list[Text] = []

    def heading(self, text: str, style: str = "bold") -> None:
        self.gap()
        self.line(text, style)

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append(Text())

    def line(self, text: str, style: str = "", lead: str = "", lead_style: str = "", most: int = 0) -> None:
        """`lead` goes before the text, which wraps beneath itself over at most `most` lines."""
        text, lead = harmless(text), harmless(lead)
        parts = [text]
        if self.width:
            room = max(self.width - len(lead), _NARROWEST)
            parts = textwrap.wrap(
                text, room, break_on_hyphens=False, max_lines=most or None, placeholder=" ..."
            )
        for number, part in enumerate(parts or [""]):
            self.lines.append(Text.assemble((" " * len(lead) if number else lead, lead_style), (part, style)))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]], *, words: int = 1) -> None:
        """The first `words` columns are set to the left, and the rest, being figures, to the right."""
        lines = [list(headings), *([harmless(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for number, cells in enumerate(lines):
            placed = (c.ljust(widths[i]) if i < words else c.rjust(widths[i]) for i, c in enumerate(cells))
            self.lines.append(Text(f"  {'  '.join(placed)}".rstrip(), "" if number else "dim"))

    def moments(self, moments: Iterable[Moment], today: float, most: int = 0) -> None:
        """A date has a line of its own, unless all is of today."""
        shown = local_time(today).split()[0]
        for moment in moments:
            day, time = local_time(moment.at).split()
            if day != shown:
                self.line(shown := day, "dim", "  ")
            self.line(moment.text, _TONES[moment.tone], f"  {time}  ", "dim", most)

    def text(self) -> Text:
        return Text("\n", no_wrap=True, overflow="crop").join(self.lines)

    def show(self) -> None:
        if self.width:
            terminal().print(self.text(), soft_wrap=True)
        else:
            typer.echo(self.text().plain)
