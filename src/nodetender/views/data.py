"""The views as data, for JSON and CSV."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any, TextIO

from nodetender.model.records import Event
from nodetender.redaction import harmless, redacted
from nodetender.text import rfc3339
from nodetender.views.present import NodeState

if TYPE_CHECKING:  # the agent's commands print JSON too, and must not load the database library
    from nodetender.ledger.queries import InstanceHistory

_TIMES = ("at", "since", "until")
_INSTANCE_COLUMNS = ("instance", "node", "pool", "address", "state", "launched_at", "ended_at", "end_reason")
_OFFERING_COLUMNS = ("type", "zone", "market")
_JOB_COLUMNS = ("job", "user", "job_state", "exit_code", "job_started_at", "job_ended_at")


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
        return {name: rfc3339(inner) if name in _TIMES else as_data(inner) for name, inner in named}
    return [as_data(inner) for inner in value]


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
    }


def write_history_csv(entries: Iterable["InstanceHistory"], file: TextIO) -> None:
    """A row for each job of each instance, and one for an instance that ran none."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow((*_INSTANCE_COLUMNS, *_OFFERING_COLUMNS, *_JOB_COLUMNS))
    for entry in entries:
        data, offering = instance_data(entry), entry.record.offering
        instance = [
            *(data[column] for column in _INSTANCE_COLUMNS),
            offering.type,
            offering.zone,
            offering.market,
        ]
        jobs: list[tuple[object, ...]] = [
            (run.job, run.user, run.state, run.exit_code, rfc3339(run.started_at), rfc3339(run.ended_at))
            for run in entry.runs
        ]
        for job in jobs or [(None,) * len(_JOB_COLUMNS)]:
            writer.writerow(map(_cell, (*instance, *job)))


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = harmless(value)
    # A spreadsheet would run it as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
