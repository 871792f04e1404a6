"""The lab's hosts, under real Slurm and with no controller."""

import queue
import time
from pathlib import Path

import pytest

from nodetender_lab.errors import LabError, NotRepaired
from nodetender_lab.spec import Pool, Spec

BOOT_ID = "/proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(
        Spec(
            pools=(Pool("spot", "sp-[1-4]"),),
            static_nodes="n[1-4]",
            controller=False,
            prolog=False,
            boot_commands=("/etc/greet >/tmp/greeting",),
            files={"/etc/greet": '#!/bin/sh\necho "hello $NODE"\n'},
        )
    )


def finished(lab, job_id):
    lab.wait_until(f"job {job_id} ends", lambda: lab.job(job_id).finished)
    return lab.job(job_id)


def test_a_job_runs_across_hosts_as_its_owner_and_writes_to_the_shared_folder(lab):
    script = "srun sh -c 'echo $(hostname) $(whoami)' >out; exit 3"
    job = finished(lab, lab.submit(script, "--partition=static", "--nodelist=n[1-2]", user="user2"))
    assert (job.state, job.exit_code, job.nodes) == ("FAILED", 3, ("n1", "n2"))
    assert sorted(lab.read("out").splitlines()) == ["n1 user2", "n2 user2"]


def test_ordinary_users_can_run_nodetender_on_every_host(lab):
    for host in ("head", "n1"):
        assert lab.run("nodetender", "--version", user="user1", host=host).stdout.startswith("nodetender ")


def test_a_node_runs_the_boot_commands_of_the_spec(lab):
    assert lab.run("cat", "/tmp/greeting", host="n2").stdout == "hello n2\n"


@pytest.mark.parametrize("folder", ["/etc", "/run", "/tmp", "/var/lib"])
def test_what_the_head_writes_reaches_neither_a_node_nor_the_machine(lab, folder):
    path = f"{folder}/written-in-the-lab"
    lab.run("touch", path)
    assert lab.run("test", "-e", path, host="n1", check=False).returncode == 1
    assert not Path(path).exists()


def test_there_is_no_route_out(lab):
    assert lab.run("ip", "route").stdout.split()[0::9] == ["10.77.0.0/16"]


def test_slurm_reboots_a_host_for_real(lab):
    before = lab.run("cat", BOOT_ID, host="n3").stdout
    lab.run("sh", "-c", "touch /var/kept /run/lost; sleep 999 >/dev/null 2>&1 &", host="n3")
    lab.run("scontrol", "reboot", "n3")
    lab.wait_until("n3 is back", lambda: lab.node("n3").idle)
    assert lab.run("cat", BOOT_ID, host="n3").stdout != before
    assert float(lab.run("cat", "/proc/uptime", host="n3").stdout.split()[0]) < 60
    assert lab.run("ls", "/var/kept", "/run/lost", host="n3", check=False).stdout == "/var/kept\n"
    assert "sleep" not in lab.run("sh", "-c", "cat /proc/[0-9]*/comm", host="n3", check=False).stdout


def test_a_power_cut_warns_no_job_and_tells_slurm_nothing(lab):
    script = "trap 'echo warned >>cut' TERM HUP; echo started >cut; sleep 999 & wait"
    job = lab.submit(script, "--partition=static", "--nodelist=n4")
    lab.wait_until("the job starts", lambda: lab.read("cut"))
    first_process = lab.host("n4").pid
    lab.inject("power-cut", "n4")
    assert not Path(f"/proc/{first_process}").exists()
    assert (lab.read("cut"), lab.job(job).state) == ("started\n", "RUNNING")

    lab.inject("power-on", "n4")
    assert lab.run("cat", "/run/host/node", host="n4").stdout == "n4"


def test_an_instance_that_is_named_after_its_launch_becomes_that_node(lab):
    lab.run("scontrol", "update", "nodename=sp-1", "state=power_up")
    lab.wait_until("Slurm wants sp-1", lambda: "POWERING_UP" in lab.node("sp-1").flags)
    [launched] = lab.cloud.launch("lab", "spot", "token", [None])
    address = lab.wait_until("it has an address", lambda: lab.cloud.instance(launched.id).address)
    lab.run("scontrol", "update", "nodename=sp-1", f"nodeaddr={address}")
    lab.cloud.bind(launched.id, "sp-1")
    lab.wait_until("sp-1 is idle", lambda: lab.node("sp-1").idle)
    assert address in lab.run("ip", "address", host="sp-1").stdout


def test_a_host_that_switches_itself_off_is_a_stopped_instance(lab):
    instance = lab.cloud.add("spare", boots=True)
    lab.cloud.start(instance.id)
    lab.run("sh", "-c", "echo off >/run/power", host="spare", check=False)
    lab.wait_until("it stops", lambda: lab.cloud.instance(instance.id).state == "stopped")
    with pytest.raises(LabError, match="is off"):
        lab.run("true", host="spare")


def test_slurmctld_keeps_its_jobs_over_a_restart(lab):
    job = lab.submit("true", "--hold")
    assert lab.slurmctld.stop() == 0
    lab.slurmctld.start()
    assert lab.job(job).reason == "JobHeldUser"


def test_a_wait_in_vain_shows_the_state_of_the_cluster(lab):
    with pytest.raises(NotRepaired, match=r"(?s)until pigs fly.*controller's log.*squeue.*sinfo.*sp-"):
        lab.wait_until("pigs fly", lambda: False, timeout=0)


def test_a_job_that_a_signal_ended_has_the_exit_code_of_a_shell(lab):
    job = lab.submit("kill -KILL $$", "--partition=static", "--nodelist=n1", "--array=5")
    assert finished(lab, f"{job}_5").exit_code == 137


def test_our_own_process_can_serve_on_the_loopback_of_a_host_from_its_boot(lab):
    servers = queue.Queue()
    lab.machines.on_boot.append(lambda _, host: servers.put(host.open_socket()))
    lab.cloud.start(lab.cloud.add("served", boots=True).id)
    with servers.get(timeout=30) as server:
        lab.machines.on_boot.clear()
        server.bind(("127.0.0.1", 8111))
        server.listen()
        call = ("bash", "-c", "echo hello >/dev/tcp/127.0.0.1/8111")
        assert lab.run(*call, host="head", check=False).returncode == 1
        lab.run(*call, host="served")
        with server.accept()[0] as connection:
            assert connection.recv(100) == b"hello\n"


def test_an_unplugged_host_cannot_reach_the_head_until_it_is_plugged_in(lab):
    def reaches_slurmctld():
        call = ("timeout", "1", "bash", "-c", ": >/dev/tcp/head/6817")
        return lab.run(*call, host="loose", check=False).returncode == 0

    lab.cloud.start(lab.cloud.add("loose", boots=True).id)
    lab.inject("unplug", "loose")
    assert not reaches_slurmctld()
    lab.inject("plug-in", "loose")
    assert lab.wait_until("it reaches the head", reaches_slurmctld)


def test_no_node_boots_within_the_second_in_which_it_was_asked_to(start_lab):
    boot = "date +%s >>/home/shared/boots"
    own = start_lab(Spec(pools=(), static_nodes="n1", controller=False, prolog=False, boot_commands=(boot,)))
    own.inject("power-cut", "n1")
    time.sleep(1 - time.time() % 1)
    asked_at = int(time.time())
    own.inject("power-on", "n1")
    (booted_at,) = own.wait_until("n1 has booted again", lambda: own.read("boots").split()[1:])
    assert int(booted_at) > asked_at


def test_a_wait_that_fails_shows_the_nodes_own_logs(lab):
    lab.run("sh", "-c", "echo munged has died >>/run/host/console.log", host="n4")
    with pytest.raises(NotRepaired, match=r"(?s)--- console.log of i-\d+\n.*munged has died"):
        lab.wait_until("never", lambda: None, timeout=0)
