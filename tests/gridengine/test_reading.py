"""What Grid Engine prints, in the shapes that the lab does not produce."""

import pytest

from nodetender.errors import UsageError
from nodetender.model.jobs import Phase
from nodetender.model.nodes import DrainedBy, Node, Power
from nodetender.model.ports import SchedulerError
from nodetender.programs import Finished
from nodetender.schedulers.choice import make_scheduler
from nodetender.schedulers.gridengine.adapter import GridEngine
from nodetender.schedulers.gridengine.hosts import Host, HostNames, Queue, parse_hosts
from nodetender.schedulers.gridengine.jobs import parse_details, parse_entries, read_entries
from nodetender.schedulers.gridengine.nodes import GridSite, HostsAndNotes, NodeNote
from nodetender.schedulers.gridengine.queue import AccountingTail, JobQueue
from nodetender.schedulers.gridengine.tools import GridTools
from nodetender.settings.loading import parse_settings
from tests.rules.builders import job

NOW = 1_800_000_000


def row(number, state, **more):
    fields = {"JB_job_number": number, "JB_owner": "user1", "state": state, **more}
    return "<job_list>" + "".join(f"<{tag}>{text}</{tag}>" for tag, text in fields.items()) + "</job_list>"


def qstat(queues=(), pending=""):
    lists = "".join(f"<Queue-List><name>{name}</name>{rows}</Queue-List>" for name, rows in queues)
    return f"<job_info><queue_info>{lists}</queue_info><job_info>{pending}</job_info></job_info>"


def record(number, *, failed=0, status=0, memory=900, ended=NOW):
    fields = ["0"] * 45
    fields[:4] = "all.q", "n1", "users", "user1"
    fields[5], fields[10], fields[11], fields[12], fields[16] = map(
        str, (number, ended, failed, status, memory)
    )
    fields[41] = "NONE"
    return ":".join(fields) + "\n"


def node_of(host, note):
    hosts = {"n1": host} if host else {}
    return HostsAndNotes(
        GridSite({"n1": "@allhosts"}, 600, 6445), hosts, {"nodetender.n1": note}, NOW
    ).nodes()["n1"]


def host(states="", *, registered=True):
    return Host("n1", (Queue("all.q", states, 0),), registered, "u" not in states)


def test_a_parallel_job_is_one_job_with_its_masters_host_first():
    queues = [
        ("all.q@n1.example.org", row(7, "r", master="SLAVE") * 2),
        ("all.q@n2.example.org", row(7, "r", master="MASTER") + row(7, "r", master="SLAVE")),
    ]
    (entry,) = parse_entries(qstat(queues)).values()
    assert entry.hosts == ("n2.example.org", "n1.example.org")


def test_only_the_waiting_tasks_that_have_run_are_listed_one_by_one():
    pending = row(4, "Rq", tasks="1,3-7:2") + row(4, "qw", tasks="8-75000:1")
    assert list(parse_entries(qstat(pending=pending))) == ["4.1", "4.3", "4.5", "4.7", "4"]


@pytest.mark.parametrize("parse", [parse_entries, parse_hosts, parse_details])
@pytest.mark.parametrize(
    "output", ["", "<job_info><queue_info>", "<comunication_error>no</comunication_error>"]
)
def test_a_cut_or_foreign_answer_is_an_error_and_never_an_empty_cluster(parse, output):
    with pytest.raises(SchedulerError):
        parse(output)


def test_the_malformed_answer_about_an_unknown_job_means_no_job():
    assert (
        parse_details("<?xml version='1.0'?>\n<unknown_jobs>\n<>\n<ST_name>1</ST_name></></unknown_jobs>")
        == {}
    )


def test_a_host_goes_by_its_short_name_unless_that_is_ambiguous():
    hosts = [Host(name, (), True, True) for name in ("N1.example.org", "n10", "db.east", "db.west")]
    assert list(HostNames(["n1"]).index(hosts)) == ["n1", "n10", "db.east", "db.west"]


def test_a_host_that_has_fallen_silent_is_on_and_never_counts_as_late():
    long_ago = NodeNote(wanted=str(NOW - 9000))
    silent, late = node_of(host("au"), long_ago), node_of(host("u", registered=False), long_ago)
    assert (silent.power, silent.reachable, silent.down, silent.drain) == (Power.ON, False, False, None)
    assert (late.power, late.down, late.drain.by) == (Power.POWERING_UP, True, DrainedBy.SCHEDULER)


def test_a_noted_closure_counts_only_while_every_queue_is_disabled():
    note = NodeNote(reason="nodetender: retiring: single use", disabled="all.q")
    assert node_of(host("d"), note).drain.by is DrainedBy.US
    assert node_of(host(), note).drain is None


def test_a_queue_state_that_we_do_not_know_makes_the_node_unknown():
    assert not node_of(host("Z"), NodeNote()).understood


def test_the_accounting_file_is_followed_through_half_lines_and_rotation(tmp_path):
    path = tmp_path / "accounting"
    tail = AccountingTail(path)
    assert tail.recent(NOW) == {}
    whole = "# a comment\n" + record(1, ended=NOW - 999) + record(2, failed=25) + record(3, status=137)
    path.write_text(whole + record(4)[:30])
    assert {id: ending.exit_code for id, ending in tail.recent(NOW).items()} == {"3": 137}
    path.write_text(whole + record(4))
    assert list(tail.recent(NOW)) == ["3", "4"]
    path.rename(tmp_path / "accounting.0")
    path.write_text(record(5, memory=0))
    assert {id: ending.exit_code for id, ending in tail.recent(NOW).items()} == {"3": 137, "4": 0, "5": None}


def test_a_job_that_has_left_the_queue_is_awaited_without_holding_its_node(tmp_path):
    queue = JobQueue(GridTools(tmp_path, "default"))
    queue.with_ended({"1": job("1", "n1")}, str, NOW)
    (awaited,) = queue.with_ended({}, str, NOW + 15).values()
    assert (awaited.phase, awaited.holds_nodes) == (Phase.COMPLETING, False)
    assert queue.with_ended({}, str, NOW + 61) == {}


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('kind = "gridengine"\nconf = "/etc/slurm.conf"', 'only for kind = "slurm"'),
        ('boot_timeout = "5m"', 'only for kind = "gridengine"'),
        ('kind = "gridengine"\nhost_groups = { gpu = "@gpu" }', "no pool 'gpu'"),
    ],
)
def test_settings_that_do_not_fit_are_refused(table, complaint):
    with pytest.raises(UsageError, match=complaint):
        make_scheduler(parse_settings(f"[scheduler]\n{table}"))


class CannedTools(GridTools):
    """Three hosts, with jobs 1 to 3 on them. `damage` replaces text in what a command prints."""

    def __init__(self, root):
        super().__init__(root, "default")
        self.damage = ("", "")

    def attempt(self, tool, *arguments):
        if tool == "qhost":
            output = f"<qhost>{''.join(map(host_record, (1, 2, 3)))}</qhost>"
        elif "-j" in arguments:
            jobs = "".join(map(details, arguments[-1].split(",")))
            output = f"<detailed_job_info><djob_info>{jobs}</djob_info></detailed_job_info>"
        elif tool == "qstat":
            rows = {n: row(n, "r", JAT_start_time=f"2027-01-0{n}T00:00:00") for n in (1, 2, 3)}
            output = qstat([(f"all.q@n{n}", text) for n, text in rows.items()])
        else:
            output = ""
        return Finished(tool, 0, output.replace(*self.damage), "")


def host_record(n):
    values = "<hostvalue name='arch_string'>lx</hostvalue><hostvalue name='load_avg'>0.1</hostvalue>"
    queue = f"<queue name='all.q'><queuevalue name='slots_used'>{n}</queuevalue></queue>"
    return f"<host name='n{n}'>{values}{queue}</host>"


def details(n):
    return f"<element><JB_job_number>{n}</JB_job_number><JB_type>{n}00</JB_type></element>"


def grid(tools):
    return GridEngine(tools, GridSite({"n2": "@allhosts", "off": "@allhosts"}, 600, 6445))


@pytest.mark.parametrize(
    "damage",
    [
        ("2</JB_job_number><JB_owner>user1", "2</JB_job_number><JB_owner><&\x01"),
        ("2</JB_job_number><JB_owner>user1</JB_owner><state>r", "2</JB_job_number><JB_owner/><state>"),
        ("2</JB_job_number><JB_owner>", "\u00b2</JB_job_number><JB_owner>"),
        ("2027-01-02", "yesterday"),
        ("all.q@n2", "all.q@"),
        ("<JB_type>200", "<JB_type>many"),
        ("<JB_type>200", "<JB_type><&"),
    ],
)
@pytest.mark.parametrize("first_read", [True, False])
def test_a_garbled_job_is_unknown_and_keeps_its_node_and_the_rest_is_read(tmp_path, damage, first_read):
    tools = CannedTools(tmp_path)
    whole, scheduler = grid(tools).read(), grid(tools)
    remembers = not first_read and "JB_type" not in damage[0]  # details are asked for only once
    if remembers:
        scheduler.read()
    tools.damage = damage
    view = scheduler.read()
    assert (view.nodes, view.jobs["1"], view.jobs["3"]) == (whole.nodes, whole.jobs["1"], whole.jobs["3"])
    assert {job.phase for job in view.jobs_on("n2")} == {Phase.UNKNOWN}
    assert not remembers or view.jobs["2"].nodes == ("n2",)
    assert len(view.garbled) == 1
    assert all(id.isdigit() for id in read_entries(tools))


@pytest.mark.parametrize(
    "damage",
    [("'slots_used'>2", "'slots_used'>\u00b2"), ("'slots_used'>2", "'slots_used'><&"), ("'n2'", "'n\x012'")],
)
def test_a_garbled_host_is_unknown_and_never_taken_for_off(tmp_path, damage):
    tools = CannedTools(tmp_path)
    scheduler = grid(tools)
    whole = scheduler.read()
    tools.damage = damage
    view = scheduler.read()
    assert view.nodes == {**whole.nodes, "n2": Node("n2", understood=False)}
    assert (len(view.garbled), whole.garbled) == (1, ())


@pytest.mark.parametrize("tasks", ["1-9999999999:1", "3-1:1", "1-5:0", "some"])
def test_an_absurd_range_of_tasks_makes_only_its_array_unknown(tasks):
    entries = parse_entries(qstat(pending=row(4, "Rq", tasks=tasks) + row(5, "qw")))
    assert {id: bool(entry.garbled) for id, entry in entries.items()} == {"4": True, "5": False}
