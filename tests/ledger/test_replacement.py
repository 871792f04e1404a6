"""A ledger that is deleted, replaced, damaged or restored, and the manual's backup commands."""

import os
import re
import resource
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa

from nodetender.commands.controls import Controls
from nodetender.controller import leadership
from nodetender.controller.leadership import take_leadership
from nodetender.controller.status import ControllerStatus
from nodetender.errors import UsageError
from nodetender.ledger import lease, opening, queries, tables
from nodetender.ledger.beacon import ControllerHealth, answering
from nodetender.ledger.lock import sole_controller
from nodetender.ledger.opening import open_for_reading, open_for_writing
from nodetender.ledger.running import controller_is_running, controller_trouble
from nodetender.ledger.store import LedgerError
from nodetender.model.records import Memo
from nodetender.model.state import Topic
from nodetender.notify.sender import Start
from nodetender.settings.tables import Settings
from tests import postgres
from tests.ledger.samples import EVENT, LAUNCH, LIVE

pytestmark = pytest.mark.xdist_group("ledger replacement")

MANUAL = (Path(__file__).parents[2] / "docs/ledger.md").read_text()
BACK_UP, RESTORE, DUMP, RESTORE_DUMP = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(leadership, "_FILES_SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(leadership, "_DATABASE_SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.01)


@pytest.fixture
def settings(tmp_path):
    return Settings(state_dir=tmp_path / "state")


@pytest.fixture
def shell(tmp_path):
    def run(script, **env):
        script = script.replace("/var/lib/nodetender", "state").replace("/var/backups/", "")
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | env, check=True)

    return run


@pytest.fixture
def psql(shell, server, in_postgres):
    """A shell in which PostgreSQL's own programs reach the ledger."""
    name = sa.make_url(in_postgres.database.get_secret_value()).database
    path = f"{Path(postgres.program('psql')).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "PGHOST": server, "PGUSER": "nodetender", "PGDATABASE": name}
    return lambda script: shell(re.sub(r"nodetender(?=\s)", name, script), **env)


class Office:
    def __init__(self, settings, ledger, held, status):
        self.settings, self.ledger, self.held, self.status = settings, ledger, held, status

    def next_term(self):
        deadline = time.monotonic() + 30
        time.sleep(0.02)
        while (term := self.held.term()) is None:
            assert time.monotonic() < deadline, self.status.ledger_trouble
            time.sleep(0.02)
        return term

    def try_for_a_while(self):
        for _ in range(10):
            time.sleep(0.02)
            assert self.held.term() is None


@contextmanager
def in_office(settings):
    status = ControllerStatus(time.time())
    with take_leadership(settings, status, dry_run=False) as (ledger, held):
        yield Office(settings, ledger, held, status)


@pytest.fixture
def leader(settings, shell):
    """A controller that has recorded an instance, then been backed up, then recorded a launch."""
    with in_office(settings) as leader:
        leader.first = leader.next_term()
        leader.ledger.write([LIVE])
        shell(BACK_UP)
        leader.ledger.write([LAUNCH])
        yield leader


def order(settings, command, *arguments):
    with open_for_writing(settings) as ledger:
        return getattr(Controls(settings, ledger, time.time(), "ann"), command)(*arguments)


def on_disk(settings):
    with open_for_reading(settings) as reader:
        return reader.view(), list(queries.events(reader).values())


def assert_sound(path):
    assert subprocess.check_output(["sqlite3", path, "PRAGMA integrity_check"]) == b"ok\n"


LOSSES = {
    "rm state/*": False,
    "rm -r state": False,
    "rm state/ledger.sqlite": False,
    "mv state elsewhere": False,
    "mv state/ledger.sqlite elsewhere": False,
    ": > state/ledger.sqlite": False,
    "mv nodetender.sqlite state/ledger.sqlite": True,
    "cp nodetender.sqlite state/ledger.sqlite": True,
    "cp -p nodetender.sqlite state/ledger.sqlite": True,
    "sqlite3 state/ledger.sqlite '.restore nodetender.sqlite'": True,
    RESTORE: True,
}


@pytest.mark.parametrize(("script", "restored"), LOSSES.items())
def test_a_lost_or_restored_file_is_reopened_before_any_write_and_orders_stay(
    leader, shell, caplog, script, restored
):
    order(leader.settings, "pause")
    order(leader.settings, "ignore", "n[1-2]")
    assert leader.next_term() == leader.first
    shell(script)

    with pytest.raises(LedgerError, match=r"ledger\.sqlite (was|lost)"):
        leader.ledger.write([replace(LAUNCH, token="too late")])
    assert leader.next_term() != leader.first

    view, events = on_disk(leader.settings)
    assert view == leader.ledger.view()
    assert (bool(view.instances), view.launches) == (restored, {})
    assert (set(view.memos[Topic.PAUSED]), set(view.memos[Topic.IGNORED])) == ({""}, {"n1", "n2"})
    assert [(event.action, event.needs_person) for event in events] == [("ledger-replaced", True)]
    assert "still paused; it still ignores n[1-2]" in caplog.text
    assert_sound(leader.settings.state_dir / "ledger.sqlite")
    order(leader.settings, "unpause")
    assert Topic.PAUSED not in leader.ledger.view().memos


@pytest.mark.parametrize("name", ["ledger.sqlite-wal", "ledger.sqlite-shm", "controller.lock"])
def test_a_deleted_file_beside_the_ledger_loses_nothing(leader, name):
    (leader.settings.state_dir / name).unlink()

    assert leader.held.term() is None
    assert leader.next_term() == leader.first
    view, events = on_disk(leader.settings)
    assert (list(view.launches), [event.action for event in events]) == ([LAUNCH.token], ["ledger-reopened"])
    assert (leader.settings.state_dir / name).exists()


@pytest.mark.parametrize("script", ["true", "rm state/ledger.sqlite-wal"])
def test_a_burst_of_writes_reaches_the_main_file_by_the_next_step(leader, shell, tmp_path, script):
    for _ in range(30):
        leader.ledger.write([EVENT])
    shell(script)
    assert leader.next_term() == leader.first
    shell("cp state/ledger.sqlite alone")
    with closing(sqlite3.connect(tmp_path / "alone")) as alone:
        counted = alone.execute("SELECT count(*) FROM events WHERE action = ?", [EVENT.action])
        assert counted.fetchall() == [(30,)]


def test_a_backup_that_lacks_only_a_persons_order_is_noticed(leader, shell):
    shell(BACK_UP)
    order(leader.settings, "pause")
    leader.ledger.view()
    shell("cp nodetender.sqlite state/ledger.sqlite")
    assert leader.next_term() != leader.first
    assert Topic.PAUSED in on_disk(leader.settings)[0].memos


@pytest.mark.parametrize("how", ["cp", "mv"])
def test_writes_that_a_reader_kept_in_the_log_never_reach_a_restored_file(leader, shell, how):
    path = leader.settings.state_dir / "ledger.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM events")
        leader.ledger.write([EVENT] * 500)
    assert path.with_name("ledger.sqlite-wal").stat().st_size
    shell(f"{how} nodetender.sqlite state/ledger.sqlite")

    assert leader.next_term() != leader.first
    assert [event.action for event in on_disk(leader.settings)[1]] == ["ledger-replaced"]
    assert_sound(path)


@pytest.mark.parametrize(
    "script",
    [
        BACK_UP,
        "touch state/ledger.sqlite",
        "chmod 600 state/ledger.sqlite",
        "sqlite3 state/ledger.sqlite VACUUM 'PRAGMA wal_checkpoint(TRUNCATE)'",
    ],
)
def test_ordinary_care_of_the_file_is_no_replacement(leader, shell, script):
    shell(script)
    assert leader.held.term() == leader.first
    leader.ledger.write([EVENT])
    assert on_disk(leader.settings)[1] == [EVENT]


def test_no_outside_call_begins_once_the_file_is_gone(leader, shell):
    leader.held.require()
    shell("rm state/ledger.sqlite")
    with pytest.raises(LedgerError, match="being reopened"):
        leader.held.require()
    leader.next_term()
    leader.held.require()


@pytest.mark.parametrize(
    "damage", [lambda _: b"precious " * 999, lambda good: good[:8192].ljust(len(good), b"x")]
)
def test_a_damaged_file_is_named_and_kept_until_it_is_moved_away(leader, tmp_path, monkeypatch, damage):
    path, bad = tmp_path / "state/ledger.sqlite", damage((tmp_path / "nodetender.sqlite").read_bytes())
    path.write_bytes(bad)
    leader.try_for_a_while()

    assert "restore a backup, or move the file away" in controller_trouble(leader.settings)
    monkeypatch.setattr(opening, "_REOPENING_SECONDS", 0)
    with pytest.raises(LedgerError, match=r"nothing was changed.*restore a backup"):
        order(leader.settings, "pause")
    kept = path.rename(tmp_path / "kept")
    assert leader.next_term() != leader.first
    assert kept.read_bytes() == bad


def test_an_order_given_just_after_a_deletion_waits_for_the_controller(leader, shell):
    order(leader.settings, "pause")
    leader.next_term()
    shell("rm -r state")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(order, leader.settings, "unpause")
        time.sleep(0.2)
        leader.next_term()
        assert answer.result() == "No longer paused."
    assert Topic.PAUSED not in leader.ledger.view().memos


def test_a_command_whose_file_is_deleted_under_it_fails(settings):
    with open_for_writing(settings) as ledger:
        shutil.rmtree(settings.state_dir)
        with pytest.raises(LedgerError, match="was deleted or moved"):
            Controls(settings, ledger, time.time(), "ann").pause()


def test_a_second_controller_is_refused_with_every_file_deleted(leader, shell):
    shell("rm -r state")
    assert controller_is_running(leader.settings)
    assert "was deleted or moved" in controller_trouble(leader.settings)
    with (
        pytest.raises(LedgerError, match=f"pid {os.getpid()}. is already running"),
        in_office(leader.settings),
    ):
        pass
    assert not leader.settings.state_dir.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_who_holds_the_sockets_name_is_no_controller(settings):
    with sole_controller(settings):
        pass
    os.seteuid(65534)
    try:
        with answering(settings, ControllerHealth) as bound:
            os.seteuid(0)
            assert (bound, controller_is_running(settings)) == (True, False)
            with sole_controller(settings) as lock:
                assert lock.held
    finally:
        os.seteuid(0)


def test_a_controller_with_nothing_to_record_learns_that_it_could_not(leader, monkeypatch):
    monkeypatch.setattr(leadership, "_TEST_WRITE_SECONDS", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    monkeypatch.setattr(leadership.log, "disabled", True)
    try:
        term = leader.held.term()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert term is None
    assert controller_trouble(leader.settings).startswith("cannot write the ledger")
    assert leader.held.term() == leader.first


def test_the_notifier_begins_with_the_event_that_tells_of_the_replacement(leader, shell):
    shell("rm state/*")
    leader.next_term()
    [event] = queries.events(leader.ledger, after=Start.of(leader.ledger).cursor).values()
    assert event.action == "ledger-replaced"


def test_the_manuals_restore_works_on_what_a_crash_left(settings, shell, tmp_path):
    with open_for_writing(settings) as ledger:
        ledger.write([LIVE])
        shell(BACK_UP)
        ledger.write([LAUNCH])
    crash = "sqlite3 state/ledger.sqlite 'DELETE FROM instances' '.shell kill -9 $PPID' || true"
    shell(crash)
    assert (tmp_path / "state/ledger.sqlite-wal").stat().st_size
    shell(RESTORE)
    with open_for_writing(settings) as ledger:
        assert ledger.open_records() == [LIVE]


def test_the_manuals_dump_and_restore_work(in_postgres, psql):
    with in_office(in_postgres) as leader:
        leader.next_term()
        leader.ledger.write([LIVE])
        psql(DUMP)
        leader.ledger.write([LAUNCH])
    psql(RESTORE_DUMP)
    with open_for_writing(in_postgres) as ledger:
        assert ledger.open_records() == [LIVE]


_TABLES = ", ".join(tables.metadata.tables)


@pytest.mark.parametrize(
    ("script", "restored"),
    [
        ("dropdb --force $PGDATABASE; createdb $PGDATABASE", False),
        ("psql -qc 'DROP SCHEMA public CASCADE; CREATE SCHEMA public'", False),
        (f"psql -qc 'TRUNCATE {_TABLES}'", False),
        (f"psql -qc 'TRUNCATE {_TABLES}, alembic_version'", False),
        (RESTORE_DUMP, True),
    ],
)
def test_a_dropped_emptied_or_restored_database_is_reopened_by_the_leader_alone(
    in_postgres, psql, script, restored
):
    with in_office(in_postgres) as leader, in_office(in_postgres) as standby:
        first = leader.next_term()
        leader.ledger.write([LIVE])
        psql(DUMP)
        leader.ledger.write([LAUNCH])
        order(in_postgres, "pause")
        assert (leader.next_term(), standby.held.term()) == (first, None)
        psql(script)

        with pytest.raises(LedgerError, match=r"was (dropped|emptied or restored)"):
            leader.ledger.write([replace(LAUNCH, token="too late")])
        with pytest.raises(LedgerError):
            leader.held.require()
        standby.try_for_a_while()
        assert leader.next_term() != first
        view, events = on_disk(in_postgres)
        assert view == leader.ledger.view()
        assert (bool(view.instances), view.launches, Topic.PAUSED in view.memos) == (restored, {}, True)
        assert [event.action for event in events] == ["ledger-replaced"]


def test_forget_drops_only_the_unwatched_instances_that_it_is_given(settings):
    with open_for_writing(settings) as ledger:
        ledger.write(Memo(Topic.UNWATCHED, name, 1) for name in ("i-1", "i-2", "i-3"))
    with pytest.raises(UsageError, match="'i-9' is not an instance whose provider has left"):
        order(settings, "forget", ["i-3", "i-9"])

    assert order(settings, "forget", ["i-1", "i-2", "i-1"]) == "Forgot i-1, i-2. Nothing was terminated."
    view, events = on_disk(settings)
    assert list(view.memos[Topic.UNWATCHED]) == ["i-3"]
    assert [(event.action, event.instance) for event in events] == [("forget", "i-1"), ("forget", "i-2")]
