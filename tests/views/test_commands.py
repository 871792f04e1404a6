"""The reading commands as real processes, in pipes and on terminals."""

import csv
import json
import os
import pty
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

import pytest

from nodetender.ledger.beacon import ControllerHealth
from nodetender.ledger.lock import sole_controller
from nodetender.ledger.running import controller_is_running
from nodetender.model.decisions import Target
from nodetender.model.records import Outcome, Run
from tests.rules.builders import record
from tests.views.site import PROGRAM, SECRET, Site, hostile_rows, incident, lost_run, reclaim
from tests.views.week import week


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("hostile"))
    site.write(*hostile_rows())
    return site


@contextmanager
def started(site, *words, stdout=subprocess.PIPE, **env):
    options = {"stdout": stdout, "stderr": subprocess.PIPE, "env": site.env | env, "text": True}
    with subprocess.Popen([PROGRAM, *words], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def on_a_terminal(site, *words, interrupt_at=None, **env):
    ours, theirs = pty.openpty()
    shown = b""
    with started(site, *words, stdout=theirs, **env) as process, suppress(OSError):  # EIO is its end
        os.close(theirs)
        while chunk := os.read(ours, 65536):
            shown += chunk
            if interrupt_at and interrupt_at.encode() in shown:
                process.send_signal(signal.SIGINT)
                interrupt_at = None
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("command", ["status", "why sp-1", "events", "history", "report", "incidents 1"])
def test_hostile_text_stays_text_on_a_terminal_and_no_secret_shows(hostile, command):
    shown = on_a_terminal(hostile, *command.split(), COLUMNS="300")

    assert "[bold]x[/nope]" in shown
    assert not any(mark in shown for mark in ("\x1b[2J", "\u202e", "\nforged", SECRET))


@pytest.mark.parametrize("command", ["status", "why sp-1", "events", "history", "report", "incidents 1"])
def test_json_holds_no_secret_and_reading_changes_nothing(hostile, command):
    def files():
        return {path: path.read_bytes() for path in hostile.folder.rglob("*") if path.is_file()}

    before = files()
    printed = hostile.run(*command.split(), "--json").stdout

    assert json.loads(printed)
    assert "--token=***" in printed
    assert SECRET not in printed
    assert "\x1b" not in printed
    assert files() == before


def test_no_cell_of_the_csv_is_a_formula_or_a_second_line(hostile):
    lines = hostile.run("history", "--csv").stdout.splitlines()
    (row,) = csv.DictReader(lines)

    assert len(lines) == 2
    assert row["user"].startswith("'=1+1")
    assert row["end_reason"].endswith(r"\nforged --token=***")
    assert (row["instance"], row["job"], row["exit_code"]) == ("i-sp-1", "7", "1")


def test_only_a_terminal_without_no_color_gets_colour(hostile):
    assert "\x1b[" in on_a_terminal(hostile, "status")
    assert "\x1b" not in on_a_terminal(hostile, "status", NO_COLOR="1")
    assert "\x1b" not in hostile.run("status").stdout


def test_watching_ends_on_an_interrupt_and_gives_the_screen_back(hostile):
    shown = on_a_terminal(hostile, "status", "--watch", interrupt_at="Needs a person")
    assert shown.index("\x1b[?1049h") < shown.index("Needs a person") < shown.index("\x1b[?1049l")


def test_with_no_scheduler_and_no_ledger_status_says_what_to_do_and_creates_nothing(site):
    done = site.run("status")

    assert done.returncode == 1
    assert "cannot find scontrol; put Slurm's commands on PATH" in done.stdout
    assert "Nothing needs a person" not in done.stdout
    assert not site.settings.state_dir.exists()


def test_status_and_doctor_tell_of_a_ledger_that_the_controller_cannot_write(site):
    with sole_controller(site.settings, lambda: ControllerHealth("cannot write the ledger: disk is full")):
        assert "Cannot write the ledger: disk is full" in site.run("status").stdout
        assert "cannot write the ledger: disk is full" in site.run("doctor").stdout


def test_status_names_a_ledger_that_opens_but_has_damaged_rows(site):
    site.write(*hostile_rows())
    path = site.settings.state_dir / "ledger.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'concerns'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"x" * 4096)
    done = site.run("status")
    assert (done.returncode, "malformed" in done.stdout) == (1, True)


@pytest.mark.parametrize("zone", ["UTC+12", "UTC-14"])
def test_an_absurd_end_that_an_earlier_release_stored_breaks_no_view(site, zone):
    years_1_and_9999 = {"sp-1": -62135596800, "sp-2": 253402300799}
    site.write(
        *(record(node, id=f"i-{node}", ended_at=at, open=False) for node, at in years_1_and_9999.items())
    )
    for words in ("history", "history --json", "why i-sp-1", "why i-sp-2"):
        assert "i-sp-" in site.run(*words.split(), TZ=zone).stdout


def test_a_damaged_ledger_is_named(site):
    site.settings.state_dir.mkdir()
    (site.settings.state_dir / "ledger.sqlite").write_text("not a database" * 100)
    assert "Cannot read the ledger" in site.run("status").stdout
    assert "an unknown number of 40 instances" in site.run("status").stdout
    assert f"mv {site.settings.state_dir}/ledger.sqlite* " in site.run("doctor").stdout


@pytest.mark.parametrize("words", ["history --csv", "history --json", "incidents --csv", "report --csv"])
def test_a_reader_that_has_gone_is_no_error(hostile, words):
    reading, writing = os.pipe()
    os.close(reading)
    with started(hostile, *words.split(), stdout=writing) as process:
        os.close(writing)
        assert process.stderr.read() == ""


def test_incidents_and_a_month_come_from_the_same_rows(site):
    site.write(*week(datetime(2026, 3, 28, tzinfo=UTC).timestamp()))
    march, april = (
        json.loads(site.run("report", "--month", m, "--json", TZ="UTC").stdout)
        for m in ("2026-03", "2026-04")
    )
    assert (march["availability"]["incidents"], april["availability"]["incidents"]) == (243, 12)
    assert (march["since"], len(march["availability"]["chart"])) == ("2026-03-01T00:00:00.000Z", 31)
    rows = list(
        csv.DictReader(site.run("incidents", "--csv", "--until", "2026-04-01", TZ="UTC").stdout.splitlines())
    )
    assert (len(rows), sum(float(row["node_seconds_lost"]) for row in rows)) == (
        243,
        march["node_hours_lost"] * 3600,
    )
    assert site.run("incidents", "--open").stdout.splitlines()[1].split()[:2] == ["1", "gpu1"]
    assert "04-01     28.0  ####" in site.run("report", "--month", "2026-04", TZ="UTC").stdout
    for wrong in ("report --month March", "report --month 2026-03 --since 1d", "incidents --cause gremlins"):
        assert site.run(*wrong.split()).returncode == 2


def test_the_evidence_for_a_vendor_has_the_findings_and_nothing_of_any_user(site):
    now, target = time.time(), Target.of_node("gpu2")
    finding = {"name": "xid-79", "severity": "fatal", "subject": "gpus", "evidence": "GPU 3 fell off the bus"}
    stuck = incident(2, now - 500, "gpu2", "stuck processes", detail="pid 9 of user1 outlived job 770077")
    site.write(
        incident(1, now - 900, "gpu2", "failed health check", detail="GPU 3 fell off the bus"),
        target.event(now - 900, "finding", "GPU 3 fell off the bus", facts=finding),
        *(stuck, lost_run(stuck, "770077")),
        target.event(now - 490, "reboot", "pid 9 (user1, job 770077: solver) is stuck", Outcome.DONE),
    )
    for more in ((), ("--json",)):
        shown = site.run("evidence", "gpu2", *more).stdout
        assert all(
            words in shown for words in ("xid-79", "GPU 3 fell off the bus", "Asked for a reboot of gpu2.")
        )
        assert not any(words in shown for words in ("user1", "770077", "solver"))


def test_where_there_is_no_ledger_nothing_claims_that_nothing_happened(site):
    for words in ("why sp-1", "incidents", "evidence sp-1"):
        done = site.run(*words.split())
        assert "this machine has no ledger" in done.stdout + done.stderr


def test_events_and_history_can_be_narrowed(site):
    now = time.time()
    site.write(
        *reclaim(now - 7200),
        *reclaim(now - 60, "sp-2", "8"),
        *reclaim(now - 60, "sp-30", "9"),
        *(record(name, launched_at=now) for name in ("sp-1", "sp-2")),
        Run("site", "i-sp-2", "8", 0, "user1", "RUNNING", now),
    )
    options = ("--node", "sp-[1-29],other[1-40000]", "--since", "1h", "--outcome", "done", "--last", "1")
    (event,) = json.loads(site.run("events", *options, "--json").stdout)
    (entry,) = json.loads(site.run("history", "--job", "8", "--json").stdout)

    assert (event["action"], event["node"]) == ("return", "sp-2")
    assert entry["jobs"] == [{"id": "8", "state": "RUNNING", "exit_code": None}]
    assert (
        " ".join(entry)
        == "instance node pool address state launched_at ended_at end_reason jobs price on_demand_price cost"
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--since yesterday", "neither a duration"),
        ("--node n[1-999999999]", "999,999,999"),
        ("--outcome x", "failed"),
    ],
)
def test_a_bad_filter_is_refused_by_name(site, options, complaint):
    done = site.run("events", *options.split())
    assert done.returncode == 2
    assert complaint in done.stderr


def test_following_prints_each_matching_event_once(site):
    def event(node, why):
        return Target.of_node(node).event(time.time(), "down", why, Outcome.DONE)

    site.write(event("sp-1", "old"))
    with started(site, "events", "--follow", "--json", "--node", "sp-1") as process:
        seen = [json.loads(process.stdout.readline())["why"]]
        for why in ("new", "newer"):
            site.write(event("sp-2", "another node's"), event("sp-1", why))
            seen.append(json.loads(process.stdout.readline())["why"])
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert seen == ["old", "new", "newer"]


def test_a_reader_may_stop_early_and_a_long_log_comes_whole(site):
    site.write(*(event for number in range(1100) for event in reclaim(number)))
    with started(site, "events") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""
    assert [each["id"] for each in json.loads(site.run("events", "--json").stdout)] == list(range(1, 5501))


def test_the_shell_completes_node_names_even_with_the_scheduler_away(site):
    asked = {"_NODETENDER_COMPLETE": "complete_bash", "COMP_WORDS": "nodetender why sp-4", "COMP_CWORD": "2"}
    assert site.run(**asked).stdout.split() == ["sp-4", "sp-40"]


def test_a_controller_is_known_by_its_lock_and_not_by_the_file(site):
    with sole_controller(site.settings):
        assert controller_is_running(site.settings)
    assert controller_is_running(site.settings) is False
