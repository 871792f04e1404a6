"""The health watch and the reporter, with real processes and mounts, in virtual time."""

import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from nodetender.agent.health_watch import HealthWatch
from nodetender.agent.monitors import Monitors
from nodetender.agent.own_node import OwnNode
from nodetender.agent.processes import boot_time
from nodetender.agent.reporter import Reporter
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node, NodeLayout
from nodetender.model.ports import SchedulerError
from nodetender.model.reports import Checks, Health, NodeReport, NoticeReport, Question, Verdict
from nodetender.model.snapshot import SchedulerView
from nodetender.schedulers.slurm.marks import parse_reason
from nodetender.settings.health import HealthSettings
from tests.agent.private_node import on_private_node, wait_for

KILL_FAILED = parse_reason("Kill task failed", 1)
NOTICE = NoticeReport("preemption", 5000)
CLEAN = Health(Verdict.CLEAN, "clean")


class OneNode:
    """A scheduler of one node, which counts its calls."""

    def __init__(self, **facts):
        self.node = Node("n1", **facts)
        self.jobs = {}
        self.calls = []
        self.away = set()

    def change(self, **facts):
        self.node = replace(self.node, **facts)

    def _called(self, kind):
        self.calls.append(kind)
        if kind in self.away:
            raise SchedulerError("no answer")

    def read_node(self, name):
        self._called("every node")
        return self.node

    def read_node_state(self, name):
        self._called("node")
        return replace(self.node, booted_at=None) if name == "n1" else None

    def read_layout(self, name):
        return NodeLayout()

    def read_time(self):
        return None

    def names_of_this_host(self):
        return ["n1"]

    def read_some(self, nodes):
        self._called("jobs")
        return SchedulerView(
            "hpc", {"n1": self.node}, {id: Job(id, p, p.name, raw_id=id) for id, p in self.jobs.items()}
        )

    def perform(self, calls):
        self.calls.append("write")
        if "write" in self.away:
            return ["no answer"]
        self.change(report=calls[0].over(self.node))
        return [None]


class Watched(OneNode):
    def __init__(self, checks=None, dry_run=False, health=None, **facts):
        super().__init__(**facts)
        checks = checks or Checks(min_swap_free=0)
        self.monitors = health and Monitors(self, health, checks, lasting=False)
        reporter = Reporter(self, dry_run=dry_run)
        self._watch = HealthWatch(
            self, OwnNode(self, "n1"), reporter, checks, dry_run=dry_run, monitors=self.monitors
        )
        self._now = 0

    def hides_jobs(self):
        return False

    def after(self, seconds):
        self.calls = []
        for _ in range(seconds):
            self._now += 1
            self._watch.step(self._now)
        return self.node.report and self.node.report.health


def job_process(node, job):
    return node.start(job=job, cgroup=f"slurm/uid_1/job_{job}")


@on_private_node
def test_a_quiet_agent_calls_once_a_minute_at_most_whatever_runs_or_a_person_has_drained(node):
    job_process(node, "7")
    for facts in ({"busy": True}, {"drain": parse_reason("bad DIMM", 1)}):
        watched = Watched(Checks(mounts=("/",)), booted_at=boot_time(), **facts)
        watched.after(1)
        assert watched.calls == ["node", "every node", "write"]
        watched.after(600)
        assert watched.calls in (["node"] * 9, ["node"] * 10)


@on_private_node
def test_a_killed_process_that_stays_makes_it_keen_and_its_end_is_reported_at_once(node):
    watched, victim = (
        Watched(),
        node.start("sh", "-c", "read -r _", "--token=abc", job="7", stdin=subprocess.PIPE),
    )
    watched.after(1)
    node.freezer.freeze(victim.pid)
    victim.kill()
    watched.change(drain=KILL_FAILED, question=Question("q1"))
    health = watched.after(30)
    assert (health.verdict, health.answers, health.unkillable) == (Verdict.DIRTY, "q1", True)
    assert [(c.pid, c.job, c.command) for c in health.culprits] == [
        (victim.pid, "7", "sh -c read -r _ --token=***")
    ]
    assert "abc" not in health.gist
    node.freezer.thaw()
    victim.wait()
    assert watched.after(1) == replace(CLEAN, answers="q1")
    watched.after(600)
    watched.change(question=Question("q2"))
    assert watched.after(7).answers == "q2"
    watched.change(drain=None, question=None)
    watched.after(7)
    watched.after(55 - 7)
    assert watched.calls == []


@on_private_node
def test_only_an_ended_jobs_process_is_killed_and_only_when_the_controller_asks(node):
    ended, running = job_process(node, "7"), job_process(node, "8")
    for question, dry_run in ((None, False), (Question("q1"), False), (Question("q1", kill=True), True)):
        watched = Watched(dry_run=dry_run, drain=KILL_FAILED, question=question)
        watched.jobs = {"7": Phase.ENDED, "8": Phase.RUNNING}
        health = watched.after(1)
        assert health is None if dry_run else (health.verdict, health.unkillable) == (Verdict.DIRTY, False)
        assert ended.poll() is None

    old, fresh = (Question.at(time.time() - age, kill=True) for age in (601, 0))
    for question, drain in ((old, KILL_FAILED), (fresh, None), (fresh, parse_reason("bad DIMM", 1))):
        watched = Watched(drain=drain, question=question)
        watched.jobs = {"7": Phase.ENDED, "8": Phase.RUNNING}
        assert watched.after(1).answers == question.id
        assert ended.poll() is None

    assert not Watched(question=Question("q1", kill=True), in_maintenance=True).after(1).answers
    watched = Watched(drain=KILL_FAILED, question=fresh)
    watched.jobs, watched.away = {"8": Phase.UNKNOWN}, {"jobs"}
    assert watched.after(1).verdict is Verdict.UNKNOWN
    assert ended.poll() is None
    watched.away = set()
    assert watched.after(5).verdict is Verdict.CLEAN
    assert (wait_for(ended.poll), running.poll()) == (-signal.SIGKILL, None)


@on_private_node
def test_the_sites_check_runs_once_for_each_question_and_again_while_it_fails(node):
    runs, mended = node.folder / "runs", node.folder / "mended"
    check = ("sh", "-c", f"echo >>{runs}; echo no GPU; test -e {mended}")
    watched = Watched(Checks(command=check, min_swap_free=0), drain=KILL_FAILED)
    assert (watched.after(10), runs.exists()) == (CLEAN, False)
    watched.change(question=Question("q1"))
    assert watched.after(30).gist == "the site's check failed with status 1: no GPU"
    mended.touch()
    assert watched.after(150) == replace(CLEAN, answers="q1", checked=True)
    watched.change(question=Question("q2"))
    assert watched.after(100) == replace(CLEAN, answers="q2", checked=True)
    assert runs.read_text() == "\n" * 3


@on_private_node
def test_a_mount_that_goes_and_comes_back_is_reported_within_seconds(node):
    home = node.folder / "home"
    home.mkdir()
    mount = ["mount", "-t", "tmpfs", "tmpfs", home]
    subprocess.run(mount, check=True)
    watched = Watched(Checks(mounts=(str(home),)))
    assert watched.after(1).failed_mounts == ()
    subprocess.run(["umount", home], check=True)
    assert watched.after(21).failed_mounts == (str(home),)
    subprocess.run(mount, check=True)
    assert watched.after(11).failed_mounts == ()


def with_kernel_log(node):
    """A watched node, and a function that has its kernel log an Xid."""
    path = node.folder / "kmsg"
    path.touch()
    watched = Watched(health=HealthSettings(kernel_log=str(path)), booted_at=boot_time())
    watched.after(1)

    def log_xid(code):
        path.write_text(f"{path.read_text()}3,1,1,-;NVRM: Xid (PCI:0000:9b:00): {code}, text\n")
        watched.monitors.look_now()

    return watched, log_xid


@on_private_node
def test_a_fault_is_reported_at_the_next_step_and_an_applications_xid_can_wait(node):
    watched, log_xid = with_kernel_log(node)
    log_xid(13)
    assert watched.after(1).findings == ()
    assert [each.name for each in watched.after(10).findings] == ["xid-13"]
    log_xid(79)
    health = watched.after(1)
    assert (health.is_fatal, health.in_service) == (True, True)


@on_private_node
def test_a_persons_resume_overrules_a_logged_fault_that_it_was_drained_for_and_no_other(node):
    for reason, stands in (("nodetender: health: x", False), ("ticket 7", True)):
        watched, log_xid = with_kernel_log(node)
        log_xid(79)
        watched.change(drain=parse_reason(reason, time.time() - 3600))
        assert watched.after(5).is_fatal
        watched.change(drain=None)
        assert watched.after(5).is_fatal is stands


@on_private_node
def test_an_orphan_does_not_answer_for_the_machine_that_has_its_name_now(node):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert Watched(address="192.0.2.9", booted_at=1, question=Question("q1")).after(5) is None
    assert Watched(address="127.0.0.1", booted_at=1, question=Question("q1")).after(1).answers == "q1"


def test_each_part_of_the_report_outlives_changes_to_the_other_and_a_restart():
    scheduler = OneNode()
    reporter = Reporter(scheduler)
    assert all([reporter.set_notice(scheduler.node, NOTICE), reporter.set_notice(scheduler.node, NOTICE)])
    assert all(reporter.set_health(scheduler.node, CLEAN) for _ in range(3))
    assert scheduler.calls == ["write"] * 2
    Reporter(scheduler).set_health(scheduler.node, replace(CLEAN, answers="q1"))
    assert scheduler.node.report.notice == NOTICE
    Reporter(scheduler).set_notice(scheduler.node, None)
    assert (scheduler.node.report.notice, scheduler.node.report.health.answers) == (None, "q1")


def test_the_last_boots_notice_is_dropped():
    scheduler = OneNode(report=NodeReport("another boot", 1, NOTICE))
    Reporter(scheduler).set_health(scheduler.node, CLEAN)
    assert scheduler.node.report.notice is None
    assert scheduler.node.report.boot == Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def test_a_report_that_failed_or_was_wiped_is_written_again():
    scheduler = OneNode(booted_at=9e9)  # by a clock that is far ahead of ours
    reporter = Reporter(scheduler)
    scheduler.away = {"write"}
    assert not reporter.set_notice(scheduler.node, NOTICE)
    scheduler.away = set()
    for _ in range(2):
        scheduler.change(report=None)
        assert reporter.set_health(scheduler.node, CLEAN)
        assert scheduler.node.current_report.notice == NOTICE
