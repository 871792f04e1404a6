"""The controller beside agents that die, and a cloud node whose controller is away."""

import pytest

from nodetender_lab.faults.notices import announce, withdraw
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec
from tests.cluster.evacuating import (
    ONE_RERUN,
    clear_queue,
    held,
    kill_agent,
    reached,
    saver,
    start_agent,
    story,
)


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    spec = Spec(
        pools=(Pool("sp", "sp-[1-4]"),),
        static_nodes="n[1-2]",
        settings={"interval": "1s"},
        slurm_conf=("SuspendTimeout=3", "SlurmctldParameters=idle_on_node_suspend,power_save_interval=1"),
    )
    return start_module_lab(with_notices(spec, "azure"))


@pytest.fixture
def lab(cluster):
    yield cluster
    clear_queue(cluster)


def started(lab, log, *options, **how):
    job = lab.submit(saver(log, **how), *options)
    return job, reached(lab, log, "started 0").node


def actions(lab, job):
    return [event["action"] for event in lab.events() if event["target"] == job]


def test_when_the_node_dies_between_a_jobs_exit_and_its_requeue_the_controller_finishes(lab):
    job, node = started(lab, "half", seconds=2)
    dependent = lab.submit("echo >>early", f"--dependency=afterok:{job}")
    announce(lab, node, "preemption", 120)
    reached(lab, "half", "warned 0")
    kill_agent(lab, node, and_gatekeeper=True)
    reached(lab, "half", "saved 0")
    lab.sleep(2)
    assert (lab.job(job).state, lab.job(job).restarts) == ("RUNNING", 0)  # until the deadline or the loss

    lab.inject("power-cut", node)
    reached(lab, "half", "started 1")
    lab.wait_until("the recovery is recorded", lambda: "recovered" in actions(lab, job))
    assert story(lab, "half") == ONE_RERUN
    assert not held(lab, dependent)
    assert not lab.read("early")
    assert actions(lab, job).count("interrupted") == 1


def test_after_the_deadline_the_controller_requeues_from_a_node_that_still_answers(lab):
    job = lab.submit(saver("late").replace("; exit 0'", "; sleep 600'"))
    node = reached(lab, "late", "started 0").node
    announce(lab, node, "reboot", 12)
    reached(lab, "late", "saved 0")
    kill_agent(lab, node, and_gatekeeper=True)
    instance = lab.cloud.instance_of(node)
    lab.wait_until("the job is requeued", lambda: lab.job(job).restarts == 1)
    start_agent(lab, node)  # which opens the gate
    reached(lab, "late", "started 1")
    assert "requeue" in actions(lab, job)
    assert lab.cloud.instance(instance.id).state == "running"  # it survives a reboot, so it is not retired


def test_a_node_outside_the_pools_that_dies_with_its_job_is_given_up_at_the_deadline(lab):
    job, node = started(lab, "static", "--partition=static", seconds=600)
    announce(lab, node, "preemption", 10)
    reached(lab, "static", "warned 0")
    lab.wait_until("it has reported", lambda: "Extra=" in lab.run("scontrol", "show", "node", node).stdout)
    lab.inject("power-cut", node)
    assert reached(lab, "static", "started 1").node != node
    assert actions(lab, job).count("interrupted") == 1
    lab.inject("power-on", node)
    lab.wait_until("it is back in service", lambda: lab.node(node).idle)


def test_a_hand_evacuation_keeps_the_instance(lab):
    _, node = started(lab, "hand")
    instance = lab.cloud.instance_of(node)
    lab.run("nodetender", "evacuate", node, "--yes")
    reached(lab, "hand", "started 1")
    assert lab.cloud.instance(instance.id).state == "running"
    assert "DRAIN" in lab.node(node).flags


def test_without_a_controller_a_cloud_nodes_drain_ends_with_its_machine(lab):
    job, node = started(lab, "elastic")
    lab.controller.stop()
    announce(lab, node, "preemption", 120)
    lab.wait_until("Slurm has powered it down", lambda: "POWERED_DOWN" in lab.node(node).flags)
    assert "DRAIN" not in lab.node(node).flags
    assert lab.job(job).restarts == 1
    withdraw(lab, node)
    lab.controller.start()
