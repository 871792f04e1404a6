"""`status`, `why` and `report`, laid out. A terminal gets them wrapped and in colour, and a pipe plain."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer
from rich.console import Console
from rich.text import Text

from nodetender.hostlists import clipped
from nodetender.redaction import harmless
from nodetender.text import counted, duration, hours, local_time
from nodetender.views.bill import Bill
from nodetender.views.conditions import Condition
from nodetender.views.present import NodeState
from nodetender.views.report import PeriodReport
from nodetender.views.sentences import Moment, Tone
from nodetender.views.status import Status
from nodetender.views.stories import Story

_TONES = {Tone.URGENT: "bold red", Tone.BAD: "yellow", Tone.PLAIN: "", Tone.GOOD: "green"}
_NARROWEST = 20  # left for wrapped text, however small the window

_STYLES = {
    NodeState.NEEDS_PERSON: "bold red",
    NodeState.DOWN: "red",
    NodeState.REPAIRING: "yellow",
    NodeState.UNKNOWN: "yellow",
    NodeState.DRAINED: "magenta",
    NodeState.MAINTENANCE: "magenta",
    NodeState.BOOTING: "cyan",
    NodeState.BUSY: "blue",
    NodeState.IDLE: "green",
}
_SUBJECT_WIDTH = 26
_PIPE_WIDTH = 120
_MOST_URGENT, _MOST_OTHERS, _MOST_POOLS, _MOST_MOMENTS = 6, 3, 4, 5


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


# `status`


def status_page(status: Status, *, in_full: bool = False) -> Page:
    page = Page()
    page.line(status.headline, lead=f"{status.cluster or 'nodetender'}  ", lead_style="bold")
    for warning in status.warnings:
        page.line(warning, "bold yellow", "! ", "bold yellow")
    if status.needs_person:
        page.heading("Needs a person", "bold red")
        _conditions(page, status.needs_person, status.at, None if in_full else _MOST_URGENT, "red", 6)
    elif status.all_well:
        page.heading("Nothing needs a person.", "green")
    for title, conditions in (
        ("Being repaired", status.being_repaired),
        ("Watched or left alone", status.left_alone),
    ):
        if conditions:
            page.heading(title)
            _conditions(page, conditions, status.at, None if in_full else _MOST_OTHERS, "", 2)
    _nodes(page, status, in_full)
    _pools(page, status, None if in_full else _MOST_POOLS)
    if status.lately:
        page.heading("Lately")
        page.moments(status.lately[0 if in_full else -_MOST_MOMENTS :], status.at, 0 if in_full else 1)
    return page


def watch_page(status: Status, interval: float, *, in_full: bool) -> Page:
    page = Page()
    page.line(f"{local_time(status.at)}, every {duration(interval)}. Ctrl-C ends it.", "dim")
    page.lines += status_page(status, in_full=in_full).lines
    return page


def _conditions(
    page: Page, conditions: Sequence[Condition], now: float, most: int | None, style: str, lines: int
) -> None:
    shown = conditions[:most]
    subjects = [clipped(each.subject, _SUBJECT_WIDTH) if most else each.subject for each in shown]
    width = min(max(map(len, subjects)), _SUBJECT_WIDTH)
    for condition, subject in zip(shown, subjects, strict=True):
        count = (
            f"({counted(len(condition.targets), condition.kind)}) " if subject != condition.subject else ""
        )
        age = duration(round(max(now - condition.since, 0))) if condition.since else ""
        if len(subject) > width:
            page.line(subject, style, "  ")
            subject = ""
        lead = f"  {subject:<{width}}  {age:>7}  "
        page.line(count + condition.why, "", lead, style, lines if most else 0)
    if rest := len(conditions) - len(shown):
        page.line(f"and {rest:,} more: `nodetender status --all`", "dim", "  ")


def _nodes(page: Page, status: Status, in_full: bool) -> None:
    if not status.nodes:
        return
    page.heading("Nodes")
    words, digits = max(len(group.state) for group in status.nodes), len(f"{status.node_count:,}")
    for group in status.nodes:
        lead = f"  {group.state:<{words}}  {group.count:>{digits},}  "
        room = max((page.width or _PIPE_WIDTH) - len(lead), _SUBJECT_WIDTH)
        page.line(
            group.nodes if in_full else clipped(group.nodes, room), "", lead, _STYLES.get(group.state, "dim")
        )


def _pools(page: Page, status: Status, most: int | None) -> None:
    if not status.pools:
        return
    page.heading("Pools")
    pools = sorted(status.pools, key=lambda pool: (not pool.stopped, -pool.instances))[:most]
    width = max(len(pool.name) for pool in pools)
    for pool in pools:
        text = f"{pool.instances:,} of {counted(pool.max_instances, 'instance')}"
        page.line(
            f"{text}, stopped" if pool.stopped else text, "red" * pool.stopped, f"  {pool.name:<{width}}  "
        )
    if rest := len(status.pools) - len(pools):
        page.line(f"and {rest:,} more: `nodetender status --all`", "dim", "  ")


# `why`


def story_page(story: Story, now: float) -> Page:
    page = Page()
    for number, sentence in enumerate(story.now):
        page.line(sentence, "" if number else "bold")
    if story.needs_person:
        page.heading("Needs a person", "bold red")
        for sentence in story.needs_person:
            page.line(sentence, lead="  ")
    if story.notes:
        page.heading("What is being done, and what is not")
        for sentence in story.notes:
            page.line(sentence, lead="  ")
    if not story.moments:
        page.heading("nodetender has recorded nothing about it.", "")
        return page
    page.heading("What happened")
    if not story.complete:
        page.line("Earlier events are left out; --last shows more.", "dim", "  ")
    page.moments(story.moments, now)
    return page


# `report`


def report_page(report: PeriodReport, bill: Bill) -> Page:
    page = Page()
    page.line(f"From {local_time(report.since)} to {local_time(report.until)}", "bold")
    for sentence in (*report.summary, *bill.summary):
        page.line(sentence, lead="  ")
    if bill.rows and (bill.total.spend is not None or bill.by != "pool"):
        page.heading(f"Spend by {bill.by}")
        page.table([heading.upper() for heading in bill.headings], bill.cells)
        page.line(bill.footnote, "dim", "  ")
    elif bill.by != "pool":
        page.line(f"No instance of a pool ran, so there is no spend to split by {bill.by}.", lead="  ")
    if report.interruptions:
        page.heading("Interruptions by pool and instance type")
        page.table(
            ("POOL", "TYPE", "INSTANCES", "HOURS", "PREEMPTED", "JOBS HIT", "HOURS LOST"),
            (
                (
                    row.pool or "(none)",
                    " ".join(filter(None, (row.instance_type, row.market))) or "-",
                    *(f"{row.instances:,}", hours(row.instance_hours), f"{row.preempted:,}"),
                    *(f"{row.jobs_interrupted:,}", hours(row.node_hours_lost)),
                )
                for row in report.interruptions
            ),
            words=2,
        )
    for title, ranks in report.drains.rankings.items():
        page.heading(f"Drains by {title}")
        for rank in ranks:
            lead = f"  {rank.drains:>{len(f'{report.drains.count:,}')},}  "
            page.line(rank.name, lead=lead, most=1)
    return page
