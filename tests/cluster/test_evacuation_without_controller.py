"""The agent and `evacuate` on nodes in no pool, with no controller."""

import pytest

from nodetender_lab.faults.notices import announce, withdraw
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Spec
from tests.cluster.evacuating import (
    MAILING,
    ONE_RERUN,
    agent_log,
    clear_queue,
    comment,
    drained_for,
    held,
    kill_agent,
    reached,
    saver,
    start_agent,
    started_on,
    stopped_processes,
    story,
    successes,
)

NODES = ("n1", "n2", "n3", "n4")

COUNTER = """
import os, pathlib, time
import submitit

class Counter(submitit.helpers.Checkpointable):
    total = runs = 0

    def __call__(self):
        self.runs += 1
        self.total += 10 ** self.runs
        with open("counter", "a") as log:
            print("started", self.runs - 1, os.environ["SLURMD_NODENAME"], time.time(), file=log)
        while self.runs < 4:
            time.sleep(0.2)
        return self.total

executor = submitit.AutoExecutor("submitit")
executor.update_parameters(timeout_min=600)
job = executor.submit(Counter())
pathlib.Path("counter-job").write_text(job.job_id)
pathlib.Path("counter-result").write_text(str(job.result()))
"""

DECLARED = """
import sys
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools

print(Slurm(SlurmTools()).declarations(sys.argv[1], None).signal)
"""


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    backfill = "SchedulerParameters=bf_interval=1"  # only the backfill scheduler starts heterogeneous jobs
    spec = Spec(
        static_nodes="n[1-4]",
        controller=False,
        slurm_conf=(backfill, *MAILING["slurm_conf"]),
        files=MAILING["files"],
    )
    return start_module_lab(with_notices(spec, "azure"))


@pytest.fixture
def lab(cluster):
    yield cluster
    clear_queue(cluster)
    for name in NODES:
        withdraw(cluster, name)
    cluster.wait_until(
        "our drains are gone", lambda: not any("preemption" in drained_for(cluster, name) for name in NODES)
    )
    cluster.run("scontrol", "update", "nodename=n[1-4]", "state=resume", check=False)


def test_a_notice_hours_ahead_only_closes_the_node_and_its_withdrawal_reopens_it(lab):
    started_on(lab, ["n1"], saver("far"), "far")
    announce(lab, "n1", "reboot", 7200)
    lab.wait_until(
        "n1 is closed", lambda: drained_for(lab, "n1").startswith("nodetender: notice: maintenance")
    )
    withdraw(lab, "n1")
    lab.wait_until("n1 is open", lambda: "DRAIN" not in lab.node("n1").flags)
    assert story(lab, "far") == ["started 0"]


def test_a_far_notice_evacuates_when_its_time_nears(lab):
    started_on(lab, ["n1"], saver("nears"), "nears")
    posted = lab.now()
    announce(lab, "n1", "reboot", 305)
    assert reached(lab, "nears", "warned 0").at - posted > 3
    reached(lab, "nears", "started 1")


def test_an_administrators_drain_keeps_its_reason_through_a_notice_and_its_withdrawal(lab):
    started_on(lab, ["n1"], saver("drained"), "drained")
    lab.run("scontrol", "update", "nodename=n1", "state=drain", "reason=bad DIMM")
    announce(lab, "n1", "preemption", 120)
    reached(lab, "drained", "started 1")
    withdraw(lab, "n1")
    lab.sleep(2.5)
    assert drained_for(lab, "n1") == "bad DIMM"


@pytest.mark.parametrize(
    "shape", [("--nodes=2",), ("--nodes=1", ":", "--nodes=1")], ids=["plain", "heterogeneous"]
)
def test_when_both_nodes_of_a_job_get_notice_it_is_signalled_and_requeued_once(lab, shape):
    log = f"wide{len(shape)}"
    job = started_on(lab, ["n1", "n2"], saver(log, seconds=3), log, *shape)
    for name in ("n1", "n2"):
        announce(lab, name, "preemption", 120)
    reached(lab, log, "started 1")
    lab.sleep(2)
    assert story(lab, log) == ONE_RERUN
    assert (lab.job(job).state, lab.job(job).restarts, successes(lab, job)) == ("RUNNING", 1, 0)


def test_an_agent_that_is_killed_and_never_comes_back_leaves_no_daemon_stopped(lab):
    job = started_on(lab, ["n3"], saver("kept", seconds=2), "kept")
    announce(lab, "n3", "preemption", 120)
    reached(lab, "kept", "warned 0")
    kill_agent(lab, "n3")
    try:
        reached(lab, "kept", "started 1")
        assert (story(lab, "kept"), successes(lab, job), stopped_processes(lab, "n3")) == (ONE_RERUN, 0, [])
    finally:
        start_agent(lab, "n3")


def test_an_agent_that_is_killed_with_its_gatekeeper_goes_on_where_it_was(lab):
    job = started_on(lab, ["n3"], saver("resumed", seconds=2), "resumed")
    dependent = lab.submit("echo >>resumed-early", f"--dependency=afterany:{job}")
    announce(lab, "n3", "preemption", 120)
    reached(lab, "resumed", "warned 0")
    kill_agent(lab, "n3", and_gatekeeper=True)
    reached(lab, "resumed", "saved 0")
    lab.sleep(2)
    assert (lab.job(job).state, held(lab, dependent)) == ("RUNNING", False)
    start_agent(lab, "n3")
    reached(lab, "resumed", "started 1")
    assert (story(lab, "resumed"), successes(lab, job), lab.read("resumed-early")) == (ONE_RERUN, 0, "")


def test_a_job_that_has_had_its_signal_is_requeued_though_the_notice_is_withdrawn(lab):
    job = started_on(lab, ["n2"], saver("withdrawn", seconds=5), "withdrawn")
    announce(lab, "n2", "preemption", 120)
    reached(lab, "withdrawn", "warned 0")
    withdraw(lab, "n2")
    reached(lab, "withdrawn", "started 1")
    lab.wait_until("n2 is open", lambda: not drained_for(lab, "n2"))
    assert (story(lab, "withdrawn"), successes(lab, job), stopped_processes(lab, "n2")) == (ONE_RERUN, 0, [])


def test_a_notice_from_long_ago_evacuates_nothing(start_lab):
    lab = start_lab(with_notices(Spec(static_nodes="n1", controller=False), "ec2"))
    lab.submit(saver("old"))
    reached(lab, "old", "started 0")
    announce(lab, "n1", "reboot", -3600)
    lab.sleep(7)  # its agent polls every 5 s, and finds the notice due before this boot
    kill_agent(lab, "n1")
    # On a machine that has been up for longer than that.
    agent = "unshare --time --boottime=9000 --fork nodetender agent 2>>/run/host/agent.log >&2 &"
    lab.run("sh", "-c", agent, host="n1")
    lab.wait_until("it is passed over", lambda: "too long ago to evacuate" in agent_log(lab, "n1"))
    lab.sleep(2)
    assert (story(lab, "old"), drained_for(lab, "n1")) == (["started 0"], "")


def test_a_dry_run_says_what_it_would_do_and_does_nothing(lab):
    job = started_on(lab, ["n4"], saver("dry"), "dry")
    kill_agent(lab, "n4")
    announce(lab, "n4", "preemption", 120)
    start_agent(lab, "n4", "--dry-run")
    said = f"job {job}: would send it B:USR1, then requeue it"
    lab.wait_until("it has said what it would do", lambda: said in agent_log(lab, "n4"))
    kill_agent(lab, "n4")
    assert (story(lab, "dry"), drained_for(lab, "n4"), comment(lab, job)) == (["started 0"], "", "(null)")
    withdraw(lab, "n4")
    start_agent(lab, "n4")


def test_a_machine_whose_name_has_passed_to_another_leaves_that_nodes_jobs_alone(lab):
    job = started_on(lab, ["n1"], saver("namesake"), "namesake")
    lab.run("scontrol", "update", "nodename=n1", "nodeaddr=10.77.1.1")
    orphan = "unshare --time --boottime=1000 --fork nodetender agent --at-shutdown --node n1"
    assert "n1 is another machine now" in lab.run(*orphan.split(), host="n2").stderr
    assert (story(lab, "namesake"), drained_for(lab, "n1"), comment(lab, job)) == (
        ["started 0"],
        "",
        "(null)",
    )


def test_evacuate_asks_first_then_moves_the_jobs_and_leaves_the_node_closed(lab):
    job = started_on(lab, ["n1"], saver("hand"), "hand")
    asked = lab.run("nodetender", "evacuate", "n1", input="n\n", check=False)
    assert asked.returncode == 1
    assert "send it B:USR1, then requeue it" in asked.stdout
    assert drained_for(lab, "n1") == ""

    lab.run("nodetender", "evacuate", "--yes", host="n1")
    assert "n1" not in lab.job(job).nodes
    reached(lab, "hand", "started 1")
    assert story(lab, "hand") == ONE_RERUN
    assert drained_for(lab, "n1") == "nodetender: evacuated by hand: by root"
    assert "interrupted" not in comment(lab, job)  # so it does not count towards a fall-back


@pytest.mark.parametrize(
    ("user", "arguments", "status", "said"),
    [
        ("root", ["n[1,9]"], 2, "has no node n9"),
        ("root", ["n1", "--within=soon"], 2, "not a duration"),
        ("user1", ["n1"], 1, "run this as root"),
    ],
)
def test_evacuate_explains_what_it_cannot_do_and_closes_nothing(lab, user, arguments, status, said):
    lab.wait_until("n1 answers", lambda: lab.node("n1").idle)  # a resume leaves it NOT_RESPONDING a while
    done = lab.run("nodetender", "evacuate", "--yes", *arguments, user=user, check=False)
    assert (done.returncode, said in done.stderr) == (status, True), done.stderr
    assert lab.node("n1").idle


def test_a_script_that_slurm_withholds_is_not_taken_for_one_that_asks_for_no_signal(lab):
    job = lab.submit(saver("withheld"), "--hold")
    assert lab.run("python", "-c", DECLARED, job).stdout == "B:USR1\n"
    refused = lab.run("python", "-c", DECLARED, job, user="user2", check=False)
    assert (refused.stdout, "SchedulerError: scontrol gave no script" in refused.stderr) == ("", True)


def test_a_submitit_checkpointable_survives_three_preemptions(lab):
    lab.write("counter.py", COUNTER)
    lab.run("sh", "-c", "cd /home/shared; python counter.py >counter.out 2>&1 </dev/null &", user="user1")
    for run in range(3):
        announce(lab, reached(lab, "counter", f"started {run}").node, "preemption", 120)
    lab.wait_until(
        "result() has returned", lambda: lab.read("counter-result") or "Error" in lab.read("counter.out")
    )
    assert lab.read("counter-result") == "11110", lab.read("counter.out")
    assert lab.job(lab.read("counter-job")).restarts == 3


def test_with_slurmctld_away_the_agent_signals_by_itself_and_requeues_the_job_later(lab):
    job = started_on(lab, ["n2"], saver("local"), "local")
    lab.slurmctld.stop()
    try:
        announce(lab, "n2", "preemption", 58)
        reached(lab, "local", "saved 0")
    finally:
        lab.slurmctld.start()
    reached(lab, "local", "started 1")
    assert (story(lab, "local"), successes(lab, job)) == (ONE_RERUN, 0)
