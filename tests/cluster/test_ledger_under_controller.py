"""The ledger is deleted, and its disk fills up, under a controller with a job running."""

import json

import pytest

from nodetender_lab.spec import Pool, Spec

pytestmark = pytest.mark.lengthy

STATE = "/var/lib/nodetender"


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab(Spec(pools=(Pool("sp", "sp-[1-3]"),), settings={"interval": "1s"}))
    lab.long_job = lab.submit("echo x >> long; sleep 3000")
    lab.wait_until("the job runs", lambda: lab.read("long"))
    return lab


@pytest.fixture(autouse=True)
def undisturbed(lab):
    yield
    job = lab.job(lab.long_job)
    assert (job.state, job.restarts, lab.read("long")) == ("RUNNING", 0, "x\n")
    assert lab.controller.running


def sh(lab, script):
    return lab.run("sh", "-c", f"exec 2>&1; {script}", check=False)


def status(lab):
    return json.loads(sh(lab, "nodetender status --json").stdout)


def launches(lab):
    return sum(call.verb == "launch" for call in lab.cloud.calls)


def test_a_pause_just_after_the_deletion_holds_and_outlives_a_second_one(lab):
    assert "Paused until" in sh(lab, f"rm -f {STATE}/*; nodetender pause").stdout
    assert "already running" in sh(lab, f"rm -rf {STATE}/*; timeout 20 nodetender run").stdout
    before, job = launches(lab), lab.submit("sleep 3000")

    lab.wait_until("the launch is held back", lambda: "is paused" in json.dumps(status(lab)["left_alone"]))
    assert launches(lab) == before
    assert "it is still paused" in sh(lab, "nodetender events --action ledger-replaced").stdout
    assert "No longer paused" in sh(lab, "nodetender unpause").stdout
    lab.wait_until("the job runs", lambda: lab.job(job).state == "RUNNING")


def test_status_is_not_calm_while_the_disk_is_full_or_no_controller_runs(lab):
    lab.controller.stop()
    assert "Nothing needs a person" not in sh(lab, "nodetender status").stdout
    small_disk = (
        f"cp -a {STATE} /run/kept && mount -t tmpfs -o size=8m small {STATE} && cp -a /run/kept/. {STATE}"
    )
    assert sh(lab, small_disk).returncode == 0
    lab.controller.start()
    lab.wait_until("all is well", lambda: status(lab)["all_well"])

    sh(lab, f"head -c 9000000 /dev/zero > {STATE}/filler")
    lab.wait_until("status says so", lambda: "disk is full" in " ".join(status(lab)["warnings"]))
    assert "Nothing needs a person" not in sh(lab, "nodetender status").stdout
    refused = sh(lab, "nodetender pause")
    assert (refused.returncode, "disk is full" in refused.stdout) == (1, True)

    sh(lab, f"rm {STATE}/filler")
    lab.wait_until("all is well again", lambda: status(lab)["all_well"])
    assert lab.controller.log().count("disk is full") == 1
