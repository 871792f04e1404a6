"""`incidents` and `evidence`"""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.cli import filters
from nodetender.cli.output import AsJson, one_format, print_json, print_json_list, print_table
from nodetender.errors import UsageError
from nodetender.text import local_time

if TYPE_CHECKING:
    from nodetender.views.incidents import IncidentReport

commands = typer.Typer()

_SCREENFUL = 50  # what a terminal gets beyond the open ones, unless more is asked for


@commands.command()
def incidents(
    context: typer.Context,
    number: Annotated[
        int | None, typer.Argument(metavar="[ID]", min=0, max=2**62, help="Tell this one in full.")
    ] = None,
    nodes: filters.Nodes = None,
    job: filters.JobId = None,
    pool: filters.Pool = None,
    cause: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this cause, such as reclaimed; repeatable.")
    ] = None,
    only_open: Annotated[bool, typer.Option("--open", help="Only nodes that are still out.")] = False,
    since: filters.Since = None,
    until: filters.Until = None,
    last: filters.Last = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, a row for each incident.")] = False,
    as_json: AsJson = False,
) -> None:
    """List each time that a node left service, the open ones first."""
    from dataclasses import replace

    from nodetender.cli.screens import incident_page
    from nodetender.ledger import incident_queries, queries
    from nodetender.ledger.opening import open_existing
    from nodetender.model.incidents import IncidentCause
    from nodetender.settings.loading import load_settings
    from nodetender.views import incidents as view
    from nodetender.views.data import incident_data, write_incidents_csv

    one_format(as_csv, as_json)
    if unknown := set(cause or ()) - set(IncidentCause):
        raise UsageError(f"--cause: there is no {min(unknown)!r}; choose from {', '.join(IncidentCause)}")
    period, names, now = filters.period(since, until), filters.node_names(nodes), time.time()
    with open_existing(load_settings(context.obj)) as ledger:
        jobs = [job, *queries.jobs_named(ledger, job)] if job else []
        which = queries.Selection(*period, names, jobs, pool=pool, causes=cause or (), under_way=only_open)
        most = last
        if sys.stdout.isatty() and not (as_json or as_csv or last or since):
            still_open = incident_queries.count_by_cause(ledger, replace(which, under_way=True))
            most = sum(still_open.values()) + _SCREENFUL
        found = view.accounts(ledger, which, most=most) if number is None else [view.account(ledger, number)]
        moments = [] if number is None else view.timeline(ledger, found[0])
    if as_csv:
        write_incidents_csv(found, now, sys.stdout)
    elif number is not None and as_json:
        print_json({**incident_data(found[0], now), "moments": moments})
    elif number is not None:
        incident_page(found[0], moments, now).show()
    elif as_json:
        print_json_list(incident_data(each, now) for each in found)
    elif found:
        print_table(("ID", "NODE", "POOL", "FAILED", "CAUSE", "STATE", "JOBS"), (_row(e, now) for e in found))
        if len(found) == most and not last:
            typer.echo("Earlier ones are left out; --last, --since or a pipe gives more.", err=True)
    else:
        typer.echo("No incidents.", err=True)


def _row(told: "IncidentReport", now: float) -> tuple[str | None, ...]:
    each = told.incident
    return (
        str(each.id),
        each.node,
        each.pool,
        local_time(each.failed_at),
        each.cause,
        told.standing(now),
        told.toll,
    )


@commands.command()
def evidence(
    context: typer.Context,
    node: Annotated[
        str, typer.Argument(metavar="NODE", help="Its name.", autocompletion=filters.complete_node)
    ],
    since: filters.Since = None,
    as_json: AsJson = False,
) -> None:
    """Gather a node's incidents and findings for its vendor."""
    from nodetender.cli.screens import evidence_page
    from nodetender.settings.loading import load_settings
    from nodetender.views import evidence as view
    from nodetender.views.current_state import read_current_state

    start, _ = filters.period(since, None)
    with read_current_state(load_settings(context.obj)) as (present, ledger):
        found = view.evidence(present, ledger, node, start)
    if as_json:
        print_json(found)
    else:
        evidence_page(found).show()
