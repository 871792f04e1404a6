"""What holds for every ledger, in SQLite and in PostgreSQL alike."""

import sqlite3
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from nodetender.ledger import incident_queries, migrations, queries, tables
from nodetender.ledger.lease import Lease, NotLeading, leader
from nodetender.ledger.opening import ledger_path, open_for_reading, open_for_writing, scratch_copy
from nodetender.ledger.queries import prune
from nodetender.ledger.store import LedgerError
from nodetender.model.decisions import Target, TargetKind
from nodetender.model.records import Alert, FleetSize, Forget, Outcome, Price
from nodetender.settings.tables import Settings
from nodetender.views.bill import bill
from nodetender.views.incidents import accounts
from nodetender.views.report import report
from tests.ledger.samples import ALL, ENDED, EVENT, FAILED, LAUNCH, LIVE, OPEN, RUNNING, SPOT, T
from tests.views.site import incident, lost_run

pytestmark = pytest.mark.xdist_group("ledger")

ADDED_IN_THE_THIRD_FORMAT = ("incidents", "seen_runs", "lost_runs", "fleet_sizes")
ADDED_SINCE_THE_FIRST_FORMAT = [
    ("launches", "job"),
    ("instances", "prices"),
    ("instances", "tallied_until"),
    ("runs", "account"),
    ("runs", "cpus"),
]


@pytest.fixture
def in_sqlite(tmp_path):
    return Settings(state_dir=tmp_path / "odd ?%# folder")


@pytest.fixture(params=["in_sqlite", "in_postgres"])
def settings(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def ledger(settings):
    with open_for_writing(settings) as opened:
        opened.write(ALL)
        yield opened


def assert_whole(ledger):
    assert ledger.open_records() == OPEN
    assert [(entry.record, entry.runs) for entry in queries.history(ledger)] == [
        (ENDED, (FAILED,)),
        (LIVE, (RUNNING,)),
    ]
    assert list(queries.events(ledger).values()) == [EVENT]


def test_every_kind_of_row_comes_back_as_it_was_written(settings, ledger):
    with open_for_reading(settings) as reader:
        assert_whole(reader)


@pytest.mark.parametrize(
    "dump", sorted(Path(__file__).with_name("released").glob("*.sql")), ids=lambda p: p.stem
)
@pytest.mark.parametrize("opening", [open_for_reading, open_for_writing])
def test_a_ledger_written_by_a_release_opens_whole(in_sqlite, dump, opening):
    in_sqlite.state_dir.mkdir()
    with closing(sqlite3.connect(ledger_path(in_sqlite))) as connection:
        connection.executescript(dump.read_text())
    with opening(in_sqlite) as ledger:
        assert_whole(ledger)
        [told] = accounts(ledger)
        assert (told.incident.node, [run.job for run in told.runs]) == ("sp-1", ["7_1"])


@pytest.mark.parametrize("emptied", [False, True])
def test_the_first_format_migrates_with_its_prices_unknown_and_then_takes_new_ones(settings, emptied):
    with open_for_writing(settings) as ledger:
        ledger.write(ALL)
        with ledger.transaction(writing=True) as connection:
            for table in ADDED_IN_THE_THIRD_FORMAT:
                connection.execute(sa.text(f"DROP TABLE {table}"))
            for table, column in ADDED_SINCE_THE_FIRST_FORMAT:
                connection.execute(sa.text(f"ALTER TABLE {table} DROP COLUMN {column}"))
            change = (
                "DELETE FROM alembic_version"
                if emptied
                else "UPDATE alembic_version SET version_num = '0001'"
            )
            connection.execute(sa.text(change))
    with open_for_writing(settings) as ledger:
        assert_whole(ledger)
        total = bill(ledger, T, T + 3601).total
        assert (total.spend, total.saving, total.unpriced_hours) == (None, None, pytest.approx(1 + 13 / 3600))
        rows = [
            replace(LAUNCH, job="7"),
            replace(LIVE, prices=(Price(T, 0.5),), tallied_until=T),
            replace(RUNNING, account="a", cpus=1.5),
        ]
        ledger.write(rows)
        assert ledger.open_records()[:3] == rows


def test_the_events_of_an_earlier_format_become_incidents_with_the_figures_that_they_had(in_sqlite):
    node, job = Target.of_node("sp-1", ENDED), Target(TargetKind.JOB, "6", "sp-1", "i-1", "sp")
    past = [
        Target.of_instance(ENDED).event(T, "ended", "preempted"),
        job.event(T + 1, "interrupted", "it was on sp-1", facts={"lost_seconds": 600, "nodes": 2}),
        node.event(T + 1, "down", "its instance has ended", Outcome.DONE),
        node.event(T + 3, "return", "its pool can launch", Outcome.DONE),
        job.event(T + 9, "recovered", "it started again", facts={"seconds": 8}),
        Target.of_node("n1").event(T + 20, "drained", "Kill task failed", facts={"cause": "kill failed"}),
    ]
    with open_for_writing(in_sqlite) as ledger:
        ledger.write([ENDED, FAILED, *past, Alert("dirty", "node", "n1", "pid 9 is stuck", T + 20, True)])
        with ledger.transaction(writing=True) as connection:
            for table in ADDED_IN_THE_THIRD_FORMAT:
                connection.execute(sa.text(f"DROP TABLE {table}"))
            connection.execute(sa.text("UPDATE alembic_version SET version_num = '0002'"))
    with open_for_writing(in_sqlite) as ledger:
        stuck, reclaimed = accounts(ledger)
        found = report(ledger, T, T + 60)
    assert (stuck.incident.id, stuck.incident.cause, stuck.standing(T + 60)) == (
        6,
        "stuck processes",
        "open for about 40 s",
    )
    assert (reclaimed.incident.id, reclaimed.incident.offering, reclaimed.runs[0].user) == (1, SPOT, "user1")
    assert (reclaimed.standing(T + 60), reclaimed.toll) == ("back after about 3 s", "1 job back in 8 s")
    assert (found.node_hours_lost, found.availability.time_to_detect) == (1 / 3, None)


def test_old_incidents_are_dropped_with_their_runs_but_no_open_one_and_no_id_is_freed(ledger):
    old = [incident(number, T - 900, out=None if number == 2 else 60) for number in (1, 2, 3)]
    sizes = [FleetSize(T - 900, 1, open=False), FleetSize(T - 800, 2, open=False), FleetSize(T + 50, 3)]
    ledger.write([*old, *map(lost_run, old), *sizes])
    while queries.prune(ledger, T):
        pass
    assert [(each.incident.id, len(each.runs)) for each in accounts(ledger)] == [(2, 1), (3, 1)]
    assert not incident_queries.runs_of(ledger, [1])
    assert incident_queries.fleet_sizes(ledger) == sizes[1:]


def test_the_migrations_arrive_at_todays_tables(ledger):
    assert ScriptDirectory(Path(migrations.__file__).parent).get_current_head() == migrations.HEAD
    with ledger.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    for kind, table in tables.TABLE_OF.items():
        assert [field.name for field in fields(kind)] == table.c.keys()


def test_a_ledger_from_a_later_release_is_refused(settings, ledger):
    with ledger.transaction(writing=True) as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    for opening in (open_for_reading, open_for_writing):
        with pytest.raises(LedgerError, match="later release"):
            opening(settings)


def test_the_last_write_to_a_row_counts(ledger):
    ledger.view()
    moved = replace(LIVE, address="192.0.2.9")
    ledger.write([Forget(LIVE), moved, LAUNCH, Forget(LAUNCH)])
    view = ledger.view([ENDED.key])
    assert (view.instances, view.closed, view.launches) == ({LIVE.key: moved}, {ENDED.key: ENDED}, {})


def test_a_write_that_fails_leaves_nothing_behind(ledger):
    with pytest.raises(LedgerError, match="cannot write the ledger"):
        ledger.write([Forget(LIVE), replace(LAUNCH, pool=None)])
    assert ledger.view().instances == {LIVE.key: LIVE}
    assert_whole(ledger)


def test_a_view_shows_what_a_person_wrote_meanwhile(settings, ledger):
    ledger.view()
    with open_for_writing(settings) as command:
        command.write([replace(OPEN[4], subject="gpu2")])
    ledger.write([replace(OPEN[4], subject="gpu3")])
    assert set(ledger.view().memos["ignored"]) == {"gpu1", "gpu2", "gpu3"}


def test_a_scratch_copy_leaves_the_ledger_alone(settings, ledger):
    with scratch_copy(settings) as scratch:
        assert scratch.open_records() == OPEN
        scratch.write(map(Forget, OPEN))
    assert_whole(ledger)


def test_pruning_drops_old_history_and_no_open_business(ledger):
    assert not prune(ledger, T)
    assert_whole(ledger)
    while prune(ledger, T + 10**6):
        pass
    assert ledger.open_records() == OPEN
    assert [(entry.record, entry.runs) for entry in queries.history(ledger)] == [(LIVE, (RUNNING,))]
    ledger.write([EVENT])
    assert list(queries.events(ledger)) == [2]  # an id is never used twice


def test_reading_where_there_is_no_ledger_creates_none(settings):
    with open_for_reading(settings) as ledger:
        assert queries.history(ledger) == []
    assert settings.database or not settings.state_dir.exists()


def test_a_file_that_is_no_ledger_is_named_and_kept(in_sqlite):
    in_sqlite.state_dir.mkdir()
    ledger_path(in_sqlite).write_text("precious " * 100)
    for opening in (open_for_reading, open_for_writing):
        with pytest.raises(LedgerError, match=r"ledger\.sqlite: file is not a database"):
            opening(in_sqlite)
    assert ledger_path(in_sqlite).read_text() == "precious " * 100


def test_a_database_that_is_down_is_named_without_its_password(tmp_path):
    with pytest.raises(LedgerError, match="cannot write the ledger hpc on") as raised:
        open_for_writing(Settings(database=f"postgresql://me:hunter2@/hpc?host={tmp_path}&password=hunter2"))
    assert "hunter2" not in str(raised.value)


def test_only_the_holder_of_the_lease_can_write(in_postgres):
    with open_for_writing(in_postgres) as one, open_for_writing(in_postgres) as other:
        first, second = Lease(one), Lease(other)
        first.claim()
        second.claim()
        assert (first.held, second.held, second.holder) == (True, False, leader(one))
        with pytest.raises(NotLeading):
            other.write([LAUNCH])
        first.release()
        third = Lease(other)
        third.claim()
        other.write([LIVE])
        with pytest.raises(NotLeading):
            one.write([LAUNCH])
        assert (third.term, one.open_records()) == (first.term + 1, [LIVE])
