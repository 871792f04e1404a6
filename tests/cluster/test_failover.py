"""Two controllers on one real PostgreSQL ledger, and a ledger that cannot be written."""

from contextlib import contextmanager

import pytest

from nodetender_lab.daemon import Daemon
from nodetender_lab.slurm_conf import HEAD_ADDRESS
from nodetender_lab.spec import Pool, Spec
from tests import postgres

FOLDER = "/tmp/postgres"
LISTEN = f"-c listen_addresses={HEAD_ADDRESS}"
POOL = (Pool("sp", "sp-[1-5]"),)


def on_database_host(lab, *commands):
    for argv in commands:
        lab.run("sh", "-c", 'cd /tmp && "$@" >/dev/null 2>&1', "-", *argv, user="user2")


@pytest.fixture(scope="module")
def lab(start_module_lab):
    settings = {"interval": "1s", "database": f"postgresql://nodetender@{HEAD_ADDRESS}/postgres"}
    lab = start_module_lab(Spec(pools=POOL, static_nodes="backup", controller=False, settings=settings))
    make, start = postgres.set_up_commands(FOLDER, LISTEN)
    trust = ["sh", "-c", f"echo 'host all all samenet trust' >> {FOLDER}/data/pg_hba.conf"]
    on_database_host(lab, ["mkdir", FOLDER], make, trust, start)
    host = lab.host("backup")
    lab.backup = Daemon(host, ["nodetender", "run"], host.folder / "nodetender.log")
    lab.backup.start()
    lab.wait_until("the first leads", lambda: role(lab.backup) == "leading")
    lab.controller.start(wait=False)
    lab.wait_until("the second stands by", lambda: role(lab.controller) == "standby")
    return lab


@contextmanager
def frozen(controller):
    process = controller.process
    process.suspend()
    try:
        yield
    finally:
        process.resume()
        process.parent().resume()  # nsenter stops itself along with its child


def role(controller):
    log = controller.log()
    said = {"leading": log.rfind("this controller leads"), "standby": log.rfind("standing by"), None: 0}
    return max(said, key=said.get)


def leader_and_standby(lab):
    lab.wait_until("one leads", lambda: {role(lab.backup), role(lab.controller)} == {"leading", "standby"})
    return sorted([lab.backup, lab.controller], key=role)


def served_once(lab, job, node):
    lab.wait_until("the job is done", lambda: lab.job(job).state == "COMPLETED", 90)
    (instance,) = [each for each in lab.cloud.instances() if each.node == node]
    assert [row["instance"] for row in lab.history() if row["node"] == node] == [instance.id]


def test_a_leader_that_is_cut_off_calls_nobody_and_the_standby_takes_over(lab):
    assert leader_and_standby(lab)[0] is lab.backup
    lab.inject("unplug", "backup")  # it can still reach the cloud
    lab.wait_until("the standby leads", lambda: role(lab.controller) == "leading")
    with frozen(lab.controller):
        lab.sleep(1)
        calls = len(lab.cloud.calls)
        lab.sleep(3)
        assert len(lab.cloud.calls) == calls
    served_once(lab, lab.submit("true", "-w", "sp-1"), "sp-1")
    lab.inject("plug-in", "backup")


def test_a_leader_frozen_in_a_launch_is_replaced_and_stands_by_when_it_thaws(lab):
    leader, standby = leader_and_standby(lab)
    lab.cloud.faults.launch_reply = "hang"
    job = lab.submit("true", "-w", "sp-2")
    lab.wait_until("the launch is under way", lambda: any("sp-2" in call.targets for call in lab.cloud.calls))
    with frozen(leader):
        lab.cloud.mend()
        served_once(lab, job, "sp-2")
        said = len(leader.log())
    assert leader_and_standby(lab) == [standby, leader]
    assert "sp-2" not in leader.log()[said:]


def test_with_the_database_down_nothing_is_launched_and_afterwards_nothing_is_lost(lab):
    on_database_host(lab, postgres.stop_command(FOLDER))
    job = lab.submit("true", "-w", "sp-3")
    lab.wait_until("Slurm wants the node", lambda: "POWERING_UP" in lab.node("sp-3").flags)
    lab.sleep(10)
    assert not any("sp-3" in call.targets for call in lab.cloud.calls)
    on_database_host(lab, postgres.start_command(FOLDER, LISTEN))
    served_once(lab, job, "sp-3")


def test_with_the_disk_full_nothing_is_launched_and_afterwards_nothing_is_lost(start_lab):
    lab = start_lab(
        Spec(pools=POOL, controller=False, settings={"interval": "1s", "state_dir": "/tmp/small"})
    )
    lab.run("sh", "-c", "mkdir /tmp/small && mount -t tmpfs -o size=2m small /tmp/small")
    lab.controller.start()
    lab.run("sh", "-c", "cat /dev/zero > /tmp/small/filler", check=False)
    job = lab.submit("true", "-w", "sp-1")
    lab.wait_until("the log says why", lambda: "disk is full" in lab.controller.log())
    lab.sleep(3)
    assert (lab.cloud.instances(), lab.controller.log().count("disk is full")) == ([], 1)
    lab.run("rm", "/tmp/small/filler")
    served_once(lab, job, "sp-1")
