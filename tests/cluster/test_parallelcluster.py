"""Beside ParallelCluster's real clustermgtd, with moto for EC2."""

import subprocess
from dataclasses import replace

import pytest

from benchmarks import peer
from nodetender_lab.notices import with_notices
from tests.cluster.evacuating import has_reported
from tests.cluster.silences import assert_runs_again_alone, done, start_ticking

pytestmark = pytest.mark.timeout(900)  # the first run installs it


@pytest.fixture
def start_beside_it(start_lab):
    subprocess.run(
        ["flock", peer.PROJECT / ".venv", peer.PROJECT / "scripts/set-up", "parallelcluster"], check=True
    )

    def start(kind, change=lambda spec: spec):
        lab = start_lab(change(replace(peer.spec(f"q-{kind}-c-[1-2]"), controller=True)))
        lab.run("sh", "-c", f"echo 'loop_time = 10' >> {peer.ROOT}/clustermgtd.conf")  # only to save waiting
        peer.start_ec2(lab)
        ids = peer.boot(lab, [f"q-{kind}-c-1", f"q-{kind}-c-2"])
        return lab, ids, peer.start_clustermgtd(lab)

    return start


def test_a_dynamic_node_that_it_has_given_up_frees_its_job_without_slurms_time_out(start_beside_it):
    lab, ids, clustermgtd = start_beside_it("dy")
    _, node = start_ticking(lab)
    lab.inject("power-cut", node)
    peer.ec2(lab, "terminate_instances", InstanceIds=[ids[node]])
    assert_runs_again_alone(lab, timeout=170)
    assert done(lab, node) == ["clear-jobs"]
    assert "Not responding" not in lab.node(node).reason
    assert [e["why"] for e in lab.events() if e["needs_person"]] == []
    # It takes the name back as it would without us, and lets the other node be.
    lab.wait_until("the name is free", lambda: not lab.node(node).flags & {"DOWN", "DRAIN"}, 240)
    assert ("Traceback" in clustermgtd.log(), len(lab.cloud.alive())) == (False, 1)


def test_a_static_node_under_notice_is_left_for_it_to_replace_without_a_power_down(start_beside_it):
    lab, ids, _ = start_beside_it("st", with_notices)
    _, node = start_ticking(lab)
    has_reported(lab, node)
    flags = set()

    def is_terminated():
        flags.update(lab.node(node).flags)
        [found] = peer.ec2(lab, "describe_instances", InstanceIds=[ids[node]])["Reservations"][0]["Instances"]
        return found["State"]["Name"] == "terminated"

    lab.inject("notice", node)
    lab.wait_until("clustermgtd has terminated it", is_terminated, 180)
    assert_runs_again_alone(lab)
    assert ("DRAIN" in flags, flags & {"POWER_DOWN", "POWERING_DOWN"}) == (True, set())
