"""The controller on real Grid Engine: hosts join, are lost, are given notice and are removed."""

import pytest

from nodetender_lab.faults.notices import announce
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec

PARALLEL = """pe_name mpi
slots 99
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $round_robin
control_slaves TRUE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    spec = Spec(
        pools=(Pool("spot", "node[1-3,10]"),),
        scheduler="gridengine",
        cpus=8,
        settings={"interval": "2s"},
        files={"/etc/mpi.pe": PARALLEL},
    )
    lab = start_module_lab(with_notices(spec))
    lab.run("sh", "-ec", "qconf -Ap /etc/mpi.pe; qconf -aattr queue pe_list mpi all.q")
    add(lab, "node1", "node10")
    return lab


def add(lab, *names):
    for name in names:
        lab.nodetender("add", "spot", "--name", name)
    lab.wait_until("they are up", lambda: all(lab.node(name).idle for name in names), 120)


def running(lab, *ids):
    def all_run():
        return {job.id for job in lab.jobs() if job.state == "RUNNING"}.issuperset(ids)

    lab.wait_until(f"{ids} run", all_run)


def configuration(lab):
    script = "qconf -sel; qconf -sh; qconf -ss; qconf -sconfl; qconf -sul; qconf -sq all.q; cat /etc/hosts"
    groups = "for group in $(qconf -shgrpl); do qconf -shgrp $group; done"
    return lab.run("sh", "-c", f"{script}; {groups}").stdout


def wait_until_gone(lab, name):
    def gone():
        words = configuration(lab).replace(",", " ").replace("=", " ").split()
        return not any(word.endswith(name) for word in words)

    lab.wait_until(f"no trace of {name} is left", gone, 90)


def jobs_of(lab, instance):
    row = next(row for row in lab.history() if row["instance"] == instance.id)
    return {job["id"]: (job["state"], job["exit_code"]) for job in row["jobs"]}


def interrupted(lab):
    return [event["job"] for event in lab.events() if event["action"] == "interrupted"]


def test_a_lost_host_gives_up_its_jobs_and_leaves_no_trace(lab):
    instance = lab.cloud.instance_of("node1")
    site = """
        printf 'group_name @fast\\nhostlist node1 node10\\n' >/tmp/group; qconf -Ahgrp /tmp/group
        echo 'loglevel log_info' >/tmp/node1; qconf -Aconf /tmp/node1
        qconf -rattr queue rerun FALSE all.q@node1
    """
    lab.run("sh", "-ec", site)
    here = ("-l", "h=node1|node2")
    awkward = ("-N", "a<b&c", "-v", "X=\x01</job_info>\ufffe")
    failed = lab.submit("exit 3", *here)
    rerunnable = lab.submit("sleep 600", "-r", "y", *awkward, *here)
    array = lab.submit("sleep 600", "-r", "y", "-t", "1-2", *here)
    refuses, by_default = lab.submit("sleep 600", "-r", "n", *here), lab.submit("sleep 600", *here)
    parallel = lab.submit("sleep 600", "-r", "y", "-pe", "mpi", "2", "-masterq", "all.q@node10")
    bystander = lab.submit("sleep 600", "-l", "h=node10")
    moved = [rerunnable, f"{array}.1", f"{array}.2", parallel]
    running(lab, *moved, refuses, by_default, bystander)
    assert set(lab.job(parallel).nodes) == {"node1", "node10"}
    lab.wait_until("the controller has seen them", lambda: len(jobs_of(lab, instance)) == 7)

    lab.inject("power-cut", "node1")
    wait_until_gone(lab, "node1")
    lab.nodetender("add", "spot", "--name", "node2")
    running(lab, *moved)

    assert [lab.job(id).restarts for id in (*moved, bystander)] == [1, 1, 1, 1, 0]
    assert sorted(interrupted(lab)) == sorted([*moved, refuses, by_default])
    assert jobs_of(lab, instance) == {
        failed: ("FAILED", 3),
        refuses: ("DELETED", None),
        by_default: ("DELETED", None),
        **dict.fromkeys(moved, ("REQUEUED", None)),
    }
    assert lab.run("qconf", "-shgrp", "@fast").stdout.split()[-2:] == ["hostlist", "node10"]
    lab.run("qdel", array, parallel, bystander)


def test_a_notice_disables_the_queue_and_moves_the_jobs(lab):
    instance = lab.cloud.instance_of("node2")
    (job,) = (job.id for job in lab.jobs() if job.state == "RUNNING" and job.id == "2")
    lab.run("qalter", "-l", "h=node2|node10", job)
    warned = lab.submit("trap 'echo saved >warned; exit' USR2; sleep 600 & wait", "-notify", "-l", "h=node2")
    stays = lab.submit("until [ -e done ]; do sleep 0.5; done", "-r", "n", "-l", "h=node2")
    running(lab, warned, stays)
    lab.wait_until("the controller has seen them", lambda: {warned, stays} <= jobs_of(lab, instance).keys())

    announce(lab, "node2", "preemption", 120)
    lab.wait_until("the job runs elsewhere", lambda: lab.job(job).nodes == ("node10",))
    lab.wait_until("the job that asked for a warning has had it", lambda: lab.read("warned"))
    assert "DRAIN" in lab.node("node2").flags
    assert (lab.job(stays).state, lab.cloud.instance(instance.id).alive) == ("RUNNING", True)
    assert "nodetender_reruns=2" in lab.run("qstat", "-j", job).stdout

    lab.write("done", "")
    wait_until_gone(lab, "node2")
    assert not lab.cloud.instance(instance.id).alive
    assert lab.job(stays).state == "COMPLETED"
    assert [interrupted(lab).count(id) for id in (job, warned, stays)] == [2, 1, 0]
    lab.run("qdel", job, warned)


def test_a_lost_state_dir_loses_no_node(lab):
    before = lab.cloud.alive()
    lab.controller.stop()
    lab.run("sh", "-c", "rm -r /var/lib/nodetender/*")
    lab.controller.start()
    lab.wait_until("it is adopted", lambda: any(event["action"] == "adopted" for event in lab.events()))
    assert lab.nodetender("plan") == "Nothing to do.\n"
    assert lab.cloud.alive() == before


def test_remove_asks_before_it_ends_a_job_and_a_queue_that_a_person_disabled_stays_so(lab):
    instance = lab.cloud.instance_of("node10")
    job = lab.submit("sleep 600", "-r", "n")
    running(lab, job)
    lab.run("qmod", "-d", "all.q@node10")

    declined = lab.run("nodetender", "remove", "node10", input="n\n", check=False)
    assert declined.returncode == 1
    assert "cannot be requeued" in declined.stdout
    assert lab.job(job).state == "RUNNING"

    lab.run("nodetender", "remove", "node10", input="y\n")
    lab.wait_until("its host is gone", lambda: "POWERED_DOWN" in lab.node("node10").flags, 90)
    assert not lab.cloud.instance(instance.id).alive
    assert job in interrupted(lab)

    def refusal():
        return lab.run("nodetender", "add", "spot", "--name", "node10", check=False).stderr

    assert "`qconf -dul nodetender.node10` lifts that" in refusal()
    lab.run("qconf", "-dul", "nodetender.node10")
    add(lab, "node10")
