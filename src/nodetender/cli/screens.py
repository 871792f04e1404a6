"""`status`, `why` and `report`, laid out. A terminal gets them wrapped and in colour, and a pipe plain."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from math import ceil

import typer
from rich.console import Console
from rich.text import Text

from nodetender.hostlists import clipped
from nodetender.redaction import harmless
from nodetender.text import counted, duration, first_few, hours, local_time, zoned_time
from nodetender.views.availability import Availability
from nodetender.views.bill import Bill
from nodetender.views.conditions import Condition
from nodetender.views.evidence import Evidence
from nodetender.views.incidents import IncidentReport
from nodetender.views.present import NodeState
from nodetender.views.report import PeriodReport
from nodetender.views.sentences import Moment, Tone, capitalised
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
_BAR_WIDTH = 40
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
            self.lines[-1].rstrip()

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
    if status.maintenance:
        page.heading("Coming up")
        for each in status.maintenance[: None if in_full else _MOST_OTHERS]:
            page.line(f"{each.text}.", lead="  ")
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
        if condition.next_step:
            page.line(f"{condition.next_step}.", "bold", " " * len(lead))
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
    pools = sorted(status.pools, key=lambda pool: (not pool.stopped, -(pool.instances or 0)))[:most]
    width = max(len(pool.name) for pool in pools)
    for pool in pools:
        page.line(pool.use, "red" * pool.stopped, f"  {pool.name:<{width}}  ")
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
    if story.unseen or not story.moments:
        page.heading(story.unseen or "nodetender has recorded nothing about it.", "")
    if not story.moments:
        return page
    page.heading("What happened")
    if not story.complete:
        page.line("Earlier events are left out; --last shows more.", "dim", "  ")
    page.moments(story.moments, now)
    if story.incidents:
        which = first_few([str(each) for each in story.incidents], _MOST_OTHERS)
        page.heading(
            f"Incidents: {which}. `nodetender incidents {story.incidents[0]}` tells one in full.", "dim"
        )
    return page


# `incidents ID` and `evidence`


def incident_page(told: IncidentReport, moments: Sequence[Moment], now: float) -> Page:
    page = Page()
    page.line(f"Incident {told.incident.id}: {told.headline}", "bold")
    page.line(capitalised("; ".join(filter(None, (told.standing(now), told.toll)))) + ".")
    for sentence in told.particulars(now):
        page.line(f"{sentence}.")
    page.heading("What happened")
    page.moments(moments, now)
    return page


def evidence_page(found: Evidence) -> Page:
    page = Page()
    start = f"from {zoned_time(found.since)} " if found.since else ""
    page.line(f"The record of {found.node}" + f" in {found.cluster}" * bool(found.cluster), "bold")
    page.line(f"{start}until {zoned_time(found.until)}; all times are in that zone", lead="  ")
    page.gap()
    for title, value in (
        ("State", found.state.replace("_", " ")),
        ("Address", found.address),
        ("GPUs", found.gpus),
        ("Last boot", found.booted_at and local_time(found.booted_at)),
        ("Incidents", f"{len(found.incidents):,}, with {hours(found.node_hours_out)} hours out of service"),
    ):
        if value:
            page.line(str(value), lead=f"  {title:<11}")
    for episode in found.incidents:
        page.heading(f"Incident {episode.id}: {episode.cause}, {episode.standing}")
        instance = f" Its instance was {episode.instance}." * bool(episode.instance)
        jobs = f" It hit {counted(episode.jobs_hit, 'job')}." * bool(episode.jobs_hit)
        page.line(episode.text + instance + jobs, lead=f"  {local_time(episode.failed_at)}  ")
        for remedy in episode.remedies:
            page.line(remedy.text, lead=f"  {local_time(remedy.at)}  ")
    for title, sightings in (
        ("What its checks found", found.findings),
        ("What they find now", found.findings_now),
    ):
        if sightings:
            page.heading(title)
        for each in sightings:
            page.line(f"{each.severity}, {each.name}: {each.evidence}", lead=f"  {local_time(each.at)}  ")
    return page


# `report`


def report_page(report: PeriodReport, bill: Bill) -> Page:
    page = Page()
    page.line(f"From {local_time(report.since)} to {local_time(report.until)}", "bold")
    for sentence in (*report.outages, *report.summary, *bill.summary):
        page.line(sentence, lead="  ")
    _outages(page, report.availability)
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
    if report.losses and bill.by != "pool":
        page.heading(f"Interruptions by {bill.by}")
        rows = ((row.name, f"{row.jobs_interrupted:,}", hours(row.node_hours_lost)) for row in report.losses)
        page.table((bill.by.upper(), "JOBS HIT", "HOURS LOST"), rows)
    for title, ranks in report.drains.rankings.items():
        page.heading(f"Drains by {title}")
        for rank in ranks:
            lead = f"  {rank.drains:>{len(f'{report.drains.count:,}')},}  "
            page.line(rank.name, lead=lead, most=1)
    return page


def _outages(page: Page, found: Availability) -> None:
    for title, name, rows in (
        ("Out of service by cause", "CAUSE", found.causes),
        ("Worst nodes", "NODE", found.worst_nodes),
    ):
        if rows:
            page.heading(title)
            page.table((name, "NEW INCIDENTS", "NODE-HOURS", "GPU-HOURS"), (row.cells for row in rows))
    if tallest := max((bar.node_hours for bar in found.chart), default=0):
        page.heading("Node-hours out of service: # unplanned, + planned")
        for bar in found.chart:
            whole, unplanned = (
                ceil(_BAR_WIDTH * h / tallest) for h in (bar.node_hours, bar.unplanned_node_hours)
            )
            figure = hours(bar.node_hours) if bar.node_hours else "0"
            page.line("#" * unplanned + "+" * (whole - unplanned), lead=f"  {bar.label}  {figure:>7}  ")
