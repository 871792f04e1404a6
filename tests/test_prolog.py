"""`nodetender-prolog`, against a stand-in for Slurm's commands."""

import math
import os
import signal
import subprocess
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nodetender.hooks.prolog import private_folder
from nodetender.schedulers.slurm.config import limit_in, usable_part
from nodetender.setup.doctor import examine_slurm
from tests.setup.examples import POOL, site, slurm

PROLOG = f"{sysconfig.get_path('scripts')}/nodetender-prolog"
BOOTING, UP = "ALLOCATED+CLOUD+POWERING_UP", "ALLOCATED+CLOUD"
SCONTROL = """#!/bin/sh
cd {folder}
echo "$PPID $*" >> calls
[ ! -e hang ] || exec sleep 20
case "$*" in
    "show config") cat config ;;
    *"show nodes"*) cat *.node ;;
esac
"""


class Head:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        for name, text in (("scontrol", SCONTROL.format(folder=folder)), ("sinfo", "#!/bin/sh\n")):
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        for name in ("config", "calls", "slurm.conf"):
            (folder / name).touch()

    def set_node(self, name, state, comment=""):
        text = f"NodeName={name}\n   NodeAddr=192.0.2.1\n   State={state}\n   Comment={comment}\n\n"
        (self.folder / "next").write_text(text)
        (self.folder / "next").replace(self.folder / f"{name}.node")

    def prolog(self, hostlist, *command):
        env = {
            "PATH": f"{self.folder}:/usr/bin:/bin",
            "SLURM_CLUSTER_NAME": f"test-{os.getpid()}",
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "SLURM_JOB_NODELIST": hostlist,
            "SLURM_SCRIPT_CONTEXT": "prolog_slurmctld",
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.started.append(subprocess.Popen(command or [PROLOG], env=env, process_group=0, **pipes))
        return self.started[-1]

    def calls(self):
        return [line.split(maxsplit=1) for line in (self.folder / "calls").read_text().splitlines()]

    def wait_until_watched(self, *prologs):
        def is_waiting(prolog):
            with suppress(psutil.Error):
                return {"sh", "flock"} & {each.name() for each in psutil.Process(prolog.pid).children(True)}

        wait_until(lambda: self.calls() and all(map(is_waiting, prologs)))


@pytest.fixture
def head(tmp_path):
    head = Head(tmp_path)
    yield head
    for prolog in head.started:
        if prolog.poll() is None:
            os.killpg(prolog.pid, signal.SIGKILL)
        prolog.communicate()
    for queue in Path("/tmp").glob(f"nodetender-prolog-{os.geteuid()}/test-{os.getpid()}@*"):
        queue.unlink()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def outcome(prolog):
    output, _ = prolog.communicate(timeout=60)
    return prolog.returncode, output


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_one_process_polls_for_all_and_each_prolog_ends_with_its_own_nodes(head):
    head.set_node("n1", BOOTING)
    head.set_node("n2", BOOTING)
    tasks, wide = [head.prolog("n1") for _ in range(8)], head.prolog("n[1-2]")
    head.wait_until_watched(*tasks, wide)
    head.set_node("n1", UP)
    assert {outcome(task) for task in tasks} == {(0, "")}
    assert wide.poll() is None
    head.set_node("n2", "DOWN+CLOUD")
    assert outcome(wide) == (0, "")
    (watcher,) = {int(pid) for pid, _ in head.calls()}
    wait_until(lambda: has_ended(watcher))


def test_a_prolog_that_queued_behind_another_ends_by_its_own_limit_whoever_goes_next(head):
    head.set_node("n1", BOOTING)
    (head.folder / "config").write_text("PrologTimeout = 2\n")
    assert {outcome(task) for task in [head.prolog("n1") for _ in range(8)]} == {(0, "")}


def test_a_cancelled_job_or_a_bad_host_list_costs_no_other_job_its_wait(head):
    head.set_node("n1", BOOTING)
    first = head.prolog("n1")
    head.wait_until_watched(first)
    second = head.prolog("n1")
    head.wait_until_watched(second)
    os.killpg(first.pid, signal.SIGKILL)
    status, output = outcome(head.prolog("n[1"))
    assert (status, output.startswith("nodetender-prolog: ")) == (0, True)
    assert second.poll() is None
    head.set_node("n1", UP)
    assert outcome(second) == (0, "")


def test_a_watcher_that_is_killed_strands_nobody_and_is_replaced(head):
    head.set_node("n1", BOOTING)
    first = head.prolog("n1")
    head.wait_until_watched(first)
    os.kill(int(head.calls()[0][0]), signal.SIGKILL)
    assert outcome(first) == (0, "")
    head.set_node("n1", UP)
    assert outcome(head.prolog("n1")) == (0, "")
    assert len({pid for pid, _ in head.calls()}) == 2


def test_it_ends_by_the_limit_that_slurmctld_gives(head):
    head.set_node("n1", BOOTING)
    (head.folder / "config").write_text("PrologEpilogTimeout     = 2\n")
    assert outcome(head.prolog("n1")) == (0, "")


def test_it_ends_by_the_limit_in_slurm_conf_while_slurmctld_does_not_answer(head):
    (head.folder / "hang").touch()
    (head.folder / "slurm.conf").write_text("prologepilogtimeout=2\n")
    assert outcome(head.prolog("n1")) == (0, "")  # had it waited for its commands, it would complain


def test_the_time_that_a_sites_script_took_counts_against_the_limit(head):
    head.set_node("n1", BOOTING)
    (head.folder / "slurm.conf").write_text("PrologTimeout=2\n")
    (head.folder / "config").write_text("PrologTimeout = 600\n")  # it would wait on, had it time to ask
    assert outcome(head.prolog("n1", "sh", "-c", f"sleep 1.5; {PROLOG}; exit $?")) == (0, "")


def test_a_single_use_node_is_closed_before_the_prolog_ends(head):
    head.set_node("n1", UP, "nodetender:single-use")
    assert outcome(head.prolog("n1")) == (0, "")
    assert any("nodename=n1 state=power_down_asap" in call for _, call in head.calls())


@pytest.mark.parametrize(
    ("config", "limit"),
    [
        ("PrologEpilogTimeout     = 65534", math.inf),
        ("PrologEpilogTimeout=0", math.inf),
        ("#PrologEpilogTimeout=5", math.inf),
        ("EpilogTimeout = 5\nPrologTimeout = 60", 60),
        ("PrologTimeout=60\nPrologEpilogTimeout=5", 60),
    ],
)
def test_the_limit_is_read_as_slurm_reads_it(config, limit):
    assert limit_in(config) == limit


def test_every_limit_leaves_a_margin():
    assert [usable_part(limit) for limit in (1, 10, 600, math.inf)] == [0.5, 7, 540, math.inf]


@pytest.mark.parametrize("squatter", ["link", "open folder", "file", "another user's folder"])
def test_a_name_that_somebody_took_is_not_used_and_prologs_still_meet(tmp_path, squatter):
    usual = tmp_path / f"nodetender-prolog-{os.geteuid()}"
    if squatter == "link":
        (tmp_path / "elsewhere").mkdir(0o700)
        usual.symlink_to("elsewhere")
    elif squatter == "file":
        usual.touch(0o600)
    elif squatter == "open folder":
        usual.mkdir()
        usual.chmod(0o777)
    elif os.geteuid() == 0:
        usual.mkdir(0o700)
        os.chown(usual, 12345, 12345)
    else:
        pytest.skip("only root can give a folder away")
    folders = [private_folder(str(tmp_path)) for _ in range(2)]
    (chosen,) = {Path(f"/proc/self/fd/{folder}").resolve() for folder in folders}
    for folder in folders:
        os.close(folder)
    assert (chosen.parent, chosen.name.startswith(f"{usual.name}-")) == (tmp_path, True)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"PrologEpilogTimeout": "10"}, "PrologEpilogTimeout=600"),
        ({"PrologTimeout": "10"}, "PrologTimeout=600"),
        ({"PrologEpilogTimeout": "600", "partition": "ResumeTimeout=900"}, "PrologEpilogTimeout=900"),
        ({"PrologEpilogTimeout": "600"}, None),
        ({"PrologEpilogTimeout": "65534"}, None),
    ],
)
def test_doctor_mentions_a_limit_that_is_shorter_than_a_boot(changes, remedy):
    results = examine_slurm(site(POOL), slurm(ResumeTimeout="600 sec", **changes))
    found = [f.remedy for check, f in results if check == "prolog-limit" and f.status != "ok"]
    assert [remedy in each for each in found] == ([True] if remedy else [])
