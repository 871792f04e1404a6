"""What slurm-gcp and CycleCloud do to a node's reason and a job's AdminComment, as in their source."""

import json

import pytest

from nodetender_lab.faults.notices import announce
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Spec
from tests.cluster.evacuating import (
    ONE_RERUN,
    clear_queue,
    comment,
    drained_for,
    has_reported,
    reached,
    saver,
    started_on,
    story,
)


@pytest.fixture(scope="module")
def lab(start_module_lab):
    spec = Spec(static_nodes="n[1-3]", slurm_conf=("ReturnToService=2",), settings={"interval": "1s"})
    lab = start_module_lab(with_notices(spec, "gce"))
    has_reported(lab, "n1", "n2", "n3")
    return lab


def test_a_preempted_vm_that_slurm_gcp_marks_down_and_starts_again_returns_to_service(lab):
    announce(lab, "n1", "preemption", 30)
    lab.wait_until("its agent has drained it", lambda: "preemption" in drained_for(lab, "n1"))
    lab.sleep(3)
    lab.inject("power-cut", "n1")
    lab.run("scontrol", "update", "nodename=n1", "state=down", "reason=Preempted instance")
    lab.sleep(3)
    lab.inject("power-on", "n1")
    lab.wait_until("it is back", lambda: lab.node("n1").idle)


def test_cycleclouds_json_can_be_parsed_after_an_evacuation(lab):
    job, theirs = (
        started_on(lab, ["n2"], saver("azure"), "azure"),
        {"vm_size": "Standard_F2s_v2", "spot": True},
    )
    lab.run("scontrol", "update", f"job={job}", f"admincomment={json.dumps([theirs])}")
    announce(lab, "n2", "preemption", 30)
    reached(lab, "azure", "started 1")
    lab.wait_until("its owner is told", lambda: "interrupted=1x" in comment(lab, job))
    [parsed] = json.loads(comment(lab, job))
    assert (story(lab, "azure"), theirs.items() <= parsed.items()) == (ONE_RERUN, True)
    clear_queue(lab)
