"""Fencing on real Slurm. The scenario silent-node has the plain hang."""

from dataclasses import replace

import pytest

from nodetender_lab.scenarios.unkillable_task import SCENARIO as UNKILLABLE
from nodetender_lab.spec import Pool
from tests.cluster.silences import (
    AFTER,
    assert_runs_again_alone,
    done,
    servers,
    start_ticking,
    switched,
    told,
)

lengthy = pytest.mark.lengthy


def test_a_cut_off_head_harms_nothing_and_a_partitioned_server_never_runs_its_job_twice(start_lab):
    lab = start_lab(
        servers(agents=True, slurm_conf=("ReturnToService=2",), settings={"drains": {"settle": "8s"}})
    )
    job, node = start_ticking(lab)
    lab.head.set_link(up=False)
    told(lab, "outage", "silent nodes")
    lab.sleep(AFTER)
    lab.head.set_link(up=True)
    lab.wait_until("the outage is over", lambda: lab.events()[-1]["outcome"] == "cleared")
    assert (switched(lab), done(lab), lab.job(job).restarts) == ([], [], 0)
    for name in ("n1", "n2", "n3"):
        assert "Zero Bytes" not in (lab.host(name).folder / "slurmd.log").read_text()

    lab.inject("unplug", node)
    assert_runs_again_alone(lab)
    # Had ReturnToService returned it uninspected, there would be no return of ours.
    lab.wait_until("nodetender has returned it", lambda: "return" in done(lab, node), 120)
    assert done(lab, node)[-2:] == ["ask", "return"]
    lab.wait_until("it is back in service", lambda: lab.node(node).idle, 90)
    assert switched(lab) == [("off", node), ("on", node)]


def test_a_partitioned_instance_is_terminated_before_its_job_restarts(start_lab):
    pool = Pool("sp", "sp-[1-3]", {"min_instances": 2})
    lab = start_lab(servers("", pools=(pool,), bmcs=False, slurm_conf=("SuspendExcNodes=sp-[1-2]",)))
    lab.wait_until("two nodes are up", lambda: sum(node.idle for node in lab.nodes()) == 2, 90)
    _, node = start_ticking(lab)
    instance = lab.cloud.instance_of(node).id
    lab.inject("unplug", node)
    assert_runs_again_alone(lab)
    assert not lab.cloud.instance(instance).alive


@lengthy
def test_a_server_that_has_lost_power_is_not_waited_for(start_lab):
    lab = start_lab(servers(agents=True, settings={"silent": {"after": "1h"}}))
    _, node = start_ticking(lab)
    lab.inject("power-cut", node)
    assert_runs_again_alone(lab)
    lab.wait_until("it is back in service", lambda: lab.node(node).idle, 90)
    assert switched(lab) == [("on", node)]


@lengthy
@pytest.mark.parametrize("fault", ["hang", "refuse", "stay-on"])
def test_a_bmc_that_fails_restarts_no_job(start_lab, fault):
    lab = start_lab(servers(settings={"power": {"lab": {"timeout": "5s"}}}))
    job, node = start_ticking(lab)
    lab.cloud.faults.bmc = fault
    lab.inject("unplug", node)
    assert "switch it off" in told(lab, "fence-failed", node)
    lab.sleep(15)

    def outcomes():
        return [each["outcome"] for each in lab.events() if each["action"] == "fence-failed"]

    assert outcomes() == ["reported"]
    lab.inject("plug-in", node)
    lab.wait_until("that is over", lambda: outcomes() == ["reported", "cleared"])
    assert (lab.job(job).state, lab.job(job).restarts, set(done(lab)) - {"fence"}) == ("RUNNING", 0, set())


@lengthy
def test_after_slurms_own_time_out_an_unfenced_nodes_job_sits_out_the_requeue_delay(start_lab):
    lab = start_lab(servers(bmcs=False, slurm_conf=("SlurmdTimeout=20",)))
    job, node = start_ticking(lab)
    lab.inject("unplug", node)
    assert "no [power] table" in told(lab, "unfenced", node)
    lab.wait_until("the loss is recorded", lambda: "interrupted" in [e["action"] for e in lab.events()], 120)
    lab.sleep(15)
    assert (lab.job(job).state, "restart" in done(lab)) == ("PENDING", False)


@lengthy
def test_a_reboot_that_hangs_on_an_unkillable_process_ends_in_a_power_cycle(start_lab):
    drains = {"settle": "1s", "reboot_nodes": "n1", "completing_timeout": "35s"}
    conf = (*UNKILLABLE.spec.slurm_conf, "RebootProgram=/bin/true", "ResumeTimeout=10", "ReturnToService=2")
    lab = start_lab(
        replace(
            UNKILLABLE.spec,
            static_nodes="n1",
            bmcs=True,
            slurm_conf=conf,
            settings={"interval": "2s", "drains": drains},
        )
    )
    start_ticking(lab)
    lab.inject("unkillable", "n1")
    lab.wait_until("it has returned", lambda: "return" in done(lab, "n1"), 240)
    assert [name for name in done(lab, "n1") if name not in ("ask", "claim", "drain", "down")] == [
        "reboot",
        "switch-off",
        "switch-on",
        "return",
    ]
    lab.wait_until("it is in service", lambda: lab.node("n1").idle)
