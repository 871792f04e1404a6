"""The agent knows which node it is with nothing set, and never acts for another machine."""

import pytest

from nodetender_lab.faults.notices import announce
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec
from tests.cluster.evacuating import (
    MAILING,
    ONE_RERUN,
    agent_log,
    clear_queue,
    drained_for,
    has_reported,
    kill_agent,
    reached,
    saver,
    start_agent,
    started_on,
    story,
    successes,
)

SETTINGS = "/etc/nodetender/nodetender.toml"


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    spec = Spec(
        static_nodes="n[1-4].lab",
        controller=False,
        configless=True,
        odd_host_names=True,
        settings={"scheduler": {"conf": "/etc/slurm/slurm.conf"}},  # as `init` writes it on the head
        **MAILING,
    )
    return start_module_lab(with_notices(spec, "azure"))


@pytest.fixture
def lab(cluster):
    yield cluster
    clear_queue(cluster)


def doctor(lab, host="head"):
    return " ".join(lab.run("nodetender", "doctor", host=host, check=False).stdout.split())


def test_configless_nodes_with_dots_and_other_host_names_all_report(lab):
    has_reported(lab, *lab.spec.static_names)
    assert "no agent" not in doctor(lab)
    assert lab.run("nodetender", "inspect", host="n2.lab", check=False).stdout.startswith("n2.lab is ")


def test_a_host_name_that_changes_to_another_nodes_changes_nothing(lab):
    job = started_on(lab, ["n1.lab"], saver("renamed"), "renamed")
    lab.run("sh", "-c", "echo n2.lab >/proc/sys/kernel/hostname", host="n1.lab")
    announce(lab, "n1.lab", "preemption", 120)
    reached(lab, "renamed", "started 1")
    assert (story(lab, "renamed"), successes(lab, job), drained_for(lab, "n2.lab")) == (ONE_RERUN, 0, "")


def test_an_agent_that_is_given_a_wrong_name_touches_no_job_and_doctor_says_why(lab):
    job = started_on(lab, ["n3.lab"], saver("misnamed"), "misnamed")
    kill_agent(lab, "n3.lab")
    start_agent(lab, "n3.lab", "--node=n33")
    announce(lab, "n3.lab", "preemption", 20)
    said = "the agent on n3.lab runs, but it was told that it is n33, and the scheduler has no node n33"
    lab.wait_until("doctor names it", lambda: said in doctor(lab))
    lab.sleep(8)  # by when it would have signalled, had there been no answer
    assert (story(lab, "misnamed"), lab.job(job).state) == (["started 0"], "RUNNING")
    assert "no node n33; its jobs are left alone" in agent_log(lab, "n3.lab")
    asked = lab.run("env", "NODETENDER_NODE=n33", "nodetender", "doctor", host="n3.lab", check=False)
    assert "cannot tell which node it is" in " ".join(asked.stdout.split())


def test_changed_settings_are_picked_up_and_bad_ones_are_reported_and_passed_over(lab):
    lab.run("sh", "-c", f"cp {SETTINGS} /run/good; echo '[drains]\nsettel = 1' >>{SETTINGS}")
    lab.wait_until("doctor names it", lambda: "keeps its old settings" in agent_log(lab, "n2.lab"))
    lab.run("cp", "/run/good", "/run/better")
    lab.wait_until(
        "it is reported",
        lambda: (
            "keeps its old settings"
            in lab.run("nodetender", "--config=/run/good", "doctor", check=False).stdout
        ),
    )
    lab.run(
        "sh",
        "-c",
        f"echo '[drains]\nrequired_mounts = [\"/absent\"]' >>/run/better; cp /run/better {SETTINGS}",
    )
    lab.wait_until("the mount is watched", lambda: "/absent" in lab.run("nodetender", "plan").stdout, 90)
    assert "keeps its old settings" not in doctor(lab)


def test_with_no_name_on_slurmds_command_line_its_first_host_name_leads_to_the_node(start_lab, monkeypatch):
    lines = ["NodeName=n1 NodeHostname=r1u01 NodeAddr=n1", "PartitionName=all Nodes=n1 Default=YES"]
    monkeypatch.setattr("nodetender_lab.slurm_conf._nodes", lambda spec: lines)
    boot = ("echo r1u01.example >/proc/sys/kernel/hostname", "slurmd() { command slurmd -b; }")
    lab = start_lab(Spec(static_nodes="n1", controller=False, agents=True, boot_commands=boot))
    has_reported(lab, "n1")
    lab.run("sh", "-c", "echo vm-17 >/proc/sys/kernel/hostname", host="n1")
    assert lab.run("nodetender", "inspect", host="n1", check=False).stdout.startswith("n1 is ")


@pytest.mark.parametrize("addressed", ["by its address", "by its name"])
def test_an_instance_that_was_replaced_leaves_its_successor_alone_though_its_old_job_lives(
    start_lab, addressed
):
    spec = Spec(
        pools=(Pool("sp", "sp1"),),
        agents=True,
        settings={"interval": "1s"},
        slurm_conf=("SuspendTimeout=3", "MessageTimeout=3"),
    )
    lab = start_lab(spec)
    job = lab.submit(saver("run"))
    reached(lab, "run", "started 0")
    has_reported(lab, "sp1")
    old = lab.host("sp1")
    old.run("pkill", "--exact", "slurmd")  # or it would register as the node again
    lab.inject("unplug", "sp1")
    lab.cloud.faults.listing = "empty"
    lab.wait_until("it is replaced", lambda: len(lab.cloud.alive()) == 2, 120)
    lab.cloud.faults.terminate_error = "throttled"  # or the old one would be terminated once it is listed
    lab.cloud.faults.listing = None
    reached(lab, "run", "started 1", 120)
    lab.controller.stop()
    if addressed == "by its name":
        lab.run("sh", "-c", f"echo {lab.node('sp1').address} sp1 >>/etc/hosts")
        lab.run("scontrol", "update", "nodename=sp1", "nodeaddr=sp1")
    old.set_link(up=True)
    assert "sp1 is another machine now" in old.run("nodetender", "agent", "--at-shutdown").stderr
    assert (lab.job(job).state, lab.job(job).restarts, drained_for(lab, "sp1")) == ("RUNNING", 1, "")
    assert story(lab, "run") == ["started 0", "started 1"]
