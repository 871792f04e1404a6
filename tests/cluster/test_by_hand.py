"""`add`, `remove`, `tidy` and `boot-wait`, on real Slurm with the real exportfs and mountd."""

import pytest

from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work, marks

INTERVAL = 2
DEAD = "10.77.9.9"
FOREIGN_HOSTS = f"127.0.0.1 localhost\r\n10.77.0.1\thead  # the head\n10.77.9.1 node1x\n{DEAD} node2"
FOREIGN_EXPORTS = "/home 10.77.9.1(ro,no_subtree_check,fsid=1) {}# kept by hand\n"
STALE_CLIENT = "node2(rw,no_subtree_check,fsid=1) "


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(
        Spec(
            pools=(Pool("spot", "node[1-2,10]", {"max_instances": 2}),),
            nfs=True,
            slurm_conf=("KillWait=2",),
            settings={"interval": f"{INTERVAL}s"},
            files={"/etc/hosts": FOREIGN_HOSTS, "/etc/exports": FOREIGN_EXPORTS.format(STALE_CLIENT)},
        )
    )


def on_head(lab, path):
    return lab.head.path(path).read_bytes().decode()


def refused(lab, *arguments, status=1, input=""):
    done = lab.run("nodetender", *arguments, check=False, input=input)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def wait_until_gone(lab, instance):
    lab.wait_until(f"{instance.id} has ended", lambda: not lab.cloud.instance(instance.id).alive)
    lab.wait_until("its address is gone", lambda: not lab.is_listed(instance.address), 30)


def test_added_nodes_wait_for_the_head_and_mount_at_their_first_try(lab):
    assert "has room for 2" in refused(lab, "add", "spot", "--count", "3")
    assert "spot" in refused(lab, "add", "sport", status=2)
    lab.nodetender("ignore", "node2")
    assert lab.nodetender("add", "spot", "--count", "2") == "Starting node[1,10].\n"
    lab.nodetender("unignore", "node2")
    lab.wait_until("they are up", lambda: lab.node("node1").idle and lab.node("node10").idle, 90)
    assert lab.first_mount("node1")
    assert lab.first_mount("node10")


def test_a_node_without_an_address_waits_in_vain(lab):
    assert "no address for node2" in refused(lab, "boot-wait", "--node", "node2", "--within", "1s")
    assert "exports nothing" in refused(lab, "boot-wait", "--nfs", "head", "--within", "1s")


def test_tidy_removes_exactly_the_dead_entries_after_asking(lab):
    lab.run("exportfs", "-ra")
    assert lab.may_mount(DEAD)
    assert "nodetender tidy" in lab.nodetender("plan")
    before = on_head(lab, "/etc/hosts")
    assert f"-{DEAD} node2" in refused(lab, "tidy", input="n\n")
    lab.cloud.faults.listing = "fail"
    assert "nothing was done" in refused(lab, "tidy", "--yes")
    lab.cloud.mend()
    assert on_head(lab, "/etc/hosts") == before

    lab.run("nodetender", "tidy", input="y\n")
    assert on_head(lab, "/etc/hosts") == before.removesuffix(f"{DEAD} node2")
    assert on_head(lab, "/etc/exports") == FOREIGN_EXPORTS.format("")
    assert [backup.read_bytes().decode() for backup in lab.head.path("/etc").glob("hosts.*.bak")] == [before]
    assert not lab.may_mount(DEAD)


def test_removing_node1_moves_its_job_and_leaves_node10_and_foreign_lines_alone(lab):
    one, ten = lab.cloud.instance_of("node1"), lab.cloud.instance_of("node10")
    job = lab.submit(Work(600, rerun_seconds=0, log="job").script, "--exclude=node2")
    assert lab.wait_until("the job runs", lambda: marks(lab.read("job")))[0].node == "node1"
    before = on_head(lab, "/etc/hosts")

    assert "it is requeued" in refused(lab, "remove", "node1")  # nobody answers
    lab.nodetender("pause")
    assert "paused" in refused(lab, "remove", "node1", "--yes")
    lab.nodetender("unpause")
    assert (lab.job(job).state, lab.node("node1").reason) == ("RUNNING", "")

    lab.nodetender("remove", "node1", "--yes", "--within", "5s")
    wait_until_gone(lab, one)
    assert (
        lab.wait_until("the job has run again", lambda: marks(lab.read("job"), "finished"))[0].node
        == "node10"
    )
    assert on_head(lab, "/etc/hosts") == before.replace(f"{one.address} node1\r\n", "")
    assert (lab.may_mount(one.address), lab.may_mount(ten.address)) == (False, True)


def test_removing_the_last_node_exports_nothing_and_keeps_a_persons_drain(lab):
    ten = lab.cloud.instance_of("node10")
    lab.run("scontrol", "update", "nodename=node10", "state=drain", "reason=bad DIMM")
    lab.nodetender("remove", "node10")
    wait_until_gone(lab, ten)
    lab.wait_until("it is powered down", lambda: lab.node("node10").flags & {"POWERING_DOWN", "POWERED_DOWN"})

    assert "bad DIMM" in refused(lab, "add", "spot", "--name", "node10")
    assert [line.split("(")[0].split() for line in on_head(lab, "/var/lib/nfs/etab").splitlines()] == [
        ["/home", "10.77.9.1"]
    ]
    assert on_head(lab, "/etc/hosts") == FOREIGN_HOSTS.removesuffix(f"{DEAD} node2")
    assert not lab.may_mount("10.77.9.77")


def test_a_node_that_is_still_booting_can_be_removed(lab):
    lab.inject("never-boot", "node2")
    lab.nodetender("add", "spot", "--name", "node2")
    (instance,) = lab.wait_until("it is launched", lambda: [i for i in lab.cloud.alive() if i.address])
    lab.nodetender("remove", "node2")
    wait_until_gone(lab, instance)
    assert not lab.cloud.alive()
