"""A single-use node whose job never finishes ending, and of which Slurm says nothing."""

from dataclasses import replace

from nodetender.lab.scenarios.unkillable_task import SCENARIO
from nodetender.lab.spec import Pool


def test_its_instance_is_terminated_all_the_same(start_lab):
    spec = replace(
        SCENARIO.spec,
        static_nodes="",
        pools=(Pool("sp", "sp-1", settings={"single_use": True}),),
        slurm_conf=("KillWait=1", "UnkillableStepTimeout=600"),
        settings={"interval": "1s", "drains": {"settle": "1s", "completing_timeout": "3s"}},
    )
    lab = start_lab(spec)
    lab.submit("echo >started; exec sleep 3600", "--partition=sp")
    lab.wait_until("the job runs", lambda: lab.read("started"), 90)
    assert lab.node("sp-1").reason.startswith("nodetender: retiring: single use")
    lab.inject("unkillable", "sp-1")
    lab.wait_until("no instance is left", lambda: not lab.cloud.alive(), 120)
    assert "drained" in [event["action"] for event in lab.events()]
    lab.wait_until("the name is back", lambda: not lab.node("sp-1").flags & {"DOWN", "DRAIN"}, 60)
