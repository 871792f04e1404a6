"""The views as data, for JSON and CSV."""

import csv
import time
from collections.abc import Iterable, Mapping
from dataclasses import astuple, fields, is_dataclass
from typing import TYPE_CHECKING, Any, TextIO

from nodetender.model.costs import billed_spans, known_cost
from nodetender.model.records import Event, InstanceRecord
from nodetender.redaction import harmless, redacted
from nodetender.text import rfc3339
from nodetender.views.present import NodeState

if TYPE_CHECKING:  # the agent's commands print JSON too, and must not load the database library
    from nodetender.ledger.queries import InstanceHistory
    from nodetender.views.bill import Bill
    from nodetender.views.incidents import IncidentReport

_TIMES = ("at", "since", "until")
_INSTANCE_COLUMNS = ("instance", "node", "pool", "address", "state", "launched_at", "ended_at", "end_reason")
_OFFERING_COLUMNS = ("type", "zone", "market")
_JOB_COLUMNS = ("job", "user", "job_state", "exit_code", "job_started_at", "job_ended_at")
_PRICE_COLUMNS = ("price", "on_demand_price", "cost")
_INCIDENT_TIMES = ("failed_at", "noticed_at", "idle_at", "returned_at")
_INCIDENT_COLUMNS = (
    *("id", "node", "cause", "planned", "detail", "pool", "instance", *_OFFERING_COLUMNS, "gpus"),
    *(*_INCIDENT_TIMES, "ending", "failure_estimated", "return_estimated"),
    *("out_of_service_seconds", "node_seconds_lost", "jobs"),
)


def as_data(value: Any) -> Any:
    """What JSON can hold, with times in RFC 3339 and no secrets."""
    if isinstance(value, str):
        return value.key if isinstance(value, NodeState) else redacted(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {key: as_data(inner) for key, inner in value.items()}
    if is_dataclass(value):
        named = ((field.name, getattr(value, field.name)) for field in fields(value))
        return {name: rfc3339(inner) if _is_a_time(name) else as_data(inner) for name, inner in named}
    return [as_data(inner) for inner in value]


def _is_a_time(name: str) -> bool:
    return name in _TIMES or name.endswith("_at")


def incident_data(told: "IncidentReport", now: float) -> dict[str, Any]:
    incident = told.incident
    return {
        **{name: getattr(incident, name) for name in ("id", "node", "cause")},
        "planned": told.planned,
        **{name: getattr(incident, name) for name in ("detail", "pool", "instance")},
        **{name: getattr(incident.offering, name) or None for name in _OFFERING_COLUMNS},
        "gpus": incident.gpus,
        **{name: rfc3339(getattr(incident, name)) for name in _INCIDENT_TIMES},
        **{name: getattr(incident, name) for name in ("ending", "failure_estimated", "return_estimated")},
        "out_of_service_seconds": incident.seconds_out(0, now),
        "node_seconds_lost": told.node_seconds_lost,
        "jobs": [
            {
                "id": run.job,
                **{name: getattr(run, name) or None for name in ("user", "account", "state", "restarted_on")},
                **{
                    name: getattr(run, name)
                    for name in ("run", "nodes", "counted", "fate", "recovery_seconds")
                },
                **{name: rfc3339(getattr(run, name)) for name in ("started_at", "ended_at", "restarted_at")},
            }
            for run in told.runs
        ],
    }


def write_incidents_csv(accounts: Iterable["IncidentReport"], now: float, file: TextIO) -> None:
    """A row for each incident. Its jobs share a cell."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_INCIDENT_COLUMNS)
    for told in accounts:
        data = incident_data(told, now) | {"jobs": " ".join(run.job for run in told.runs)}
        writer.writerow(_cell(data[column]) for column in _INCIDENT_COLUMNS)


def event_data(number: int, event: Event) -> dict[str, Any]:
    data = {name: getattr(event, name) for name in Event.__slots__}
    return {"id": number, **data, "at": rfc3339(event.at)}


def instance_data(entry: "InstanceHistory") -> dict[str, Any]:
    record = entry.record
    return {
        "instance": record.id,
        "node": record.node,
        "pool": record.pool,
        "address": record.address,
        "state": record.state,
        "launched_at": rfc3339(record.launched_at),
        "ended_at": rfc3339(record.ended_at),
        "end_reason": record.end_reason if record.ended_at else None,
        "jobs": [{"id": run.job, "state": run.state, "exit_code": run.exit_code} for run in entry.runs],
        **_price_data(record),
    }


def _price_data(record: InstanceRecord) -> dict[str, float | None]:
    """The latest prices of an hour, and the whole cost unless a part of it is unknown."""
    last, now = record.prices[-1] if record.prices else None, time.time()
    whole = last and all(price.hourly is not None for _, _, price in billed_spans(record, 0, now))
    values = (last.hourly, last.on_demand) if last else (None, None)
    return dict(zip(_PRICE_COLUMNS, (*values, known_cost(record, 0, now) if whole else None), strict=True))


def write_bill_csv(bill: "Bill", file: TextIO) -> None:
    """No row for the total, so that a column can be summed. An unknown amount is an empty cell."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow((bill.by, *(each.name for each in fields(bill.total)[1:])))
    writer.writerows(map(_cell, astuple(row)) for row in bill.rows)


def write_history_csv(entries: Iterable["InstanceHistory"], file: TextIO) -> None:
    """A row for each job of each instance, and one for an instance that ran none."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow((*_INSTANCE_COLUMNS, *_OFFERING_COLUMNS, *_JOB_COLUMNS, "account", *_PRICE_COLUMNS))
    for entry in entries:
        data, offering = instance_data(entry), entry.record.offering
        instance = [
            *(data[column] for column in _INSTANCE_COLUMNS),
            offering.type,
            offering.zone,
            offering.market,
        ]
        jobs: list[tuple[object, ...]] = [
            (
                run.job,
                run.user,
                run.state,
                run.exit_code,
                rfc3339(run.started_at),
                rfc3339(run.ended_at),
                run.account,
            )
            for run in entry.runs
        ]
        for job in jobs or [(None,) * (len(_JOB_COLUMNS) + 1)]:
            writer.writerow(map(_cell, (*instance, *job, *(data[column] for column in _PRICE_COLUMNS))))


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    text = harmless(value)
    # A spreadsheet would run it as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
