"""A job that never finishes ending, and of which Slurm says nothing."""

from dataclasses import replace

from nodetender_lab.scenarios.unkillable_task import SCENARIO
from nodetender_lab.spec import Pool

SPEC = replace(
    SCENARIO.spec,
    slurm_conf=("KillWait=1", "UnkillableStepTimeout=600"),
    settings={"interval": "1s", "drains": {"settle": "1s", "completing_timeout": "3s"}},
)


def test_a_single_use_instance_is_terminated_all_the_same(start_lab):
    lab = start_lab(replace(SPEC, static_nodes="", pools=(Pool("sp", "sp-1", {"single_use": True}),)))
    lab.submit("echo >started; exec sleep 3600", "--partition=sp")
    lab.wait_until("the job runs", lambda: lab.read("started"), 90)
    assert lab.node("sp-1").reason.startswith("nodetender: retiring: single use")
    lab.inject("unkillable", "sp-1")
    lab.wait_until("no instance is left", lambda: not lab.cloud.alive(), 120)
    assert "drained" in [event["action"] for event in lab.events()]
    lab.wait_until("the name is back", lambda: not lab.node("sp-1").flags & {"DOWN", "DRAIN"}, 60)


def test_a_persons_reboot_that_waits_on_it_is_reported_and_left_alone(start_lab):
    lab = start_lab(replace(SPEC, static_nodes="n1"))
    lab.submit("echo >started; exec sleep 3600")
    lab.wait_until("the job runs", lambda: lab.read("started"), 90)
    lab.run("scontrol", "reboot", "asap", "reason=new kernel", "n1")
    lab.inject("unkillable", "n1")
    lab.wait_until("it is reported", lambda: any("a reboot that somebody" in e["why"] for e in lab.events()))
    node = lab.node("n1")
    assert ({"COMPLETING", "REBOOT_REQUESTED"} <= node.flags, node.reason) == (True, "new kernel")
