"""Powered-down nodes take jobs after a reconfigure and a restart, on real Slurm."""

import sys

import pytest

from nodetender_lab.spec import Pool, Spec

pytestmark = pytest.mark.lengthy

AT_REST = {"IDLE", "CLOUD", "POWERED_DOWN"}
CALL = """
import sys
from nodetender.model import calls
from nodetender.schedulers.slurm.node_calls import change_nodes
from nodetender.schedulers.slurm.nodes import read_nodes
from nodetender.schedulers.slurm.tools import SlurmTools

kind, name, *reason = sys.argv[1:]
tools = SlurmTools()
sys.exit(change_nodes(tools, [getattr(calls, kind)(read_nodes(tools)[name], *reason)]) or None)
"""


def update(lab, nodes, *settings):
    lab.run("scontrol", "update", f"nodename={nodes}", *settings)


def call(lab, *words):
    lab.run(sys.executable, "-c", CALL, *words)


def wait_until_at_rest(lab, names):
    def at_rest():
        nodes = [node for node in lab.nodes() if node.name in names]
        return all(node.flags == AT_REST and not node.reason.strip() for node in nodes)

    lab.wait_until("they are off and open, with no reason", at_rest, 40)


def reread_state(lab):
    lab.run("scontrol", "reconfigure")
    lab.sleep(2)
    lab.slurmctld.stop()
    lab.slurmctld.start()


def test_pool_nodes_take_jobs_whoever_returned_them(start_lab):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-[1-5]"),), settings={"interval": "1s"}))
    lab.submit("echo > started; sleep 600", "--nodelist=sp-1", "--no-requeue")
    update(lab, "sp-5", "state=drain", "reason=bad DIMM")
    update(lab, "sp-[2,5]", "state=noresp")
    update(lab, "sp-3", "state=drain", "reason=new image")
    update(lab, "sp-3", "state=resume")
    update(lab, "sp-4", "reason=ResumeTimeout reached")
    lab.wait_until("the job runs", lambda: lab.read("started"))
    lab.inject("power-cut", "sp-1")
    names = ["sp-1", "sp-2", "sp-3", "sp-4"]
    wait_until_at_rest(lab, names)
    assert [event["node"] for event in lab.events() if event["action"] == "down"] == ["sp-1"]
    assert not [event for event in lab.events() if event["outcome"] == "failed" or event["needs_person"]]
    reread_state(lab)
    jobs = [lab.submit("true", f"--nodelist={name}") for name in names]
    lab.wait_until("all have run", lambda: all(lab.job(job).state == "COMPLETED" for job in jobs))
    assert ("DRAIN" in lab.node("sp-5").flags, lab.node("sp-5").reason) == (True, "bad DIMM")


def test_reopening_needs_no_controller_to_finish_it(start_lab):
    pools = (Pool("sp", "sp-[1-5]"),)
    lab = start_lab(Spec(pools, "n1", controller=False, prolog=False, slurm_conf=("SuspendTimeout=8",)))
    update(lab, "n1,sp-[1-2]", "state=drain", "reason=nodetender: repairing: why")
    update(lab, "sp-2", "state=noresp")
    update(lab, "sp-[3-5]", "state=down", "reason=nodetender: lost: why")
    update(lab, "sp-5", "state=power_down_force")
    lab.wait_until("it powers down", lambda: "POWERING_DOWN" in lab.node("sp-5").flags)
    call(lab, "Resume", "sp-5")
    call(lab, "Park", "sp-4", "nodetender: parked: why")
    assert lab.node("sp-4").flags == AT_REST | {"DRAIN"}
    for name in ("sp-1", "sp-2", "sp-3", "sp-4", "n1"):
        call(lab, "Resume", name)
    lab.wait_until("n1 answers", lambda: lab.node("n1").idle)
    assert not lab.node("n1").reason.strip()
    names = [f"sp-{number}" for number in range(1, 6)]
    wait_until_at_rest(lab, names)
    reread_state(lab)
    jobs = [lab.submit("true", f"--nodelist={name}") for name in names]
    lab.wait_until("all have a node", lambda: all(lab.job(job).nodes for job in jobs), 20)


def test_the_first_step_of_a_mending_keeps_jobs_off_a_node_and_spares_one_that_has_it(start_lab):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-[1-2]"),), settings={"interval": "1s"}))
    lab.controller.stop()
    first = lab.submit("true", "--nodelist=sp-1", "--no-requeue")
    lab.wait_until("it has its node", lambda: lab.job(first).nodes)
    update(lab, "sp-[1-2]", "state=noresp")
    second = lab.submit("true", "--nodelist=sp-2", "--no-requeue")
    lab.sleep(4)
    assert lab.job(second).state == "PENDING"
    lab.controller.start()
    lab.wait_until("both have run", lambda: {lab.job(job).state for job in (first, second)} == {"COMPLETED"})
