"""Black holes and arrays, on real Slurm. The scenario black-hole has jobs that are submitted singly."""

from dataclasses import replace
from itertools import product

import pytest

from nodetender_lab.scenarios.black_hole import SCENARIO, USERS
from nodetender_lab.work import Work

SPEC = replace(
    SCENARIO.spec,
    slurm_conf=("SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2",),
    settings={"interval": "1s", "repairs": {"black_holes": "act"}},
)


def start_on(lab, node, user):
    job = lab.submit(Work(3600).script, f"--nodelist={node}", user=user)
    lab.wait_until("it runs", lambda: lab.job(job).state == "RUNNING")
    return job


def count(lab, state):
    return sum(job.state == state for job in lab.jobs())


@pytest.mark.parametrize("busy", [(), ("n1", "n2")], ids=["on every node", "on the only free one"])
def test_two_users_broken_arrays_leave_every_node_serving(start_lab, busy):
    lab = start_lab(SPEC)
    for node, user in product(busy, USERS):
        start_on(lab, node, user)
    for user in USERS:  # throttled, so that the two take turns
        lab.submit("exit 1", f"--array=1-24%{1 if busy else 3}", user=user)
    lab.wait_until("they have failed", lambda: count(lab, "FAILED") == 48, 180)
    lab.sleep(8)
    assert [node.name for node in lab.nodes() if "DRAIN" in node.flags] == []
    assert [each for each in lab.events() if each["node"]] == []


def test_sound_arrays_get_a_black_hole_drained_and_return_brings_it_back(start_lab):
    lab = start_lab(replace(SPEC, agents=True))
    lab.inject("black-hole", "n3")
    for user, other in zip(USERS, ("n1", "n2"), strict=True):  # each fills a node, and has a turn on n3
        lab.submit(Work(3600).script, "--array=1-100%3", f"--exclude={other}", user=user)
    lab.wait_until("n3 is drained", lambda: lab.node("n3").reason.startswith("nodetender: black hole: "))
    lab.wait_until("all its victims are listed", lambda: victims(lab) == failed(lab))
    assert {job.nodes for job in lab.jobs() if job.state == "FAILED"} == {("n3",)}
    lab.run("rm", "/run/broken", host="n3")
    assert "n3 is in service" in lab.run("nodetender", "return", "n3", timeout=200).stdout
    lab.wait_until("jobs live on it", lambda: count(lab, "RUNNING") == 6)
    lab.sleep(5)
    assert "DRAIN" not in lab.node("n3").flags


def failed(lab):
    return {job.id for job in lab.jobs() if job.state == "FAILED"}


def victims(lab):
    return {each["target"] for each in lab.events() if each["action"] == "victim"}


def test_a_node_that_launches_nothing_is_drained_and_no_job_is_lost(start_lab):
    lab = start_lab(replace(SPEC, cpus=1))
    jobs = [start_on(lab, node, user) for node, user in zip(("n1", "n2"), USERS, strict=True)]
    lab.run("mount", "--bind", "/bin/false", "/usr/sbin/slurmstepd", host="n3")
    while "DRAIN" not in lab.node("n3").flags:
        assert len(jobs) < 20
        jobs.append(lab.submit(Work(3600).script, user=USERS[len(jobs) % 2]))
        lab.sleep(3)
    assert "launches in a row of jobs of 2 users failed on it" in lab.node("n3").reason
    assert not any(job.finished for job in lab.jobs())
