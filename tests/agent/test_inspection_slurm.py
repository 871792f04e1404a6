"""Inspection and the exit gate beside a real slurmd. This is no lab, because it needs cgroups of its own."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from nodetender.agent.checks import inspect_node, leftovers
from nodetender.agent.checks.leftovers import Leftover, LeftoverKind, kill_leftovers
from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.health_check import HealthCheck
from nodetender.agent.processes import send_signal
from nodetender.model.reports import Checks, Culprit, Question, Verdict
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools
from tests.agent.dead_mount import mount_swallowing
from tests.agent.private_node import V1, call, libc, on_private_node, wait_for

CLONE_NEWCGROUP = 0x2000000
MNT_FORCE, MNT_DETACH = 1, 2
NOBODY = 65534

SLURM_CONF = """
ClusterName=test
SlurmctldHost=n1(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmdParameters=config_overrides
ProctrackType=proctrack/{proctrack}
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
JobCompType=jobcomp/filetxt
JobCompLoc=/run/ends
KillWait=1
MessageTimeout=2
UnkillableStepTimeout=10
NodeName=n1 NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=n1 Default=YES
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


def running_jobs():
    return leftovers.running_jobs(Slurm(SlurmTools()), "n1")


def tasks(job, step):
    return [task for each in StepDaemons().steps_of(job) if each.name == step for task in each.tasks]


def submit(script, *options):
    return run(
        "sbatch",
        "--parsable",
        "--chdir=/run/work",
        *options,
        "--wrap",
        script,
        user=NOBODY,
        group=NOBODY,
        cwd="/",
    )


def confine_cgroups(node):
    """Slurm sees only branches that are removed with the node."""
    branches = [node.cgroup(V1.with_name(controller)) for controller in ("freezer", "memory")]
    views = node.folder / "cgroup"
    for branch in branches:
        (branch / "cgroup.procs").write_text("0")
        (views / branch.parent.name).mkdir(parents=True)
        run("mount", "--bind", branch, views / branch.parent.name)
    call(libc.unshare, CLONE_NEWCGROUP)
    return f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={views}\n"


def start_slurm(node, proctrack):
    socket.sethostname("n1")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "10.77.0.1/32", "dev", "lo")  # or getaddrinfo finds no IPv4 configured
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    run("install", "-d", "-m", "1777", "/run/work", "/run/munge")
    run("mkdir", "/run/state", "/run/spool")
    Path("/run/hosts").write_text("127.0.0.1 localhost n1\n")
    run("mount", "--bind", "/run/hosts", "/etc/hosts")
    Path("/run/slurm.conf").write_text(SLURM_CONF.format(proctrack=proctrack))
    Path("/run/cgroup.conf").write_text(confine_cgroups(node))
    os.environ["SLURM_CONF"] = "/run/slurm.conf"
    run("mungekey", "--keyfile=/run/key")
    run("munged", "--force", "--key-file=/run/key", "--log-file=/run/munged.log", "--seed-file=/run/seed")
    subprocess.Popen(["slurmctld", "-D"])
    subprocess.Popen(["slurmd", "-D"])


def a_kill_failure_is_explained(node, proctrack):
    # The freezer would take the process out of the cgroup by which Slurm tracks it; a dead mount does not.
    mount_swallowing(Path("/run/nfs"))
    script = "trap 'touch warned' USR1; srun sleep 601 & while :; do sleep 600 & wait; done"
    bystander = submit(script, "--array=5")  # which the scheduler names 1_5, and its processes 1
    job = submit("exec stat -f /run/nfs")
    wait_for(lambda: tasks(bystander, "0"), 60)
    (victim,) = wait_for(lambda: [task for task in tasks(job, "batch") if task.name == "stat"], 60)
    assert inspect_node(running_jobs, Checks()).details(Leftover) == []
    assert send_signal(tasks(bystander, "batch")[0], signal.SIGUSR1)
    wait_for(Path("/run/work/warned").exists)

    run("scancel", job)
    wait_for(lambda: "Kill task failed" in run("sinfo", "--noheader", "--format=%E"), 90)
    stuck, *others = inspect_node(running_jobs, Checks()).details(Leftover)
    assert (stuck.process.pid, stuck.standing, stuck.job) == (victim.pid, LeftoverKind.STUCK, job)
    assert (stuck.owner, stuck.command, stuck.process.state) == ("nobody", "stat -f /run/nfs", "D")
    assert stuck.process.cgroup_job == (job if proctrack == "cgroup" else None)
    assert all(other.process.is_stepd and other.job == job for other in others)
    assert kill_leftovers(running_jobs) == ()
    health = HealthCheck(running_jobs, Checks()).examine(Question("q1", kill=True), now=0)
    assert health.culprits == (Culprit(victim.pid, "nobody", job, "stat -f /run/nfs"),)

    call(libc.umount2, b"/run/nfs", MNT_FORCE | MNT_DETACH)
    wait_for(lambda: inspect_node(running_jobs, Checks()).verdict is Verdict.CLEAN, 60)
    assert [task.name for task in tasks(bystander, "0")] == ["sleep"]


@pytest.mark.parametrize("case", ["linuxproc", "cgroup"])
@on_private_node
def test_the_process_behind_a_real_kill_task_failed_is_found(node, case):
    start_slurm(node, case)
    a_kill_failure_is_explained(node, case)


SAVER = """trap 'echo saved $SLURM_JOB_ID >>log; exit 0' USR1; echo started $SLURM_JOB_ID >>log
(setsid sleep 602 &); sleep 600 & wait"""


@on_private_node
def test_the_exit_gate_holds_under_cgroup_tracking_also_for_a_job_in_the_freezer(node):
    start_slurm(node, "cgroup")
    running, suspended = (submit(SAVER, "--comment=nodetender:signal=B:USR1") for _ in range(2))
    log = Path("/run/work/log")
    wait_for(lambda: log.exists() and log.read_text().count("started") == 2, 60)
    run("scontrol", "suspend", suspended)
    wait_for(lambda: tasks(suspended, "batch")[0].state in "DT", 20)

    Path("/run/settings.toml").write_text("")
    run(Path(sys.executable).with_name("nodetender"), "--config=/run/settings.toml", "evacuate", "--yes")
    assert sorted(log.read_text().splitlines()[2:]) == [f"saved {running}", f"saved {suspended}"]
    assert set(re.findall(r"JobState=(\w+)", Path("/run/ends").read_text())) in ({"PENDING"}, {"REQUEUED"})
    assert run("squeue", "--noheader", "--Format=state,restartcnt").split() == ["PENDING", "1"] * 2
    assert subprocess.run(["pgrep", "--uid", str(NOBODY)]).returncode == 1
