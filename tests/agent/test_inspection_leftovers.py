import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from nodetender.agent.checks import inspect_node
from nodetender.agent.checks.leftovers import Leftover, LeftoverKind, dirt_in, find_leftovers, kill_leftovers
from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.job_steps import local_jobs
from nodetender.agent.processes import describe, killed_processes, read_table, seconds_waiting, send_signal
from nodetender.errors import NodetenderError
from nodetender.model.reports import Checks, Verdict
from nodetender_lab.freezer import Freezer, can_freeze
from tests.agent.dead_mount import mount_swallowing
from tests.agent.private_node import USER, V1, V2, on_private_node, require, wait_for

SLUID = "sEKNKTV3WPV500"
SCOPE = "system.slice/slurmstepd.scope"


def running(*jobs):
    return lambda: jobs


def standings(*jobs):
    return {one.process.pid: one.standing for one in find_leftovers(running(*jobs)).leftovers}


def v1_job(job):
    return f"slurm/uid_{USER}/job_{job}/step_batch"


@on_private_node
def test_an_unkillable_process_is_named_for_as_long_as_it_lives(node):
    victim = node.start(job="7", user=65534)
    node.freezer.freeze(victim.pid)
    victim.kill()
    evidence = inspect_node(running(), Checks())
    (stuck,) = evidence.details(Leftover)
    assert evidence.verdict is Verdict.DIRTY
    assert (stuck.standing, stuck.process.state, stuck.process.kill_pending) == (
        LeftoverKind.STUCK,
        "D",
        True,
    )
    assert stuck.started_at == pytest.approx(time.time(), abs=30)
    assert evidence.gist.startswith(f"pid {victim.pid} (nobody, job 7: sleep 600) is stuck")
    waited = seconds_waiting(stuck.process)
    assert 0.4 < waited < seconds_waiting(stuck.process) < 300  # the inspection alone took half a second
    assert killed_processes() == {stuck.process.pid}
    node.freezer.thaw()
    os.waitid(os.P_PID, victim.pid, os.WEXITED | os.WNOWAIT)  # leaves it a zombie
    evidence = inspect_node(running(), Checks())
    assert (evidence.verdict, evidence.gist, evidence.details(Leftover)) == (Verdict.CLEAN, "clean", [])


@on_private_node
def test_a_stuck_process_cannot_hide_behind_its_environment(node):
    victims = [node.start(), node.start(job="8")]
    not_a_job = node.start(user=0)
    for victim in (*victims, not_a_job):
        node.freezer.freeze(victim.pid)
        victim.kill()
    assert standings("8") == {victim.pid: LeftoverKind.STUCK for victim in victims}


@on_private_node
def test_a_zombie_leader_with_a_stuck_thread_is_dirt(node):
    program = (
        "import threading, time; threading.Thread(target=time.sleep, args=[600]).start(); time.sleep(600)"
    )
    victim = node.start(sys.executable, "-Sc", program, job="7", user=0)
    threads = Path(f"/proc/{victim.pid}/task")
    (thread,) = wait_for(lambda: {int(task.name) for task in threads.iterdir()} - {victim.pid})
    node.freezer.freeze(thread, one_thread=True)
    victim.kill()
    wait_for(lambda: "zombie" in Path(f"/proc/{victim.pid}/status").read_text())
    (stuck,) = dirt_in(inspect_node(running(), Checks()))
    assert (stuck.process.pid, stuck.process.thread, stuck.job) == (victim.pid, thread, "7")


# Replacing a mapping writes its dirty page back, with the lock on the process's memory held.
HOLD_THE_MEMORY_LOCK = """
import ctypes, mmap, os, sys
sys.stdin.read()  # until it has been started, which reads its environment under that lock
page = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 4096)
page[0] = 1
address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
MAP_FIXED = 0x10
ctypes.CDLL(None).mmap(address, 4096, 0, MAP_FIXED | mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
"""


@on_private_node
def test_a_process_whose_command_line_blocks_neither_hangs_us_nor_piles_up_threads(node):
    mount_swallowing(node.folder / "nfs")
    command = (sys.executable, "-Sc", HOLD_THE_MEMORY_LOCK, node.folder / "nfs/data")
    victim = node.start(*command, user=0, stdin=subprocess.PIPE)
    victim.stdin.close()
    wait_for(lambda: not describe(read_table([victim.pid]).processes.values()))
    threads = threading.active_count()
    (node.cgroup(V1, v1_job(7)) / "cgroup.procs").write_text(str(victim.pid))
    for _ in range(3):
        (leftover,) = dirt_in(inspect_node(running(), Checks()))
        assert (leftover.process.pid, leftover.job) == (victim.pid, "7")
        assert leftover.command.startswith("[python")
    assert threading.active_count() == threads


@pytest.mark.parametrize(
    "case",
    [
        (V1, v1_job("{}")),
        (V1, f"slurm_n1/uid_{USER}/job_{{}}/step_0/task_0"),
        (V2, SCOPE + "/job_{}/step_0/user/task_0"),
        (V2, "system.slice/n1_slurmstepd.scope/job_{}/step_batch/user/task_0"),
    ],
)
@on_private_node
def test_the_cgroup_decides_what_is_killed_whatever_the_environment_says(node, case):
    hierarchy, path = case
    ended = node.start(job="8", cgroup=path.format(7), hierarchy=hierarchy)
    alive = node.start(job="7", cgroup=path.format(8), hierarchy=hierarchy)
    (killed,) = kill_leftovers(running("8"))
    assert (killed.process.pid, killed.job, killed.standing) == (ended.pid, "7", LeftoverKind.LINGERING)
    assert ended.wait(10) == -signal.SIGKILL
    assert alive.poll() is None


@on_private_node
def test_a_cgroup_named_by_sluid_is_ended_only_when_it_cannot_be_a_running_jobs(node):
    path = f"{SCOPE}/{SLUID}/step_0/user/task_0"
    nameless = node.start(cgroup=path, hierarchy=V2)
    named = node.start(job="7", cgroup=path, hierarchy=V2)
    assert standings("7") == {nameless.pid: LeftoverKind.STRAY}
    assert standings("8") == {nameless.pid: LeftoverKind.STRAY, named.pid: LeftoverKind.LINGERING}
    assert standings() == {nameless.pid: LeftoverKind.LINGERING, named.pid: LeftoverKind.LINGERING}
    node.start_stepd("8.0", cgroup=f"{SCOPE}/{SLUID}/step_0/slurm", hierarchy=V2)
    assert standings("8") == {}


@on_private_node
def test_a_login_that_claims_to_be_a_job_neither_dirties_the_node_nor_is_killed(node):
    own_cgroup = f"user.slice/user-{USER}.slice/user@{USER}.service/{SCOPE}/job_7/slurmd.service"
    node.start(job="7")
    node.start(job="7", cgroup=own_cgroup, hierarchy=V2)
    node.start()
    node.start_stepd("7.batch", user=USER)
    node.start_stepd("7.batch", program="sudo")
    evidence = inspect_node(running(), Checks())
    assert evidence.verdict is Verdict.CLEAN
    assert [one.standing for one in evidence.details(Leftover)] == [LeftoverKind.STRAY] * 2
    assert kill_leftovers(running()) == ()
    assert local_jobs() == set()


@on_private_node
def test_a_process_that_escaped_its_job_is_killed_if_it_came_from_slurmd(node):
    service = {"cgroup": "system.slice/slurmd.service", "hierarchy": V2}
    escaped = node.start(job="7", **service)
    node.start(job="8", **service)
    node.start(job="7", user=0, **service)
    assert [one.process.pid for one in kill_leftovers(running("8"))] == [escaped.pid]


@on_private_node
def test_system_accounts_and_whatever_slurm_still_tends_are_reported_but_not_signalled(node):
    daemons = [node.start(user=uid, cgroup=v1_job(6)) for uid in (0, 101)]
    stepd = node.start_stepd("7.batch")
    assert set(standings()) == {stepd.pid, stepd.task, stepd.grandchild, *(one.pid for one in daemons)}
    assert kill_leftovers(running()) == ()
    assert not send_signal(read_table().processes[stepd.pid], signal.SIGKILL)


@on_private_node
def test_a_job_that_starts_during_the_inspection_is_not_taken_for_ended(node):
    node.start(cgroup=v1_job(7))

    def answer_and_then_start_another():
        node.start(cgroup=v1_job(8))
        return {"7"}

    assert kill_leftovers(answer_and_then_start_another) == ()


@on_private_node
def test_nothing_is_killed_when_the_running_jobs_are_unknown_or_misnamed(node):
    def unreachable():
        raise NodetenderError("slurmctld does not answer")

    task = node.start(cgroup=v1_job(7))
    for running_jobs in (unreachable, running("5_2")):
        with pytest.raises(NodetenderError):
            kill_leftovers(running_jobs)
    assert task.poll() is None


@on_private_node
def test_a_later_holder_of_a_pid_is_not_signalled(node):
    bystander = node.start()
    seen = read_table().processes[bystander.pid]
    assert not send_signal(replace(seen, start_ticks=seen.start_ticks - 1), signal.SIGKILL)
    assert send_signal(seen, signal.SIGUSR1)
    assert bystander.wait(10) == -signal.SIGUSR1
    assert not send_signal(seen, signal.SIGKILL)


@on_private_node
def test_odd_names_and_command_lines_are_read_and_cleaned(node):
    link = node.folder / os.fsdecode(b"x) Z 1\nUid:\t0\xff")
    link.symlink_to("/bin/sleep")
    victim = node.start("a\n\x1b[2J\u202e" + "b" * 5000, "600", executable=link, cgroup=v1_job(7))
    evidence = inspect_node(running(), Checks())
    (leftover,) = dirt_in(evidence)
    assert (leftover.process.pid, leftover.process.uid) == (victim.pid, USER)
    assert (evidence.gist + leftover.command + leftover.process.name).isprintable()
    assert len(leftover.command) <= 200


@on_private_node
def test_a_running_jobs_shell_is_told_from_its_tasks(node):
    batch, step, _, other = (node.start_stepd(name) for name in ("7.batch", "7.0", "7.extern", "8.0"))
    node.start(job="7")
    machine = StepDaemons()
    assert local_jobs() == {"7", "8"}
    assert {each.name: [task.pid for task in each.tasks] for each in machine.steps_of("7")} == {
        "batch": [batch.task],
        "0": [step.task],
    }
    assert {each.pid for each in machine.processes_of("7")} == {
        batch.task,
        batch.grandchild,
        step.task,
        step.grandchild,
    }
    assert [machine.can_gate(job, has_script=True) for job in ("7", "8", "9")] == [True, False, False]
    assert [task.pid for each in machine.steps_of("8") for task in each.tasks] == [other.task]


@pytest.mark.cluster
def test_a_freezer_is_thawed_and_removed_even_if_its_owner_is_killed():
    require(can_freeze(), "root and the cgroup v1 freezer")
    program = (
        f"import os, sys; from {Freezer.__module__} import Freezer; freezer = Freezer();"
        "freezer.freeze(int(sys.argv[1])); print(freezer.path, flush=True); os.kill(os.getpid(), 9)"
    )
    with subprocess.Popen(["sleep", "600"]) as victim:
        owner = subprocess.run(
            [sys.executable, "-c", program, str(victim.pid)], capture_output=True, text=True
        )
        victim.kill()
        assert victim.wait(10) == -signal.SIGKILL
    assert "nodetender-lab-" in owner.stdout
    wait_for(lambda: not Path(owner.stdout.strip()).exists())
