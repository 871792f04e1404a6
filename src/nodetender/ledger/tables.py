"""The ledger's tables. A change here needs a migration; a test compares the two."""

from dataclasses import astuple
from typing import Any

import sqlalchemy as sa

from nodetender.model import records
from nodetender.model.instances import InstanceState, Offering

metadata = sa.MetaData()

_YEAR_9000 = 221845392000.0


class _Tuple(sa.TypeDecorator[tuple[Any, ...]]):
    impl = sa.JSON
    cache_ok = True

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> tuple[Any, ...]:
        return tuple(value)


class _Offering(sa.TypeDecorator[Offering]):
    impl = sa.JSON
    cache_ok = True

    def process_bind_param(self, value: Offering | None, dialect: sa.Dialect) -> Any:
        return value and astuple(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Offering:
        return Offering(*value)


class _Prices(sa.TypeDecorator[tuple[records.Price, ...]]):
    impl = sa.JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: tuple[records.Price, ...] | None, dialect: sa.Dialect) -> Any:
        return value and [astuple(each) for each in value]

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> tuple[records.Price, ...] | None:
        return None if value is None else tuple(records.Price(*each) for each in value)


class _State(sa.TypeDecorator[InstanceState]):
    impl = sa.Text
    cache_ok = True

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> InstanceState:
        return InstanceState(value)


class _ReportedTime(sa.TypeDecorator[float]):
    """A time that came from outside. Earlier releases stored any, even one that no calendar can show."""

    impl = sa.Double
    cache_ok = True

    def process_result_value(self, value: float | None, dialect: sa.Dialect) -> float | None:
        return value and min(max(value, 0.0), _YEAR_9000)


def _key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = sa.Text, *, index: bool = False) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, index=index)


def _optional(name: str, kind: Any = sa.Text, *, index: bool = False) -> sa.Column[Any]:
    return sa.Column(name, kind, index=index)


# The columns of each table are the fields of its record, in the same order.

launches = sa.Table(
    "launches",
    metadata,
    _key("token"),
    _required("provider"),
    _required("pool"),
    _required("nodes", _Tuple),
    _required("offering", _Offering),
    _required("options", sa.JSON),
    _required("created_at", sa.Double),
    _required("sent_at", sa.Double),
    _optional("answered_at", sa.Double),
    _optional("outcome"),
    _required("tries", sa.Integer),
    _required("open", sa.Boolean, index=True),
    _optional("job"),
)

instances = sa.Table(
    "instances",
    metadata,
    _key("provider"),
    _key("id"),
    _required("state", _State),
    _required("launched_at", sa.Double),
    _required("recorded_at", sa.Double),
    _optional("node", index=True),
    _optional("pool"),
    _optional("token"),
    _required("offering", _Offering),
    _optional("address"),
    _required("backs_node", sa.Boolean),
    _optional("up_at", sa.Double),
    _optional("trouble"),
    _optional("missing_since", sa.Double),
    _optional("orphan_since", sa.Double),
    _optional("terminate_at", sa.Double),
    _optional("ended_at", _ReportedTime),
    _optional("end_reason"),
    _required("open", sa.Boolean, index=True),
    _optional("prices", _Prices),
    _optional("tallied_until", sa.Double),
)

runs = sa.Table(
    "runs",
    metadata,
    _key("provider"),
    _key("instance"),
    sa.Column("job", sa.Text, primary_key=True, index=True),
    _key("restarts", sa.Integer),
    _required("user"),
    _required("state"),
    _required("started_at", sa.Double),
    _optional("ended_at", sa.Double),
    _optional("exit_code", sa.Integer),
    _required("open", sa.Boolean, index=True),
    _optional("account"),
    _optional("cpus", sa.Double),
)

incidents = sa.Table(
    "incidents",
    metadata,
    _key("id", sa.BigInteger),
    _required("node", index=True),
    _required("cause"),
    _required("detail"),
    _required("failed_at", sa.Double, index=True),
    _required("noticed_at", sa.Double),
    _optional("pool"),
    _optional("instance", index=True),
    _required("offering", _Offering),
    _required("gpus", sa.Integer),
    _optional("idle_at", sa.Double),
    _optional("lost_at", sa.Double),
    _optional("returned_at", sa.Double, index=True),
    _optional("closed_at", sa.Double),
    _optional("ending"),
    _required("failure_estimated", sa.Boolean),
    _required("return_estimated", sa.Boolean),
    _required("open", sa.Boolean, index=True),
)

seen_runs = sa.Table(
    "seen_runs",
    metadata,
    _key("job"),
    _key("run", sa.BigInteger),
    _key("started_at", sa.Double),
    _required("raw_id"),
    _required("user"),
    _required("account"),
    _required("nodes", _Tuple),
    _optional("ended_at", sa.Double),
    _optional("noticed_at", sa.Double),
    _required("state"),
)

lost_runs = sa.Table(
    "lost_runs",
    metadata,
    _key("incident", sa.BigInteger),
    sa.Column("job", sa.Text, primary_key=True, index=True),
    _key("run", sa.BigInteger),
    _required("raw_id", index=True),
    _required("user"),
    _required("account"),
    _required("nodes", sa.Integer),
    _required("started_at", sa.Double),
    _required("ended_at", sa.Double, index=True),
    _required("counted", sa.Boolean),
    _required("fate"),
    _required("state"),
    _optional("restarted_at", sa.Double),
    _optional("restarted_on"),
    _required("told", sa.Boolean),
    _required("open", sa.Boolean, index=True),
)

fleet_sizes = sa.Table(
    "fleet_sizes",
    metadata,
    _key("since", sa.Double),
    _required("nodes", sa.Integer),
    _required("open", sa.Boolean, index=True),
)

repairs = sa.Table(
    "repairs",
    metadata,
    _key("kind"),
    _key("subject"),
    _required("step"),
    _required("started_at", sa.Double),
    _required("stepped_at", sa.Double),
    _required("data", sa.JSON),
)

memos = sa.Table(
    "memos",
    metadata,
    _key("topic"),
    _key("subject"),
    _required("at", sa.Double),
    _optional("until", sa.Double),
    _required("text"),
    _required("data", sa.JSON),
)

budget_uses = sa.Table(
    "spendings", metadata, _key("budget"), _required("times", _Tuple), _required("until", sa.Double)
)

attempts = sa.Table(
    "attempts",
    metadata,
    _key("action"),
    _key("target"),
    _required("count", sa.Integer),
    _required("at", sa.Double),
)

alerts = sa.Table(
    "concerns",
    metadata,
    _key("name"),
    _key("kind"),
    _key("target"),
    _required("why"),
    _required("since", sa.Double),
    _required("needs_person", sa.Boolean),
)

events = sa.Table(
    "events",
    metadata,
    _required("at", sa.Double, index=True),
    _required("action"),
    _required("kind"),
    _required("target"),
    _required("why"),
    _required("outcome"),
    _required("detail"),
    _optional("node", index=True),
    _optional("job", index=True),
    _optional("instance", index=True),
    _optional("pool"),
    _required("needs_person", sa.Boolean),
    _required("facts", sa.JSON),
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sqlite_autoincrement=True,  # readers follow the log by id, so pruning must not free one
)

leases = sa.Table(
    "leases",
    metadata,
    _key("name"),
    _required("holder"),
    _required("term", sa.Integer),
    _required("until", sa.Double),
)

# One row, which tells a reader whether what it has in memory is still current.
writes = sa.Table("writes", metadata, _required("count", sa.BigInteger))

TABLE_OF: dict[type[Any], sa.Table] = {
    records.Launch: launches,
    records.InstanceRecord: instances,
    records.Run: runs,
    records.Incident: incidents,
    records.SeenRun: seen_runs,
    records.LostRun: lost_runs,
    records.FleetSize: fleet_sizes,
    records.Repair: repairs,
    records.Memo: memos,
    records.BudgetUse: budget_uses,
    records.Attempt: attempts,
    records.Alert: alerts,
}
