"""Hosts that are up, and that Slurm does not hear."""

from pathlib import Path

import pytest

from nodetender_lab.spec import Pool
from nodetender_lab.systemd import in_systemd, start_with_systemd
from tests.cluster.silences import assert_runs_again_alone, done, servers, start_ticking, switched, told

STOP_MUNGE = "kill $(cat /run/munge/munged.pid); sleep 1"
MUNGED = "munged --force --log-file=/run/munge/log2 --seed-file=/run/munge/seed"


def test_each_cause_is_named_and_none_is_fenced(start_lab):
    conf = ("SlurmdTimeout=30", "CommunicationParameters=NoAddrCache")
    lab = start_lab(servers("n[1-8]", slurm_conf=conf, settings={"drains": {"max_failing_share": 1}}))
    [faketime] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")  # it deceives one process alone
    lab.sleep(12)
    other_key = "(umask 077; head -c 128 /dev/urandom >/run/other.key)"
    for node, script in {
        "n1": f"{STOP_MUNGE}; {other_key}; {MUNGED} --key-file=/run/other.key",
        "n2": f"{STOP_MUNGE}; LD_PRELOAD={faketime} FAKETIME=+900 {MUNGED}",
        "n3": STOP_MUNGE,
        "n4": "kill -STOP $(cat /run/slurmd.pid)",
        "n5": "kill -9 $(cat /run/slurmd.pid)",
    }.items():
        lab.run("sh", "-c", script, host=node)
    lab.run("scontrol", "update", "nodename=n6", f"nodeaddr={lab.host('n7').address}")
    for node in ("n1", "n2", "n3"):
        assert "munged is dead there, its key differs, or the clock" in told(
            lab, "bad-credentials", node, 150
        )
    assert "slurmd hangs" in told(lab, "slurmd-hangs", "n4")
    assert "slurmd is not running" in told(lab, "slurmd-down", "n5")
    assert "it is n7" in told(lab, "wrong-machine", "n6")
    assert (switched(lab), [e for e in lab.events() if e["target"] in ("n7", "n8")]) == ([], [])


def test_the_agent_ends_a_requeued_jobs_old_run_and_leaves_one_that_cannot_be_requeued(start_lab):
    lab = start_lab(servers(agents=True, slurm_conf=("SlurmdTimeout=20",)))
    job, node = start_ticking(lab)
    lost, other = start_ticking(lab, "only-run", "--no-requeue")
    for name in (node, other):
        lab.inject("kill-slurmd", name)
    assert_runs_again_alone(lab, timeout=150)
    assert "restart" in done(lab, job)  # without the requeue delay, since its node is known to be empty
    assert "slurmd is not running" in told(lab, "slurmd-down", other)
    lab.wait_until("Slurm has given the other job up", lambda: lab.job(lost).state == "NODE_FAIL")
    lab.sleep(10)
    written = len(lab.read("only-run"))
    lab.wait_until("it writes on all the same", lambda: len(lab.read("only-run")) > written, 10)
    assert switched(lab) == []


def test_a_pool_node_whose_slurmd_has_died_is_replaced_though_slurm_never_powers_it_down(start_lab):
    pool = Pool("sp", "sp-1", {"min_instances": 1})
    conf = ("SlurmdTimeout=15", "SuspendTimeout=5", "SuspendExcNodes=sp-1")
    lab = start_lab(servers("", pools=(pool,), bmcs=False, slurm_conf=conf))
    lab.wait_until("the node is up", lambda: lab.node("sp-1").idle, 90)
    start_ticking(lab)
    lab.inject("kill-slurmd", "sp-1")
    assert_runs_again_alone(lab, timeout=150)
    assert "terminate" in done(lab)


@pytest.mark.parametrize("script", ["kill -9 $(cat /run/slurmd.pid)", STOP_MUNGE], ids=["slurmd", "munged"])
def test_an_idle_pool_node_whose_daemon_has_died_is_replaced_too(start_lab, script):
    """An idle node is probed so seldom that the gaps would break the count of a silence."""
    pool = Pool("sp", "sp-1", {"min_instances": 1})
    conf = ("SlurmdTimeout=15", "SuspendTimeout=5", "SuspendExcNodes=sp-1")
    lab = start_lab(servers("", pools=(pool,), bmcs=False, slurm_conf=conf))
    lab.wait_until("the node is up", lambda: lab.node("sp-1").idle, 90)
    first = lab.cloud.instance_of("sp-1").id
    lab.run("sh", "-c", script, host="sp-1")
    lab.wait_until("its instance is gone", lambda: not lab.cloud.instance(first).alive, 120)
    job = lab.submit("true")
    lab.wait_until("a job runs on its successor", lambda: lab.job(job).state == "COMPLETED", 90)


def test_the_agent_starts_a_daemon_that_has_crashed_and_not_one_that_was_stopped(start_lab):
    spec = servers("n1", bmcs=False, controller=False, settings={"agent": {"restart_daemons": True}})
    lab = start_with_systemd(spec, start_lab)
    job, _ = start_ticking(lab)
    host = lab.host("n1")
    lab.wait_until(
        "the agent has reported", lambda: "nodetender" in lab.run("scontrol", "show", "nodes").stdout
    )

    def state(unit):
        return in_systemd(host, "systemctl", "show", "--property=ActiveState,MainPID", unit).split()

    for unit in ("munge", "slurmd"):
        before = state(unit)
        in_systemd(host, "systemctl", "kill", "--kill-whom=main", "--signal=KILL", unit)
        lab.wait_until(
            f"{unit} runs again", lambda u=unit, b=before: state(u) != b and "ActiveState=active" in state(u)
        )
    lab.wait_until(
        "slurmd answers", lambda: not lab.run("scontrol", "show", "slurmd", host="n1", check=False).returncode
    )
    in_systemd(host, "systemctl", "stop", "slurmd")
    lab.sleep(8)
    assert "ActiveState=inactive" in state("slurmd")
    assert (lab.job(job).state, lab.job(job).restarts) == ("RUNNING", 0)
