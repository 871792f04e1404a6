"""`status`"""

from collections.abc import Sequence

from nodetender.cli.screens.page import Page
from nodetender.hostlists import clipped
from nodetender.text import counted, duration, local_time
from nodetender.views.conditions import Condition
from nodetender.views.node_states import State
from nodetender.views.status import Status

_STYLES = {
    State.NEEDS_PERSON: "bold red",
    State.DOWN: "red",
    State.REPAIRING: "yellow",
    State.UNKNOWN: "yellow",
    State.DRAINED: "magenta",
    State.MAINTENANCE: "magenta",
    State.BOOTING: "cyan",
    State.BUSY: "blue",
    State.IDLE: "green",
}
_SUBJECT_WIDTH = 26
_PIPE_WIDTH = 120
_MOST_URGENT, _MOST_OTHERS, _MOST_POOLS, _MOST_MOMENTS = 6, 3, 4, 5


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
