"""The checks of ports, disks, the clock and the site's own command, and the tasks that a question sets."""

import subprocess
import threading
import time
from dataclasses import replace

import pytest

from nodetender.agent import monitors
from nodetender.agent.checks.clock import Clock
from nodetender.agent.checks.disks import Disks
from nodetender.agent.checks.fabric import Fabric
from nodetender.agent.checks.monitor import MonitorState
from nodetender.agent.checks.site_check import PeriodicSiteCheck
from nodetender.agent.monitors import Monitors
from nodetender.agent.node_tasks import NodeTasks
from nodetender.model.nodes import Node, NodeLayout
from nodetender.model.ports import SchedulerError
from nodetender.model.reports import Checks, Question, Task
from nodetender.schedulers.slurm.marks import parse_reason
from nodetender.settings.health import HealthSettings
from tests.agent.private_node import on_private_node, wait_for


def faults(monitor, looks=1):
    for _ in range(looks):
        found = [(each.name, each.subject) for each in monitor.look(NodeLayout()) if each.is_fault]
    return found


class Ports:
    def __init__(self, folder):
        self._folder = folder
        self.set("mlx5_0", "4: ACTIVE", link_downed=9)
        self.set("mlx5_1", "1: DOWN")
        self.restart()

    def restart(self, boot="first"):
        self.monitor = Fabric(MonitorState(self._folder / "state", boot, writes=True), self._folder)

    def set(self, device, state, link_downed=None):
        port = self._folder / device / "ports/1"
        (port / "counters").mkdir(parents=True, exist_ok=True)
        (port / "state").write_text(f"{state}\n")
        if link_downed is not None:
            (port / "counters/link_downed").write_text(f"{link_downed}\n")


@pytest.fixture
def ports(tmp_path):
    ports = Ports(tmp_path)
    assert faults(ports.monitor, 12) == []  # one has no cable, and the other an old count
    return ports


def test_a_port_that_was_up_counts_once_it_stays_down(ports):
    ports.set("mlx5_0", "1: DOWN")
    assert faults(ports.monitor, 2) == []
    ports.restart()
    assert faults(ports.monitor) == [("link-down", "port mlx5_0/1")]
    ports.set("mlx5_0", "4: ACTIVE", link_downed=10)
    assert faults(ports.monitor, 12) == []


def test_a_port_that_is_down_after_a_reboot_is_not_seen_well(ports):
    ports.set("mlx5_0", "1: DOWN")
    ports.restart("second")
    assert list(ports.monitor.look(NodeLayout())) == []


def test_flaps_count_even_if_they_were_too_brief_to_see_until_a_person_resumes_the_node(ports):
    ports.set("mlx5_0", "4: ACTIVE", link_downed=11)
    assert faults(ports.monitor, 6) == []
    ports.set("mlx5_0", "4: ACTIVE", link_downed=12)
    assert faults(ports.monitor, 6) == [("link-flapping", "port mlx5_0/1")]
    ports.monitor.pardon(time.time())
    assert faults(ports.monitor) == []


@on_private_node
def test_a_disk_that_runs_out_of_space_or_inodes(node):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,nr_inodes=60", "tmpfs", node.folder], check=True)
    disks, name = Disks([node.folder, node.folder / "absent"]), str(node.folder)
    assert faults(disks) == []
    (node.folder / "big").write_bytes(bytes(1 << 20))
    assert faults(disks) == [("disk-full", name)]
    (node.folder / "big").unlink()
    for number in range(59):
        (node.folder / str(number)).touch()
    assert faults(disks) == [("inodes-full", name)]


@pytest.mark.parametrize(("skew", "faulty"), [(0, False), (50, False), (70, True), (-70, True)])
def test_a_skewed_clock(skew, faulty):
    assert faults(Clock(lambda: time.time() - skew, 60)) == [("clock-skew", "clock")] * faulty


def test_a_scheduler_that_is_away_is_no_skew_and_is_not_asked_again_at_once():
    calls = []

    def away():
        calls.append(1)
        raise SchedulerError("no answer")

    assert (faults(Clock(away, 60), 5), calls) == ([], [1])


def test_the_sites_check_runs_on_its_period_and_only_in_service(tmp_path):
    check = PeriodicSiteCheck(Checks(command=("sh", "-c", f"echo >>{tmp_path}/runs; false")), 300)
    assert faults(check) == []
    check.suspended = False
    assert faults(check, 3) == [("site-check", "site-check")]
    assert (tmp_path / "runs").read_text() == "\n"


class Timeless:
    def read_time(self):
        return None


class Worker:
    """A drained node's tasks. Its GPU reset and its burn-in note their runs, and end when told to."""

    def __init__(self, folder):
        self.runs, self.end, self.ended = folder / "runs", folder / "end", threading.Event()
        command = ["sh", "-c", f"echo >>{self.runs}; until [ -e {self.end} ]; do sleep 0.05; done"]
        (folder / "kmsg").write_text("3,1,1,-;NVRM: Xid (PCI:0000:9b:00): 119, text\n")
        settings = HealthSettings(kernel_log=str(folder / "kmsg"), gpu_reset=command, burn_in=command)
        self.monitors = Monitors(Timeless(), settings, Checks(), lasting=False)
        self.monitors.look_now()
        self.tasks = NodeTasks(self.monitors, self.ended.set)

    def node(self, task, age=0):
        question = Question.at(time.time() - age, kill=False, task=task)
        return Node("n1", drain=parse_reason("nodetender: health: x", 1), question=question)


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setattr(monitors, "STATE_FILE", tmp_path / "state")
    worker = Worker(tmp_path)
    yield worker
    worker.tasks.end()


def test_a_reset_is_made_once_and_the_answer_waits_for_it(worker):
    node = worker.node(Task.RESET_GPUS)
    assert all(worker.tasks.follow(node) for _ in range(3))
    worker.end.touch()
    assert worker.ended.wait(20)
    assert not worker.tasks.follow(node)
    assert worker.runs.read_text() == "\n"
    assert "xid-119" not in {each.name for each in worker.monitors.findings}


def test_a_burn_in_ends_when_the_node_is_resumed_and_that_is_neither_a_pass_nor_a_failure(worker):
    node = worker.node(Task.BURN_IN)
    worker.tasks.follow(node)
    wait_for(worker.runs.exists)
    worker.tasks.follow(replace(node, drain=None))
    assert worker.ended.wait(20)
    assert not worker.tasks.burnt_in(node.question)
    assert "burn-in" not in {each.name for each in worker.monitors.findings}


@pytest.mark.parametrize("task", Task)
def test_no_task_begins_on_a_node_in_service_or_for_an_old_question(worker, task):
    for node in (replace(worker.node(task), drain=None), worker.node(task, age=601)):
        assert not worker.tasks.follow(node)
    assert (worker.runs.exists(), worker.tasks.evacuation) == (False, None)


def test_beside_a_job_only_an_evacuation_begins(worker):
    for task in (Task.RESET_GPUS, Task.BURN_IN, Task.EVACUATE):
        worker.tasks.follow(replace(worker.node(task), busy=True))
    assert not worker.runs.exists()
    assert "Xid 119" in worker.tasks.evacuation.why
