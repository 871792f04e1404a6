"""`nodetender-prolog` on real Slurm."""

import pytest

from nodetender_lab.spec import Pool, Spec

pytestmark = pytest.mark.lengthy

SINGLE_USE = Pool("once", "once-[1-2]", {"single_use": True})


def test_an_arrays_tasks_share_one_watcher_and_start_with_the_controller_down(start_lab):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-1"),), cpus=16, boot_delay=8))
    array = lab.submit("echo >> started", "--array=1-16", "--mem=1", "--no-requeue")
    lab.wait_until("it has its address", lambda: lab.node("sp-1").address != "sp-1")
    lab.controller.stop()

    def prologs():
        listed = lab.run("sh", "-c", "cat /proc/[0-9]*/cmdline", check=False).stdout
        return listed.count("nodetender-prolog-wait")

    lab.wait_until("only the watcher is left of Python", lambda: prologs() == 1, 10)
    lab.wait_until("all have run", lambda: lab.read("started").count("\n") == 16)
    assert {job.restarts for job in lab.jobs() if job.id.startswith(array)} == {0}
    lab.wait_until("the watcher has left", lambda: prologs() == 0, 20)


def test_a_boot_that_outlasts_slurms_limit_costs_no_job_and_a_single_use_node_is_still_closed(start_lab):
    pools = (Pool("sp", "sp-1"), SINGLE_USE)
    lab = start_lab(Spec(pools, boot_delay=15, slurm_conf=("PrologEpilogTimeout=10", "ResumeTimeout=120")))
    jobs = [lab.submit("true", "--no-requeue", f"--partition={pool.name}") for pool in pools]
    closed_while_booting = {"DRAIN", "POWERING_UP"}
    lab.wait_until(
        "it is closed", lambda: any(closed_while_booting <= node.flags for node in lab.nodes()), 20
    )
    lab.wait_until("both have ended", lambda: all(lab.job(job).finished for job in jobs), 90)
    assert [lab.job(job).state for job in jobs] == ["COMPLETED", "COMPLETED"]
    lab.wait_until("its instance is gone", lambda: [each.node for each in lab.cloud.alive()] == ["sp-1"])
    assert "PrologEpilogTimeout is 10 s" in lab.run("nodetender", "doctor", check=False).stdout


def test_a_single_use_node_is_closed_by_the_time_its_job_starts(start_lab):
    lab = start_lab(Spec((SINGLE_USE,), boot_delay=5))
    lab.submit('scontrol show node "$SLURMD_NODENAME" > seen.tmp; mv seen.tmp seen')
    lab.wait_until("it has its address", lambda: any(node.address != node.name for node in lab.nodes()))
    lab.controller.stop()
    assert "+DRAIN" in lab.wait_until("the job has run", lambda: lab.read("seen"))
