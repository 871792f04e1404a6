"""Nodes that go bad in service, on real Slurm. Each has a fate of its own, and all unfold at once."""

import json

import pytest

from nodetender_lab.faults.health import log_as_kernel
from nodetender_lab.spec import Spec
from nodetender_lab.work import Work, marks
from tests.agent.fake_gpus import query, with_gpus

SPEC = with_gpus(
    Spec(
        static_nodes="n[1-8]",
        boot_commands=("mkdir /run/scratch", "mount -t tmpfs -o size=1m tmpfs /run/scratch"),
        settings={
            "repairs": {"health": "act"},
            "drains": {
                "settle": "2s",
                "reboot_nodes": "n[1-8]",
                "max_failing_share": 1,
                "check": ["test", "!", "-e", "/run/host/sick"],
                "adopt": {"NHC: *": "check"},
            },
            "health": {
                "disks": ["/run/scratch"],
                "check_every": "5s",
                "burn_in": ["sh", "-c", "echo >>/run/host/burnt; test ! -e /run/host/weak"],
            },
        },
    )
)


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab(SPEC)
    lab.submit(
        Work(3600, log="moved", saves_on="USR1").script,
        "--signal=B:USR1",
        "--comment=nodetender:signal=B:USR1",
    )
    lab.submit("until [ -e done ]; do sleep 1; done", "--nodelist=n2")
    lab.wait_until("the jobs run", lambda: lab.read("moved") and lab.job("2").state == "RUNNING")
    assert lab.job("1").nodes == ("n1",)
    put(lab, "n2", "/run/gpus/after-reset", query())
    put(lab, "n2", "/run/gpus/query", query(pending="Yes"))
    log_as_kernel(lab, "n2", "NVRM: Xid (PCI:0000:02:00): 63, pid=0, Row Remapper: New row marked")
    lab.run("sh", "-c", "head -c 2M /dev/zero >/run/scratch/big", host="n3", check=False)
    lab.run("touch", "/run/host/weak", host="n4")
    put(lab, "n4", "/run/gpus/query", query(1))
    log_as_kernel(lab, "n4", "NVRM: Xid (PCI:0000:02:00): 45, pid=0, Ch 1")
    for name in ("n5", "n6"):
        lab.run("touch", "/run/host/sick", host=name)
    drain(lab, "n6", "NHC: check_ib failed")
    drain(lab, "n7", "ticket 7")
    log_as_kernel(lab, "n8", "NVRM: Xid (PCI:0000:02:00): 13, pid=7, name=a.out, Graphics Exception")
    for name in ("n2", "n3", "n4", "n5"):
        wait_for_reason(lab, name, "nodetender: ")
    return lab


def put(lab, node, path, text):
    lab.run("tee", path, input=text, host=node)


def inspect(lab, node, *options):
    script = 'PATH=/var/lib/gpus:$PATH exec nodetender inspect "$@"'
    return lab.run("sh", "-c", script, "-", *options, host=node, check=False)


def drain(lab, name, reason):
    lab.run("scontrol", "update", f"nodename={name}", "state=drain", f"reason={reason}")


def wait_for_reason(lab, name, beginning):
    lab.wait_until(f"{name} says {beginning!r}", lambda: lab.node(name).reason.startswith(beginning), 150)
    return lab.node(name).reason


def steps(lab, name):
    done = (each["action"] for each in lab.events() if (each["target"], each["outcome"]) == (name, "done"))
    return [action for action in done if action not in ("ask", "withdraw", "claim")]


def wait_for_return(lab, name):
    lab.wait_until(f"{name} has returned", lambda: "return" in steps(lab, name), 180)
    assert not lab.node(name).flags & {"DRAIN", "DOWN"}


def test_a_gpu_off_the_bus_moves_the_job_with_its_checkpoint_and_the_node_returns_rebooted_and_burnt_in(lab):
    lab.inject("xid-79", "n1")
    assert wait_for_reason(lab, "n1", "nodetender: health: ").endswith("fallen off the bus [xid-79]")
    lab.wait_until("the job runs again", lambda: len(marks(lab.read("moved"), "started")) == 2, 120)
    assert marks(lab.read("moved"), "saved")
    wait_for_return(lab, "n1")
    assert steps(lab, "n1") == ["drain", "evacuate", "reboot", "burn-in", "return"]
    assert (lab.host("n1").folder / "burnt").read_text() == "\n"


def test_a_pending_remap_lets_the_job_finish_and_is_mended_by_a_reset(lab):
    assert (steps(lab, "n2"), lab.job("2").state) == (["drain"], "RUNNING")
    inspected = inspect(lab, "n2", "--json")
    worst = json.loads(inspected.stdout)["findings"][0]
    assert (inspected.returncode, worst["name"], worst["advice"]) == (1, "gpu-remap-pending", "reset-gpu")
    lab.write("done", "")
    wait_for_return(lab, "n2")
    assert steps(lab, "n2") == ["drain", "reset-gpus", "burn-in", "return"]


def test_a_full_disk_returns_by_itself_once_it_has_room_and_not_by_a_persons_order_before(lab):
    assert lab.node("n3").reason == "nodetender: health: /run/scratch is full [disk-full]"
    refused = lab.run("nodetender", "return", "n3", check=False, timeout=200)
    assert (refused.returncode, "n3 is not returned: /run/scratch is full" in refused.stdout) == (1, True)
    lab.run("rm", "/run/scratch/big", host="n3")
    wait_for_return(lab, "n3")
    assert steps(lab, "n3") == ["drain", "return"]


def test_a_node_short_of_its_gres_is_rebooted_and_stays_out_until_its_burn_in_passes(lab):
    assert "its burn-in failed with status 1" in wait_for_reason(lab, "n4", "nodetender: set aside: ")
    assert steps(lab, "n4") == ["drain", "reboot", "burn-in", "set-aside"]
    assert "it has 1 GPU, and its Gres promises 2" in lab.nodetender("why", "n4")
    lab.run("rm", "/run/host/weak", host="n4")
    returned = lab.run("nodetender", "return", "n4", timeout=200).stdout
    assert "n4 is in service: it is clean, and passed the site's check and its burn-in" in returned


def test_the_sites_check_drains_a_node_in_service_and_returns_it_and_an_adopted_one(lab):
    assert lab.node("n5").reason == "nodetender: health: the site's check failed with status 1 [site-check]"
    assert lab.node("n6").reason == "NHC: check_ib failed"
    for name in ("n5", "n6"):
        lab.run("rm", "/run/host/sick", host=name)
    for name in ("n5", "n6"):
        wait_for_return(lab, name)


def test_a_persons_drain_is_recorded_and_ends_only_by_their_order(lab):
    assert (lab.node("n7").reason, steps(lab, "n7")) == ("ticket 7", [])
    assert "ticket 7" in lab.nodetender("events", "--node", "n7")
    assert "n7 is in service" in lab.run("nodetender", "return", "n7", timeout=200).stdout
    assert "DRAIN" not in lab.node("n7").flags


def test_an_applications_xid_is_only_recorded(lab):
    found = [
        each["facts"]["name"]
        for each in lab.events()
        if (each["target"], each["action"]) == ("n8", "finding")
    ]
    assert (found, steps(lab, "n8")) == (["xid-13"], [])
    shown = inspect(lab, "n8").stdout
    assert all(words in shown for words in ("Xid 13", "lists 2 GPUs", "/var/spool/slurmd has room", "agrees"))
