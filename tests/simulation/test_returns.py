"""Powered-down nodes take jobs after Slurm rereads its state, whoever last opened them."""

import pytest

from nodetender.schedulers.slurm.marks import parse_reason
from nodetender.schedulers.slurm.nodes import parse_nodes
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.seeds.plots import Plot, Site, Step
from nodetender_lab.simulation.seeds.trial import Trial
from nodetender_lab.simulation.slurm import commands
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work

AT_REST = {"IDLE", "CLOUD", "POWERED_DOWN"}


@pytest.fixture(params=[False, True], ids=["22.05", "24.11"])
def start(request):
    def start(*slurm_conf, nodes="sp-[1-2]", **spec):
        cluster = SimulatedCluster(Spec(pools=(Pool("sp", nodes),), slurm_conf=slurm_conf, **spec))
        cluster.slurmctld.resume_keeps_reason = request.param
        return cluster

    return start


def update(cluster, nodes, *settings):
    cluster.run("scontrol", "update", f"nodename={nodes}", *settings)


def drain_and_resume(cluster, nodes, reason="bad DIMM"):
    update(cluster, nodes, "state=drain", f"reason={reason}")
    update(cluster, nodes, "state=resume")


def assert_usable(cluster):
    assert (cluster.node("sp-1").flags, cluster.node("sp-1").reason) == (AT_REST, "")
    cluster.run("scontrol", "reconfigure")
    job = cluster.submit(Work(1).script, "--nodelist=sp-1")
    cluster.wait_until("the job has run", lambda: cluster.job(job).state == "COMPLETED")


def test_slurm_alone_never_uses_a_resumed_node_after_a_restart(start):
    cluster = start(controller=False)
    drain_and_resume(cluster, "sp-1")
    cluster.slurmctld.stop()
    cluster.slurmctld.start()
    jobs = [cluster.submit(Work(1).script, f"--nodelist={name}") for name in ("sp-1", "sp-2")]
    cluster.sleep(30)
    assert [cluster.job(job).state for job in jobs] == ["PENDING", "CONFIGURING"]


@pytest.mark.parametrize("setting", ["", "SlurmctldParameters=idle_on_node_suspend"])
def test_a_lost_node_returns_whole(start, setting):
    cluster = start(setting)
    job = cluster.submit(Work(900).script, "--nodelist=sp-1", "--no-requeue")
    cluster.wait_until("the job runs", lambda: cluster.job(job).state == "RUNNING")
    cluster.inject("power-cut", "sp-1")
    cluster.sleep(20)
    assert_usable(cluster)


@pytest.mark.parametrize("setting", ["", "SlurmctldParameters=idle_on_node_suspend"])
def test_a_whole_pool_that_a_person_resumed_is_mended_and_none_of_it_is_taken_for_lost(start, setting):
    cluster = start(setting, nodes="sp-[1-100]")
    drain_and_resume(cluster, "sp-[1-100]")
    cluster.run("scontrol", "reconfigure")
    cluster.sleep(60)
    assert all((node.flags, node.reason) == (AT_REST, "") for node in cluster.nodes())
    assert {event["action"] for event in cluster.events() if event["node"]} == {"power-down", "return"}
    assert_usable(cluster)


def test_a_node_that_a_person_drained_is_not_mended(start):
    cluster = start()
    update(cluster, "sp-1", "state=noresp")
    update(cluster, "sp-1", "state=drain", "reason=bad DIMM")
    cluster.sleep(300)
    assert cluster.node("sp-1").flags == AT_REST | {"DRAIN", "NOT_RESPONDING"}
    assert cluster.node("sp-1").reason == "bad DIMM"


@pytest.mark.parametrize("before", ["state=noresp", "state=down", "state=power_down", "state=idle"])
def test_a_job_that_arrives_in_the_middle_of_the_mending_runs_once(start, monkeypatch, before):
    cluster, jobs, run = start(), [], commands.run

    def run_after_a_job_arrives(slurm, tool, *arguments):
        if before in arguments and not jobs:
            jobs.append(cluster.submit(Work(1).script, "--nodelist=sp-1", "--no-requeue"))
            slurm.queue.place_jobs()
        return run(slurm, tool, *arguments)

    drain_and_resume(cluster, "sp-1")
    monkeypatch.setattr(commands, "run", run_after_a_job_arrives)
    cluster.sleep(120)
    assert [(cluster.job(job).state, cluster.job(job).restarts) for job in jobs] == [("COMPLETED", 0)]


@pytest.mark.parametrize(
    ("reason", "left"),
    [("nodetender: parked: why", ""), ("ResumeTimeout reached", ""), ("bad DIMM", "bad DIMM")],
)
def test_a_stale_reason_is_cleared_unless_it_is_a_persons(start, reason, left):
    cluster = start()
    cluster.slurmctld.set_reason(cluster.slurmctld.nodes["sp-1"], reason)
    cluster.sleep(60)
    assert (cluster.node("sp-1").flags, cluster.node("sp-1").reason) == (AT_REST, left)


def test_a_node_that_was_once_parked_is_not_left_down_when_two_instances_register_as_it():
    steps = (
        Step(11.1, "submit", 930, 140),
        Step(12.7, "submit", 835, 140),
        Step(58.7, "notice", 176, 15),
        Step(67.0, "head node is cut off", 122, 15),
        Step(116.8, "head node is cut off", 71, 140),
    )
    site = Site(always_on=True, agents=True, resume_keeps_reason=True)
    assert Trial(Plot(38141, site, steps)).play() is None


@pytest.mark.parametrize("cause", ["ResumeTimeout reached", "Node unexpectedly rebooted"])
def test_a_returned_node_that_slurm_sets_down_before_its_first_job_is_not_taken_for_a_persons(start, cause):
    cluster = start(controller=False, nodes="sp-1")
    update(cluster, "sp-1", "state=idle", "reason= ")
    update(cluster, "sp-1", "state=power_up")
    cluster.sleep(5)
    if cause == "Node unexpectedly rebooted":
        cluster.cloud.start(cluster.cloud.add("sp-1", boots=True).id)
        cluster.wait_until("it is up", lambda: cluster.node("sp-1").idle)
        cluster.inject("reboot", "sp-1")
    cluster.wait_until("it is down", lambda: "DOWN" in cluster.node("sp-1").flags, 100)
    drain = parse_nodes(cluster.run("scontrol", "show", "nodes"))["sp-1"].drain
    assert drain.cause is parse_reason(cause, None).cause
