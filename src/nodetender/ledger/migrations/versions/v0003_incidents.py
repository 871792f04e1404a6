"""Incidents and their jobs. Those of the past are cut from the events, so their times are estimates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Row = dict[str, Any]

# The cause that each beginning stands for, until another event says more.
_BEGINNINGS = {
    "boot-failed": "failed boot",
    "clear-jobs": "not responding",
    "down": "unknown",
    "drain": "unknown",
    "drained": "unknown",
    "fence": "not responding",
    "interrupted": "unknown",
    "left-out": "unknown",
    "misregistered": "invalid registration",
    "others-drain": "drained by others",
    "presume-lost": "instance ended",
    "quarantined": "set aside",
}
_CAUSES = {
    "kill failed": "stuck processes",
    "stuck completing": "stuck processes",
    "under repair": "stuck processes",
    "unresponsive": "not responding",
    "boot timeout": "failed boot",
    "rebooted": "unexpected reboot",
    "invalid registration": "invalid registration",
    "script failed": "prolog or epilog",
    "launch failed": "failed launch",
    "mount": "failed mount",
    "health": "failed health check",
    "black hole": "black hole",
    "preemption": "reclaimed",
    "rebalance": "reclaimed",
    "maintenance": "cloud maintenance",
    "shutdown": "shutdown",
    "by-hand": "taken out by hand",
    "fault": "failed health check",
}
_ENDINGS = ("launch", "others-drain-ended", "park", "reopen", "return", "up")
_FOR_A_PERSON = ("left-out", "misregistered", "quarantined")
_LEAD_SECONDS = 60  # an instance's end is seen before anything is made of it
_QUIET_SECONDS = 86400
_PAGE = 20_000


def upgrade() -> None:
    incidents = op.create_table(
        "incidents",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("node", sa.Text, nullable=False, index=True),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("failed_at", sa.Double, nullable=False, index=True),
        sa.Column("noticed_at", sa.Double, nullable=False),
        sa.Column("pool", sa.Text),
        sa.Column("instance", sa.Text, index=True),
        sa.Column("offering", sa.JSON, nullable=False),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("idle_at", sa.Double),
        sa.Column("lost_at", sa.Double),
        sa.Column("returned_at", sa.Double, index=True),
        sa.Column("closed_at", sa.Double),
        sa.Column("ending", sa.Text),
        sa.Column("failure_estimated", sa.Boolean, nullable=False),
        sa.Column("return_estimated", sa.Boolean, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False, index=True),
    )
    op.create_table(
        "seen_runs",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("run", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("started_at", sa.Double, primary_key=True),
        sa.Column("raw_id", sa.Text, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("nodes", sa.JSON, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("noticed_at", sa.Double),
        sa.Column("state", sa.Text, nullable=False),
    )
    lost_runs = op.create_table(
        "lost_runs",
        sa.Column("incident", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("job", sa.Text, primary_key=True, index=True),
        sa.Column("run", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("raw_id", sa.Text, nullable=False, index=True),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("nodes", sa.Integer, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, nullable=False, index=True),
        sa.Column("counted", sa.Boolean, nullable=False),
        sa.Column("fate", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("restarted_at", sa.Double),
        sa.Column("restarted_on", sa.Text),
        sa.Column("told", sa.Boolean, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False, index=True),
    )
    op.create_table(
        "fleet_sizes",
        sa.Column("since", sa.Double, primary_key=True, autoincrement=False),
        sa.Column("nodes", sa.Integer, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False, index=True),
    )
    past = _Past(op.get_bind())
    op.bulk_insert(incidents, past.incidents)
    op.bulk_insert(lost_runs, list(past.lost_runs.values()))


@dataclass
class _Cut:
    row: Row
    latest: float


class _Past:
    """An incident takes the id of its first event, by which the dashboard's links went."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.incidents: list[Row] = []
        self.lost_runs: dict[tuple[int, str, int], Row] = {}
        self._under_way: dict[str, _Cut] = {}
        self._ended: dict[str, sa.Row[Any]] = {}  # by node: the latest end of an instance
        self._latest_run: dict[str, Row] = {}  # by job: the last that counted
        for event in self._events():
            self._take(event)
        self._leave_open()
        self._fill_in()

    def _events(self) -> Iterator[sa.Row[Any]]:
        names = ("id", "at", "action", "kind", "why", "outcome", "node", "job", "instance", "pool")
        events = sa.table("events", *map(sa.column, names), sa.column("facts", sa.JSON))
        telling = events.c.action.in_([*_BEGINNINGS, *_ENDINGS, "ended", "recovered"])
        query, after = sa.select(events).where(telling).order_by(events.c.id).limit(_PAGE), 0
        while page := self._connection.execute(query.where(events.c.id > after)).all():
            yield from page
            after = page[-1].id

    def _take(self, event: sa.Row[Any]) -> None:
        if event.action == "recovered":
            run = self._latest_run.get(event.job)
            if run and run["restarted_at"] is None:
                run.update(fate="restarted", restarted_at=run["ended_at"] + event.facts.get("seconds", 0))
            return
        if event.node is None:
            return
        cut = self._under_way.get(event.node)
        if cut and event.at - cut.latest > _QUIET_SECONDS and event.action not in _ENDINGS:
            self._close(cut, cut.latest)
            cut = None
        if event.action == "ended":
            self._ended[event.node] = event
        elif cut is None and event.action in _BEGINNINGS and event.outcome != "cleared":
            cut = self._begin(event)
        if cut is None:
            return
        cut.latest, row = event.at, cut.row
        if row["cause"] == "unknown":
            said = event.facts.get("cause") or event.facts.get("occasion")
            row["cause"] = _CAUSES.get(said) or _BEGINNINGS.get(event.action, "unknown")
        row["pool"], row["instance"] = row["pool"] or event.pool, row["instance"] or event.instance
        if event.action == "interrupted" and event.job:
            self._add_run(cut, event)
        taken = event.outcome in ("done", "noted") and event.kind == "node" and event.action in _ENDINGS
        if taken or (event.outcome == "cleared" and event.action in _FOR_A_PERSON):
            self._close(cut, event.at)

    def _begin(self, event: sa.Row[Any]) -> _Cut:
        lead = self._ended.pop(event.node, None)
        first = lead if lead is not None and event.at - lead.at < _LEAD_SECONDS else event
        ended = "reclaimed" if "preempt" in first.why else "instance ended"
        row = {
            "id": first.id,
            "node": event.node,
            "cause": "unknown" if first is event else ended,
            "detail": first.why,
            "failed_at": first.at,
            "noticed_at": first.at,
            "pool": first.pool,
            "instance": first.instance,
            "offering": ["", "", ""],
            "gpus": 0,
            "idle_at": first.at,
            "lost_at": None if first is event else first.at,
            **dict.fromkeys(("returned_at", "closed_at", "ending")),
            "failure_estimated": True,
            "return_estimated": False,
            "open": True,
        }
        self.incidents.append(row)
        self._under_way[event.node] = cut = _Cut(row, event.at)
        return cut

    def _add_run(self, cut: _Cut, event: sa.Row[Any]) -> None:
        started_at = event.at - max(event.facts.get("lost_seconds", 0), 0)
        earlier = self._latest_run.get(event.job)
        same = earlier is not None and abs(earlier["started_at"] - started_at) < 1  # it lost several nodes
        number = event.facts.get("run", earlier["run"] + (not same) if earlier else 0)
        run = {
            "incident": cut.row["id"],
            "job": event.job,
            "run": number,
            "raw_id": "",
            "user": "",
            "account": "",
            "nodes": event.facts.get("nodes", 1),
            "started_at": started_at,
            "ended_at": event.at,
            "counted": not same,
            "fate": "unknown",
            "state": "",
            "restarted_at": None,
            "restarted_on": None,
            "told": True,
            "open": False,
        }
        if self.lost_runs.setdefault((cut.row["id"], event.job, number), run) is run:
            self._latest_run[event.job] = earlier if earlier and same else run

    def _close(self, cut: _Cut, at: float) -> None:
        cut.row.update(returned_at=at, closed_at=at, ending="returned", return_estimated=True, open=False)
        del self._under_way[cut.row["node"]]

    def _leave_open(self) -> None:
        """A node whose return went unrecorded is still out only if the ledger says so."""
        still_out = """
            SELECT subject FROM repairs WHERE kind IN ('taking down', 'drain care')
            UNION SELECT target FROM concerns WHERE kind = 'node'
            UNION SELECT subject FROM memos WHERE topic = 'drained by others'
        """
        nodes = set(self._connection.scalars(sa.text(still_out)))
        for cut in list(self._under_way.values()):
            if cut.row["node"] not in nodes:
                self._close(cut, cut.latest)

    def _fill_in(self) -> None:
        """What only the rows of instances and runs can tell."""
        instances = sa.table("instances", sa.column("id"), sa.column("offering", sa.JSON))
        offerings = {row.id: row.offering for row in self._connection.execute(sa.select(instances))}
        instance_of = {}
        for row in self.incidents:
            row["offering"] = offerings.get(row["instance"], row["offering"])
            instance_of[row["id"]] = row["instance"]
        on_instance = {(instance_of[run["incident"]], run["job"]): run for run in self.lost_runs.values()}
        runs = sa.table("runs", *map(sa.column, ("instance", "job", "user", "account")))
        for each in self._connection.execute(sa.select(runs)):
            if run := on_instance.get((each.instance, each.job)):
                run.update(user=each.user, account=each.account or "")
