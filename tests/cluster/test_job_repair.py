"""The controller repairs jobs on real Slurm, mostly on nodes that are in no pool."""

import re

import pytest

from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work, marks

STATIC = "--partition=static"
PROLOG = '#!/bin/sh\n[ ! -e "/home/shared/bad-$SLURMD_NODENAME" ]\n'


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    spec = Spec(
        pools=(Pool("sp", "sp[1-2]"), Pool("od", "od[1-2]")),
        static_nodes="st[1-2]",
        cpus=2,
        slurm_conf=(
            "GresTypes=gpu",
            "SelectTypeParameters=CR_CPU_Memory",
            "Prolog=/etc/slurm/prolog",
            "SlurmdTimeout=120",
            "SchedulerParameters=batch_sched_delay=0,sched_interval=2",
        ),
        files={"/etc/slurm/prolog": PROLOG},
        settings={
            "interval": "1s",
            "repairs": {"drains": "off"},
            "jobs": {"fallback": {"sp": "od", "static": "od"}, "stuck_after": "2s"},
        },
    )
    return start_module_lab(spec)


@pytest.fixture
def lab(module_lab):
    yield module_lab
    module_lab.run("scancel", "--user=user1")
    module_lab.wait_until("the queue is empty", lambda: all(job.finished for job in module_lab.jobs()))


def running(lab, job, run=0):
    def seen():
        view = lab.job(job)
        return view if (view.state, view.restarts) == ("RUNNING", run) else None

    return lab.wait_until(f"job {job} runs", seen)


def set_state(lab, node, state, reason="by the test"):
    lab.run("scontrol", "update", f"nodename={node}", f"state={state}", f"reason={reason}")


def bring_back(lab, node):
    def slurmd_start():
        return re.search(r"SlurmdStartTime=(\S+)", lab.run("scontrol", "show", "node", node).stdout)[1]

    # Resumed before its new slurmd has registered, it would go down again as unexpectedly rebooted.
    before = slurmd_start()
    lab.inject("power-on", node)
    lab.wait_until(f"{node} has registered", lambda: slurmd_start() not in (before, "None"))
    lab.run("scontrol", "update", f"nodename={node}", "state=resume", check=False)
    lab.wait_until(f"{node} is back", lambda: lab.node(node).idle)


def note_on(lab, job):
    return lab.run("squeue", "--noheader", f"--jobs={job}", "--Format=admin_comment:300", user="user1").stdout


def done_to(lab, job):
    return [event["action"] for event in lab.events() if event["job"] == job]


def test_a_wedged_array_task_keeps_its_id_and_every_kind_of_dependent(lab):
    work = Work(600, rerun_seconds=2, log="wedged").script
    array = lab.submit(work, STATIC, "--exclusive", "--cpus-per-task=1", "--array=1", "--job-name=one")
    task = f"{array}_1"
    node = running(lab, task).nodes[0]
    kinds = (f"afterok:{task}", f"afterany:{array}", "singleton")
    after = [
        lab.submit(Work(log="after").script, STATIC, f"--dependency={k}", "--job-name=one") for k in kinds[2:]
    ]
    after += [lab.submit(Work(log="after").script, STATIC, f"--dependency={kind}") for kind in kinds[:2]]
    lab.submit(Work(log="on-failure").script, STATIC, f"--dependency=afternotok:{task}")
    lab.sleep(2)  # the controller has to see it run
    lab.inject("botched-reclaim", node)

    steps = {"interrupted", "cancel-and-requeue"} if lab.release.series == "22.05" else {"interrupted"}
    lab.wait_until("only the delay is left", lambda: steps <= set(done_to(lab, task)))
    lab.sleep(5)
    assert (lab.job(task).state, lab.job(task).reason) == ("PENDING", "BeginTime")  # the node may be at work
    set_state(lab, node, "down", "off")
    lab.wait_until("it runs again", lambda: len(marks(lab.read("wedged"), "started")) == 2, 30)
    lab.wait_until("its dependents have run", lambda: all(lab.job(job).state == "COMPLETED" for job in after))
    [finished] = marks(lab.read("wedged"), "finished")
    assert all(mark.at > finished.at for mark in marks(lab.read("after")))
    assert lab.read("on-failure") == ""
    assert ("cancel-and-requeue" in done_to(lab, task)) == (lab.release.series == "22.05")
    bring_back(lab, node)


def test_a_job_whose_launch_fails_is_released_and_kept_off_a_node_that_fails_again(lab):
    lab.write("bad-st1", "")
    set_state(lab, "st2", "drain")
    job = lab.submit(Work(600).script, STATIC, "--exclude=sp1")
    lab.wait_until("it is released", lambda: "release" in done_to(lab, job))
    lab.sleep(1)  # Slurm's times are whole seconds, and the two failures must differ
    set_state(lab, "st1", "resume")
    lab.wait_until("it is released again", lambda: done_to(lab, job).count("release") == 2)
    assert lab.run("squeue", "--noheader", f"--jobs={job}", "--format=%x").stdout.strip() == "sp1,st1"
    lab.run("rm", "/home/shared/bad-st1")
    set_state(lab, "st[1-2]", "resume")
    assert running(lab, job, 2).nodes == ("st2",)
    assert "interrupted" not in note_on(lab, job)


def test_nodes_that_somebody_else_gives_up_count_and_a_jobs_own_requeues_do_not(lab):
    job = lab.submit(Work(600).script, STATIC)
    running(lab, job)
    lab.run("scontrol", "requeue", job, user="user1")
    lab.wait_until("it is pending", lambda: lab.job(job).state == "PENDING")
    lab.sleep(2)  # on 22.05 a relaunch within the requeue's second fails
    lab.run("scontrol", "update", f"jobid={job}", "starttime=now")
    for run in (1, 2):
        seen = running(lab, job, run)
        assert seen.partition == "static"
        lab.sleep(2)  # the controller has to see it run
        set_state(lab, seen.nodes[0], "down", "Scheduler health check failed")
    assert running(lab, job, 3).partition == "od"
    assert "interrupted=2x,last-run=3,why=node-lost" in note_on(lab, job)
    assert "moved=static>od,why=2-interruptions" in note_on(lab, job)
    set_state(lab, "st[1-2]", "resume")


def test_without_capacity_a_job_moves_unless_its_owner_has_opted_out(lab):
    lab.cloud.faults.capacity.append(Capacity(0, pool="sp"))
    stays = lab.submit(Work(600).script, "--comment=no-fallback")
    moves = lab.submit(Work(600).script)
    lab.wait_until("it runs", lambda: lab.job(moves).state == "RUNNING")
    assert note_on(lab, moves).split() == ["nodetender:moved=sp>od,why=no-capacity"]
    assert "interrupted" not in done_to(lab, moves)
    lab.wait_until("the other was considered", lambda: "fallback" in done_to(lab, stays))
    assert lab.job(stays).partition == "sp"
    lab.run("scancel", stays)
    lab.cloud.mend()


def test_jobs_stuck_completing_on_dead_nodes_are_cleared_and_a_persons_reason_is_kept(lab):
    jobs = [lab.submit(Work(600).script, STATIC, f"--nodelist={node}") for node in ("st1", "st2")]
    for job in jobs:
        running(lab, job)
    set_state(lab, "st2", "drain", "bad DIMM")
    for node in ("st1", "st2"):
        lab.inject("power-cut", node)
    lab.run("scancel", *jobs, user="user1")
    # Slurm may take two rounds of pings, 40 s apart, to notice; the wait and the probe come after that.
    lab.wait_until("they are cleared", lambda: all(lab.job(job).state == "CANCELLED" for job in jobs), 115)
    assert lab.node("st1").reason.startswith("nodetender: lost")
    assert "DOWN" in lab.node("st1").flags

    lab.inject("power-on", "st2")
    lab.wait_until("st2 answers", lambda: "NOT_RESPONDING" not in lab.node("st2").flags)
    assert lab.node("st2").reason.startswith("bad DIMM")
    assert "DRAIN" in lab.node("st2").flags
