"""Drained nodes on real Slurm. Each node has a fate of its own, and all of them unfold at once."""

import json
from dataclasses import replace

import pytest

from nodetender_lab.scenarios.unkillable_task import SCENARIO
from nodetender_lab.spec import Pool

THEIRS = {"n4": "bad DIMM : Not responding", "n5": "NHC: check_fs_mount: /scratch not mounted"}
MOUNT = "mount -t tmpfs tmpfs /run/scratch"
SPEC = replace(
    SCENARIO.spec,
    static_nodes="n[1-7]",
    pools=(Pool("sp", "sp-1"),),
    # Slurm wants these two at one to five, and a busy machine needs the time for its messages.
    slurm_conf=("KillWait=1", "MessageTimeout=6", "UnkillableStepTimeout=30"),
    boot_commands=("[ ! -e /run/host/broken ] || exit", "mkdir /run/scratch", MOUNT),
    settings={
        "interval": "2s",
        "drains": {
            "settle": "2s",
            "reboot_nodes": "n[2-7]",
            "reboot_timeout": "5s",
            "completing_timeout": "45s",
            "max_failing_share": 1,
            "required_mounts": ["/run/scratch"],
            "check": ["test", "!", "-e", "/run/host/sick"],
        },
    },
)


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab(SPEC)
    lab.run("umount", "/run/scratch", host="n7")
    lab.run("touch", "/run/host/broken", host="n2")
    maintenance = ("starttime=now", "duration=60", "user=root", "flags=maint", "nodes=n6")
    lab.run("scontrol", "create", "reservation", *maintenance)
    lab.wait_until("Slurm shows it, some seconds later", lambda: "MAINTENANCE" in lab.node("n6").flags)
    for name, reason in {**THEIRS, "n6": "Kill task failed"}.items():
        drain(lab, name, reason)
    lab.run("scontrol", "update", "nodename=n1", "comment=rack 4", 'extra={"speed": 1.50}')
    victims = {"n1": "static", "n2": "static", "n3": "static", "sp-1": "sp"}
    for name, partition in victims.items():
        lab.submit(f"echo >{name}; exec sleep 3600", f"--nodelist={name}", f"--partition={partition}")
    lab.wait_until("the jobs run", lambda: all(map(lab.read, victims)), 120)
    drain(lab, "n3", "bad DIMM")
    for name in victims:
        lab.inject("unkillable", name)
    return lab


def drain(lab, name, reason):
    lab.run("scontrol", "update", f"nodename={name}", "state=drain", f"reason={reason}")


def events(lab, name, action):
    return [event for event in lab.events() if (event["target"], event["action"]) == (name, action)]


def wait_for_reason(lab, name, beginning):
    lab.wait_until(f"{name} says {beginning!r}", lambda: lab.node(name).reason.startswith(beginning), 150)
    return lab.node(name)


def wait_for_return(lab, name):
    lab.wait_until(f"{name} is in service", lambda: lab.node(name).idle, 90)


def test_the_evidence_names_the_process_and_the_node_returns_once_it_is_gone(lab):
    (event,) = lab.wait_until("there is evidence", lambda: events(lab, "n1", "drained"), 120)
    pid = int(lab.run("pgrep", "--uid=user1", host="n1").stdout)
    assert event["facts"]["culprits"] == [{"pid": pid, "user": "user1", "job": "1", "command": "sleep 3600"}]
    lab.wait_until("its agent has answered", lambda: events(lab, "n1", "dirty"))
    assert f"pid {pid} (user1, job 1: sleep 3600) is stuck" in lab.run("nodetender", "plan").stdout

    inspected = lab.run("nodetender", "inspect", "--json", host="n1", check=False)
    worst = json.loads(inspected.stdout)["processes"][0]
    assert (inspected.returncode, worst["pid"], worst["user"], worst["state"]) == (1, pid, "user1", "D")
    assert worst["waits_on"]
    assert "DRAIN" in lab.node("n1").flags

    lab.inject("unstick", "n1")
    wait_for_return(lab, "n1")
    assert lab.run("nodetender", "inspect", "--check", host="n1").stdout.startswith("n1 is clean\n")
    shown = lab.run("scontrol", "show", "node", "n1").stdout
    assert "Comment=rack 4\n" in shown.replace(" \n", "\n")
    assert 'Extra={"speed": 1.50,"nodetender":' in shown


def test_a_rebooted_node_returns_only_after_the_sites_check_and_the_third_repair_is_the_last(lab):
    lab.run("touch", "/run/host/sick", host="n1")
    lab.inject("reboot", "n1")
    (unfit,) = lab.wait_until("the check has failed", lambda: events(lab, "n1", "unfit"))
    assert "the site's check failed" in unfit["why"]
    assert "DOWN" in lab.node("n1").flags
    lab.run("rm", "/run/host/sick", host="n1")
    for repairs in (2, 3):
        lab.inject("reboot", "n1")
        lab.wait_until("it returns", lambda count=repairs: len(events(lab, "n1", "return")) == count)
        wait_for_return(lab, "n1")
        lab.controller.kill()
        lab.controller.start()
        lab.sleep(1)  # Slurm tells a reboot by whole seconds
    lab.inject("reboot", "n1")
    assert "DRAIN" in wait_for_reason(lab, "n1", "nodetender: set aside: it has had its 3 repairs").flags


def test_a_dirty_pool_node_loses_its_instance(lab):
    (row,) = lab.wait_until("it has ended", lambda: [row for row in lab.history() if row["ended_at"]], 120)
    assert "of user1 outlived job 4" in row["end_reason"]
    job = lab.submit("true", "--partition=sp")
    lab.wait_until("a new instance has run a job", lambda: lab.job(job).state == "COMPLETED", 90)


def test_a_node_that_does_not_come_back_from_its_reboot_is_set_aside(lab):
    wait_for_reason(lab, "n2", "nodetender: set aside: it did not come back")
    lab.wait_until("it is drained, not merely down", lambda: "DRAIN" in lab.node("n2").flags)


def test_a_node_is_out_while_it_lacks_a_required_mount(lab):
    wait_for_reason(lab, "n7", "nodetender: mount: /run/scratch")
    lab.run(*MOUNT.split(), host="n7")
    wait_for_return(lab, "n7")


def test_other_peoples_drains_and_a_node_in_maintenance_were_never_changed(lab):
    for name, reason in {**THEIRS, "n3": "bad DIMM", "n6": "Kill task failed"}.items():
        assert (lab.node(name).reason, "DRAIN" in lab.node(name).flags) == (reason, True)
        assert "Comment=" not in lab.run("scontrol", "show", "node", name).stdout
    done = {(e["target"], e["action"]) for e in lab.events() if e["outcome"] == "done"}
    assert {each for each in done if each[0] in ("n3", "n4", "n5", "n6")} <= {("n3", "restore-drain")}
