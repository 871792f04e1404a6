"""`history`, `events` and `report`: the past, from the ledger alone."""

import sys
import time
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.cli import filters
from nodetender.cli.output import (
    AsJson,
    one_format,
    print_json,
    print_json_line,
    print_json_list,
    print_table,
)
from nodetender.errors import UsageError
from nodetender.redaction import harmless
from nodetender.text import local_time

if TYPE_CHECKING:
    from nodetender.ledger.queries import InstanceHistory, Selection
    from nodetender.model.records import Event
    from nodetender.settings.tables import Settings

commands = typer.Typer()

_SCREENFUL = 50  # what a terminal gets, unless more is asked for
_FOLLOW_SECONDS = 0.5
_WEEK = 7 * 86400


class Split(StrEnum):
    POOL = "pool"
    USER = "user"
    ACCOUNT = "account"
    NODE = "node"


@commands.command()
def history(
    context: typer.Context,
    nodes: filters.Nodes = None,
    job: filters.JobId = None,
    instance: filters.InstanceId = None,
    pool: filters.Pool = None,
    since: filters.Since = None,
    until: filters.Until = None,
    last: filters.Last = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, a row for each job.")] = False,
    as_json: AsJson = False,
) -> None:
    """List every instance, with its jobs and its end."""
    from nodetender.ledger import queries
    from nodetender.ledger.opening import open_for_reading
    from nodetender.settings.loading import load_settings
    from nodetender.views.data import instance_data, write_history_csv

    one_format(as_csv, as_json)
    jobs = [job] if job else []
    which = queries.Selection(*filters.period(since, until), filters.node_names(nodes), jobs, instance, pool)
    with open_for_reading(load_settings(context.obj)) as ledger:
        entries = queries.history(ledger, which, last=last)
    if as_json:
        print_json_list(map(instance_data, entries))
    elif as_csv:
        write_history_csv(entries, sys.stdout)
    elif entries:
        headings = ("INSTANCE", "NODE", "POOL", "ADDRESS", "STATE", "LAUNCHED", "ENDED", "JOBS", "END REASON")
        print_table(headings, map(_instance_row, entries))
    else:
        typer.echo("No instances.", err=True)


def _instance_row(entry: "InstanceHistory") -> tuple[str | None, ...]:
    record, jobs = entry.record, [run.job for run in entry.runs]
    return (
        *(record.id, record.node, record.pool, record.address, record.state, local_time(record.launched_at)),
        local_time(record.ended_at) if record.ended_at else None,
        ",".join(jobs) if len(jobs) <= 4 else f"{','.join(jobs[:3])},+{len(jobs) - 3}",
        record.end_reason if record.ended_at else None,
    )


@commands.command()
def events(
    context: typer.Context,
    nodes: filters.Nodes = None,
    job: filters.JobId = None,
    instance: filters.InstanceId = None,
    pool: filters.Pool = None,
    action: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this action, such as terminate; repeatable."),
    ] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this outcome, such as failed; repeatable.")
    ] = None,
    needs_person: Annotated[bool, typer.Option("--needs-person", help="Only what needs a person.")] = False,
    since: filters.Since = None,
    until: filters.Until = None,
    last: filters.Last = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing new ones; with --json, an object a line.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List what was seen and done, and why."""
    from nodetender.ledger import queries
    from nodetender.ledger.opening import open_for_reading
    from nodetender.model.records import Outcome
    from nodetender.settings.loading import load_settings
    from nodetender.views.data import event_data

    if unknown := set(outcome or ()) - set(Outcome):
        raise UsageError(f"--outcome: there is no {min(unknown)!r}; choose from {', '.join(Outcome)}")
    which = queries.Selection(
        *filters.period(since, until),
        nodes=filters.node_names(nodes),
        jobs=[job] if job else [],
        instance=instance,
        pool=pool,
        actions=action or (),
        outcomes=outcome or (),
        needs_person=needs_person,
    )
    settings = load_settings(context.obj)
    if follow:
        _follow(settings, which, last or (None if since else 10), as_json)
        return
    screenful = sys.stdout.isatty() and not (as_json or last or since)
    with open_for_reading(settings) as ledger:
        latest = queries.events(ledger, which, last=last or _SCREENFUL) if last or screenful else None
        found = queries.all_events(ledger, which) if latest is None else latest.items()
        if as_json:
            print_json_list(event_data(*each) for each in found)
            return
        printed = sum(sys.stdout.write(_event_line(event)) > 0 for _, event in found)
    sys.stdout.flush()
    if not printed:
        typer.echo("No events.", err=True)
    elif screenful and printed == _SCREENFUL:
        typer.echo(f"These are the last {_SCREENFUL}; --last, --since or a pipe gives more.", err=True)


def _follow(settings: "Settings", which: "Selection", last: int | None, as_json: bool) -> None:
    from nodetender.ledger import queries
    from nodetender.ledger.opening import open_for_reading
    from nodetender.views.data import event_data

    seen = 0
    with suppress(KeyboardInterrupt):
        while True:
            # Opened afresh each time: the ledger may not be there yet, or be migrated meanwhile.
            with open_for_reading(settings) as ledger:
                newest = queries.latest_event(ledger)
                recent = queries.events(ledger, which, last=last).items() if last else None
                seen = min(seen, newest)
                for number, event in (
                    queries.all_events(ledger, which, after=seen) if recent is None else recent
                ):
                    if as_json:
                        print_json_line(event_data(number, event))
                    else:
                        typer.echo(_event_line(event), nl=False)
                    newest = max(newest, number)
            seen, last = newest, None
            time.sleep(_FOLLOW_SECONDS)


def _event_line(event: "Event") -> str:
    from nodetender.controller.event_log import sentence

    return f"{local_time(event.at)}  {harmless(sentence(event))}\n"


@commands.command()
def report(
    context: typer.Context,
    since: filters.Since = None,
    until: filters.Until = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="That calendar month.")] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How long each ranking is.")] = 10,
    by: Annotated[Split, typer.Option(help="How the spend and the lost work are split.")] = Split.POOL,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the spend as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Sum up the last week's availability, spend, interruptions and drains."""
    from nodetender.cli.screens import report_page
    from nodetender.ledger.opening import open_for_reading
    from nodetender.settings.loading import load_settings
    from nodetender.views import report as view
    from nodetender.views.bill import bill
    from nodetender.views.data import as_data, write_bill_csv

    one_format(as_csv, as_json)
    if month and (since or until):
        raise UsageError("choose --month, or --since and --until, not both")
    now = time.time()
    start, end = filters.month(month) if month else filters.period(since, until)
    end = now if end is None else end
    start = end - _WEEK if start is None else start
    with open_for_reading(load_settings(context.obj)) as ledger:
        found, spend = view.report(ledger, start, end, top, by, now), bill(ledger, start, min(end, now), by)
    if as_json:
        print_json({**as_data(found), "bill": spend})
    elif as_csv:
        write_bill_csv(spend, sys.stdout)
    else:
        report_page(found, spend).show()
