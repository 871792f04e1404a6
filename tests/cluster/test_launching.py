"""Pools on real Slurm: launches that work, and those that do not."""

from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.spec import Pool, Spec

QUICK = {"interval": "1s"}


def completes(lab, job_id, timeout=60):
    lab.wait_until(f"job {job_id} has ended", lambda: lab.job(job_id).finished, timeout)
    assert lab.job(job_id).state == "COMPLETED"
    return lab.job(job_id)


def launches(lab):
    return [call for call in lab.cloud.calls if call.verb == "launch"]


def none_down(lab):
    lab.wait_until("no node is down", lambda: not any("DOWN" in node.flags for node in lab.nodes()))


def test_with_no_daemon_as_root_a_job_gets_its_node_which_is_terminated_when_idle(start_lab):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-1"),), controller_user="slurm", slurm_conf=("SuspendTime=3",)))
    job = completes(lab, lab.submit("true"))
    lab.wait_until("the instance is gone", lambda: lab.history()[0]["state"] == "terminated")
    (row,) = lab.history()
    assert row["jobs"] == [{"id": job.id, "state": "COMPLETED", "exit_code": 0}]
    assert row["address"] == lab.cloud.instances()[0].address
    assert not lab.cloud.alive()
    lab.run("nodetender", "pause")  # as root, which must not lock the controller out of its ledger
    lab.run("nodetender", "unpause", user="slurm")


def test_without_capacity_a_job_goes_to_another_pool_and_the_first_comes_back(start_lab):
    lab = start_lab(Spec(pools=(Pool("a", "a-[1-3]"), Pool("b", "b-1")), settings=QUICK))
    lab.cloud.faults.capacity.append(Capacity(0, pool="a"))
    assert completes(lab, lab.submit("true", "--partition=a,b"), 45).nodes == ("b-1",)
    assert [call.pool for call in launches(lab)] == ["a", "b"]
    waiting = lab.submit("true", "--partition=a")
    lab.cloud.mend()
    completes(lab, waiting)
    lab.wait_until("all are open", lambda: not any(n.flags & {"DOWN", "DRAIN"} for n in lab.nodes()))


def test_a_settings_error_stops_the_pool_until_a_person_resets_it(start_lab):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-[1-3]"),), settings=QUICK))
    lab.cloud.faults.launch_error = "config"
    job = lab.submit("true")
    lab.wait_until("the nodes say why", lambda: all("is stopped" in node.reason for node in lab.nodes()))
    none_down(lab)
    lab.cloud.mend()
    lab.sleep(5)
    assert len(launches(lab)) == 1
    assert lab.controller.log().count("reset-breaker sp") == 1
    assert "config" in lab.run("nodetender", "reset-breaker", "sp").stdout
    completes(lab, job, 40)


def test_a_node_that_never_boots_is_terminated_and_its_job_goes_elsewhere(start_lab):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-[1-2]"),), slurm_conf=("ResumeTimeout=15",), settings=QUICK))
    lab.inject("never-boot", "sp-1")
    assert completes(lab, lab.submit("true"), 90).nodes == ("sp-2",)
    lab.wait_until("its end is recorded", lambda: lab.history()[0]["end_reason"] == "it never booted")
    assert [instance.node for instance in lab.cloud.alive()] == ["sp-2"]
    none_down(lab)


def test_an_always_on_node_is_replaced_when_it_is_lost(start_lab):
    pool = Pool("sp", "sp-[1-3]", {"min_instances": 1})
    lab = start_lab(Spec(pools=(pool,), slurm_conf=("SuspendExcNodes=sp-1",), settings=QUICK))
    lab.wait_until("it is up with no job asking", lambda: lab.node("sp-1").idle)
    lab.inject("power-cut", "sp-1")
    lab.wait_until("it is up again", lambda: len(lab.cloud.instances()) == 2 and lab.node("sp-1").idle)
    assert [instance.node for instance in lab.cloud.alive()] == ["sp-1"]
