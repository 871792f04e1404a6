from nodetender.ledger import incident_queries, queries
from nodetender.ledger.lease import Lease
from nodetender.ledger.opening import in_memory, open_for_reading, open_for_writing
from nodetender.ledger.queries import Selection
from nodetender.ledger.running import controller_is_running
from nodetender.model.instances import Offering
from nodetender.model.records import FleetSize, Memo, Run
from nodetender.model.state import Topic
from nodetender.settings.tables import Settings
from nodetender.views.incidents import accounts
from nodetender.views.report import report
from tests import postgres
from tests.rules.builders import NOW, record
from tests.views.site import Site, drain, incident, reclaim

ODD = "it's 100% \\ :odd %(x)s"
ROWS = (
    record("sp-1", offering=Offering("small", "a", "spot"), ended_at=NOW - 100, end_reason="preempted"),
    record("sp-2", orphan_since=NOW - 900),
    Run("site", "i-sp-1", "7", 0, "user1", "REQUEUED", NOW - 500),
    Memo(Topic.IGNORED, "sp-2", NOW),
    *reclaim(NOW - 100),
    *reclaim(NOW - 90, "sp-2", "8_1"),
    incident(1, NOW - 50, ODD, out=None),
    FleetSize(NOW - 900, 3),
    drain(NOW - 50, ODD, ("user1", "solver")),
)


def answers(ledger):
    return [
        queries.standing(ledger, NOW),
        queries.history(ledger, Selection(since=NOW - 200, jobs=["7"], pool="sp"), last=5),
        queries.events(ledger, Selection(nodes=[ODD], until=NOW), last=5),
        accounts(ledger, Selection(since=NOW - 200, jobs=["7"], causes=["reclaimed"]), most=5),
        incident_queries.count_by_cause(ledger, Selection(under_way=True)),
        incident_queries.runs_of_user(ledger, "user1", 5),
        queries.jobs_named(ledger, "8"),
        report(ledger, NOW - 3600, NOW),
    ]


def test_postgresql_answers_as_sqlite_does_and_its_lease_shows_a_controller():
    with postgres.server() as folder, in_memory() as sqlite:
        settings = Settings(database=f"postgresql://nodetender@/postgres?host={folder}")
        with open_for_writing(settings) as writer, open_for_reading(settings) as reader:
            writer.write(ROWS)
            sqlite.write(ROWS)
            assert all(answers(sqlite))
            assert answers(reader) == answers(sqlite)
            for each in (writer, sqlite):
                assert queries.prune(each, NOW - 20)
            assert answers(reader) == answers(sqlite)
            assert controller_is_running(settings) is False
            Lease(writer).claim()
            assert controller_is_running(settings)


def test_a_database_that_is_away_is_named_without_its_password(tmp_path):
    site = Site(tmp_path)
    url = f"postgresql://tender:hunter2@/hpc?host={tmp_path}"
    site.config.write_text(f'database = "{url}"\n{site.config.read_text()}')
    done = site.run("status")

    assert "Cannot read the ledger hpc" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
