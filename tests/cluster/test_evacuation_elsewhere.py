"""The job's script runs on another node than the one that evacuates it, whose agent closes the gate."""

import pytest

from nodetender_lab.faults.notices import announce, withdraw
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Spec
from nodetender_lab.work import Work, marks
from tests.cluster.evacuating import (
    MAILING,
    ONE_RERUN,
    REFUSING_LUA,
    agent_log,
    clear_queue,
    comment,
    drained_for,
    has_reported,
    kill_agent,
    only,
    reached,
    saver,
    start_agent,
    stopped_processes,
    story,
    successes,
)

NODES = ("n1", "n2", "n3", "n4")


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    spec = Spec(static_nodes="n[1-4]", controller=False, job_submit=REFUSING_LUA, **MAILING)
    lab = start_module_lab(with_notices(spec, "azure"))
    has_reported(lab, *NODES)
    return lab


@pytest.fixture
def lab(cluster):
    yield cluster
    clear_queue(cluster)
    for name in NODES:
        withdraw(cluster, name)
    cluster.wait_until(
        "our drains are gone", lambda: not any("preemption" in drained_for(cluster, n) for n in NODES)
    )
    cluster.run("scontrol", "update", "nodename=n[1-4]", "state=resume", check=False)
    cluster.wait_until("all are idle", lambda: all(node.idle for node in cluster.nodes()))
    assert [process for name in NODES for process in stopped_processes(cluster, name)] == []


def started_on(lab, nodes, script, log, *options):
    with only(lab, *nodes):
        job = lab.submit(script, f"--nodes={len(nodes)}", *options)
        assert reached(lab, log, "started 0").node in nodes
    lab.wait_until("they answer", lambda: all("NOT_RESPONDING" not in node.flags for node in lab.nodes()))
    return job


def test_a_notice_on_a_jobs_second_node(lab):
    job = started_on(lab, ["n1", "n2"], saver("second"), "second")
    dependent = lab.submit("echo >>early", f"--dependency=afterok:{job}")
    announce(lab, "n2", "preemption", 120)
    reached(lab, "second", "started 1")
    assert (story(lab, "second"), successes(lab, job), lab.read("early")) == (ONE_RERUN, 0, "")
    assert (comment(lab, dependent), drained_for(lab, "n1")) == ("(null)", "")
    assert f"take over job {job}: n2 is being evacuated" in agent_log(lab, "n1")


def test_a_batch_host_whose_agent_has_yet_to_report_is_waited_for(lab):
    kill_agent(lab, "n1")
    lab.run("scontrol", "update", "nodename=n1", "extra=")
    try:
        job = started_on(lab, ["n1", "n2"], saver("young"), "young")
        announce(lab, "n2", "preemption", 120)
        lab.wait_until("it is claimed", lambda: "evacuation=" in comment(lab, job))
        lab.sleep(4)
    finally:
        start_agent(lab, "n1")
    reached(lab, "young", "started 1")
    assert (story(lab, "young"), successes(lab, job)) == (ONE_RERUN, 0)


@pytest.mark.parametrize("noticed", ["n1", "n2"])
def test_a_signal_to_the_steps_reaches_the_tasks_on_every_node_once(lab, noticed):
    log = f"steps-{noticed}"
    lab.write(f"{log}.sh", "#!/bin/bash\n" + Work(600, log=log, saves_on="USR2", save_seconds=1).script)
    job = started_on(
        lab, ["n1", "n2"], f"#SBATCH --signal=USR2@60\nsrun ./{log}.sh; true", log, "--mail-type=END"
    )
    lab.wait_until("both tasks run", lambda: len(marks(lab.read(log), "started")) == 2)
    announce(lab, noticed, "preemption", 120)
    reached(lab, log, "started 1")
    assert [sorted(mark.node for mark in marks(lab.read(log), event)) for event in ("warned", "saved")] == [
        ["n1", "n2"]
    ] * 2
    assert successes(lab, job) == 0


def test_slurmd_still_answers_for_a_job_whose_gate_is_closed(lab):
    job = started_on(lab, ["n1"], saver("asked", seconds=600), "asked")
    announce(lab, "n1", "preemption", 120)
    reached(lab, "asked", "warned 0")
    assert "batch" in lab.run("scontrol", "listpids", job, host="n1", timeout=20).stdout
    lab.wait_until(
        "the gate is closed again",
        lambda: [p.split()[1] for p in stopped_processes(lab, "n1")] == ["slurmstepd:"],
    )


def test_evacuate_from_the_head(lab):
    job = started_on(lab, ["n3"], saver("head"), "head")
    said = lab.run("nodetender", "evacuate", "n3", "--yes").stdout
    reached(lab, "head", "started 1")
    assert (story(lab, "head"), successes(lab, job), "COMPLETED" in said) == (ONE_RERUN, 0, False)


def test_a_job_that_cannot_be_requeued_has_its_signal_and_is_cancelled(lab):
    job = started_on(lab, ["n3"], saver("once"), "once", "--no-requeue")
    lab.run("nodetender", "evacuate", "n3", "--yes")
    assert (story(lab, "once"), lab.job(job).state, successes(lab, job)) == (ONE_RERUN[:3], "CANCELLED", 0)


def test_a_job_whose_time_limit_comes_first_is_left_to_finish(lab):
    script = "#SBATCH --signal=B:USR1@1\n" + Work(12, log="short", saves_on="USR1").script
    job = started_on(lab, ["n3"], script, "short", "--time=1")
    announce(lab, "n3", "preemption", 120)
    lab.wait_until("it has ended", lambda: lab.job(job).finished)
    assert (story(lab, "short"), lab.job(job).state) == (["started 0", "finished 0"], "COMPLETED")
    assert "preemption" in drained_for(lab, "n3")


@pytest.mark.parametrize(
    ("nodes", "how"), [(["n1"], "notice"), (["n1", "n2"], "notice"), (["n1"], "by hand")]
)
def test_a_job_submit_plugin_that_refuses_our_marks_costs_no_job_its_signal(lab, nodes, how):
    log = f"refused{len(nodes)}{how[0]}"
    job = started_on(lab, nodes, saver(log), log, "--job-name=refused")
    if how == "notice":
        announce(lab, nodes[-1], "preemption", 120)
    else:
        lab.run("nodetender", "evacuate", nodes[-1], "--yes")
    lab.wait_until("it is requeued", lambda: lab.job(job).state == "PENDING")
    assert (story(lab, log), lab.job(job).restarts, successes(lab, job)) == (ONE_RERUN[:3], 1, 0)


def test_doctor_warns_of_that_plugin(lab):
    assert "may refuse root's changes" in " ".join(
        lab.run("nodetender", "doctor", check=False).stdout.split()
    )


def test_a_script_that_its_owner_stops_is_no_request(lab):
    job = started_on(lab, ["n4"], saver("paused"), "paused")
    lab.run("scancel", "--batch", "--signal=STOP", job, user="user1")
    lab.sleep(6)
    assert (story(lab, "paused"), lab.job(job).state, comment(lab, job)) == (
        ["started 0"],
        "STOPPED",
        "(null)",
    )


def test_when_that_agent_is_dead_the_job_gets_term_alone_and_evacuate_says_so(lab):
    job = started_on(lab, ["n4"], saver("unheard"), "unheard")
    kill_agent(lab, "n4")
    try:
        done = lab.run("nodetender", "evacuate", "n4", "--yes", "--within=1m", check=False)
    finally:
        start_agent(lab, "n4")
    assert (done.returncode, f"job {job} did not get its B:USR1" in done.stderr) == (1, True), done.stderr
    reached(lab, "unheard", "started 1")
    assert (story(lab, "unheard"), successes(lab, job)) == (["started 0", "started 1"], 0)
