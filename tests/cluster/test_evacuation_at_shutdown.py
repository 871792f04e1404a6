"""The shipped units, under real systemd."""

import subprocess
from importlib.resources import files

import pytest

from nodetender_lab.spec import Spec
from nodetender_lab.systemd import in_systemd, start_with_systemd
from tests.cluster.evacuating import (
    ONE_RERUN,
    clear_queue,
    drained_for,
    has_reported,
    held,
    only,
    reached,
    saver,
    stopped_processes,
    story,
)

SERVICES = ("nodetender-agent", "nodetender-shutdown", "slurmd", "munge", "network")


@pytest.fixture(scope="module")
def lab(start_module_lab):
    spec = Spec(
        static_nodes="n[1-5]", cpus=2, controller=False, settings={"agent": {"shutdown_within": "15s"}}
    )
    with start_with_systemd(spec, start_module_lab) as lab:
        yield lab


def started_on(lab, node, **scripts):
    clear_queue(lab)
    with only(lab, node):
        jobs = [lab.submit(script) for script in scripts.values()]
        for log in scripts:
            reached(lab, log, "started 0")
    return jobs


def powered_off(lab, instance):
    return lab.wait_until("it is off", lambda: lab.cloud.instance(instance.id).ended_at)


def test_restarting_or_stopping_a_service_never_evacuates(lab):
    (job,) = started_on(lab, "n1", kept=saver("kept", "USR1 TERM"))
    host = lab.host("n1")
    for service in SERVICES:
        in_systemd(host, "systemctl", "restart", service)
    in_systemd(host, "systemctl", "stop", *SERVICES)
    in_systemd(host, "systemctl", "daemon-reexec")  # as an upgrade may
    in_systemd(host, "systemctl", "start", *SERVICES)
    assert story(lab, "kept") == ["started 0"]
    assert (lab.job(job).state, lab.job(job).restarts, drained_for(lab, "n1")) == ("RUNNING", 0, "")


def test_at_poweroff_traps_run_and_jobs_are_requeued_before_the_power_goes(lab):
    scripts = {"usr": saver("usr", seconds=2, exit_code=143), "term": saver("term", "TERM", declared=None)}
    jobs = started_on(lab, "n2", **scripts)
    dependent = lab.submit("echo >>early", f"--dependency=afternotok:{jobs[0]}")
    host, instance = lab.host("n2"), lab.cloud.instance_of("n2")
    # Under cgroup v2, Slurm keeps jobs in a scope, which systemd would stop at once.
    move = "systemd-run --scope --unit=slurmstepd sleep 600 </dev/null >/dev/null 2>&1 &"
    scope = "/sys/fs/cgroup/system.slice/slurmstepd.scope/cgroup.procs"
    join = f"until [ -e {scope} ]; do sleep 0.1; done; for p in $(pgrep -u user1); do echo $p >{scope}; done"
    in_systemd(host, "sh", "-ec", f"{move} {join}")

    lab.inject("shutdown", "n2")
    powered_off(lab, instance)
    assert lab.cloud.instance(instance.id).reason is None  # by itself, not cut off
    assert [(lab.job(job).restarts, "n2" in lab.job(job).nodes) for job in jobs] == [(1, False)] * 2
    for log in scripts:
        reached(lab, log, "started 1", timeout=20)
        assert story(lab, log) == ONE_RERUN
    assert not held(lab, dependent)
    assert not lab.read("early")
    assert drained_for(lab, "n2") == "nodetender: evacuating: shutdown: the machine is powering off"


def test_stopping_the_agent_under_a_closed_gate_leaves_no_daemon_stopped(lab):
    (job,) = started_on(lab, "n5", gated=saver("gated", seconds=6))
    has_reported(lab, "n5")
    lab.run(
        "sh", "-c", "nodetender evacuate n5 --yes --within 1m </dev/null >/dev/null 2>&1 & echo $! >/run/pid"
    )
    reached(lab, "gated", "warned 0")
    lab.run("sh", "-c", "kill -KILL $(cat /run/pid)")
    in_systemd(lab.host("n5"), "systemctl", "stop", "nodetender-agent")
    reached(lab, "gated", "started 1")
    assert (story(lab, "gated"), lab.job(job).restarts, stopped_processes(lab, "n5")) == (ONE_RERUN, 1, [])


def test_a_reboot_evacuates_and_the_node_then_returns_to_service(lab):
    started_on(lab, "n3", rebooted=saver("rebooted"))
    host = lab.host("n3")
    in_systemd(host, "systemctl", "reboot", "--no-block")
    reached(lab, "rebooted", "started 1")
    assert "the machine is rebooting" in (host.folder / "agent.log").read_text()
    lab.wait_until("n3 is open", lambda: not lab.node("n3").flags & {"DRAIN", "DOWN"})


def test_with_slurmctld_unreachable_jobs_are_signalled_and_the_shutdown_ends(lab):
    stubborn = saver("stubborn", "HUP", declared=None).replace("mark started", "trap '' TERM; mark started")
    started_on(lab, "n4", alone=saver("alone"), stubborn=stubborn)
    instance = lab.cloud.instance_of("n4")
    lab.inject("unplug", "n4")
    lab.inject("shutdown", "n4")
    lab.wait_until(
        "the unit has given up",
        lambda: "the time is up" in (lab.machines.host(instance).folder / "agent.log").read_text(),
    )
    assert story(lab, "alone") == ["started 0", "warned 0", "saved 0"]


@pytest.mark.parametrize("name", ["nodetender-agent.service", "nodetender-shutdown.service"])
def test_systemd_knows_every_key_of_the_unit(lab, tmp_path, name):
    text = (files("nodetender") / "units" / name).read_text()
    (tmp_path / name).write_text(text.replace("/opt/nodetender/bin/nodetender", "/bin/true"))
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", tmp_path / name]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
