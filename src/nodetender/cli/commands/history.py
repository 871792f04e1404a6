"""`history` and `events`"""

from dataclasses import asdict
from typing import Annotated

import typer

from nodetender.cli.output import AsJson, print_json, print_line, print_table
from nodetender.text import local_time, rfc3339

commands = typer.Typer()


@commands.command()
def history(context: typer.Context, as_json: AsJson = False) -> None:
    """List every instance, with its jobs and its end."""
    from nodetender.ledger import queries
    from nodetender.ledger.opening import open_for_reading
    from nodetender.settings.loading import load_settings

    with open_for_reading(load_settings(context.obj)) as ledger:
        entries = queries.history(ledger)
    if as_json:
        print_json(
            [
                {
                    "instance": entry.record.id,
                    "node": entry.record.node,
                    "pool": entry.record.pool,
                    "address": entry.record.address,
                    "state": entry.record.state,
                    "launched_at": rfc3339(entry.record.launched_at),
                    "ended_at": rfc3339(entry.record.ended_at),
                    "end_reason": entry.record.end_reason if entry.record.ended_at else None,
                    "jobs": [{"id": r.job, "state": r.state, "exit_code": r.exit_code} for r in entry.runs],
                }
                for entry in entries
            ]
        )
        return
    print_table(
        ("INSTANCE", "NODE", "POOL", "ADDRESS", "STATE", "LAUNCHED", "ENDED", "JOBS", "END REASON"),
        (
            (
                *(r.id, r.node, r.pool, r.address, r.state, local_time(r.launched_at)),
                local_time(r.ended_at) if r.ended_at else None,
                ",".join(run.job for run in entry.runs),
                r.end_reason if r.ended_at else None,
            )
            for entry in entries
            for r in [entry.record]
        ),
    )


@commands.command()
def events(
    context: typer.Context,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the last N.")] = None,
    as_json: AsJson = False,
) -> None:
    """List what was seen and done, and why."""
    from nodetender.controller.journal import sentence
    from nodetender.ledger import queries
    from nodetender.ledger.opening import open_for_reading
    from nodetender.settings.loading import load_settings

    with open_for_reading(load_settings(context.obj)) as ledger:
        found = queries.events(ledger, last=last)
    if as_json:
        print_json(
            [{"id": number, **asdict(event), "at": rfc3339(event.at)} for number, event in found.items()]
        )
    else:
        for event in found.values():
            print_line(f"{local_time(event.at)}  {sentence(event)}")
