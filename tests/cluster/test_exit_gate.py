"""Twenty jobs exit 0 on their signal, on a cluster that is quick to take an exit at its word."""

import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from nodetender_lab.errors import LabError
from nodetender_lab.faults.notices import announce
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work, marks
from tests.cluster.evacuating import (
    MAILING,
    ONE_RERUN,
    agent_log,
    has_reported,
    kill_agent,
    reached,
    saver,
    start_agent,
    stopped_processes,
    story,
    successes,
)

HASTY = ("MinJobAge=2", "DependencyParameters=kill_invalid_depend", "SchedulerParameters=sched_interval=1")
SPEC = Spec(
    pools=(Pool("sp", "sp[1-2]"),),
    cpus=24,
    accounting=True,
    multifactor=True,
    settings={"interval": "1s"},
    slurm_conf=(*HASTY, *MAILING["slurm_conf"]),
    files=MAILING["files"],
)
JOBS = 20

# An agent that kills itself, with no gatekeeper, just before or after it first takes a step. Calls are made
# in workers, which wait until no other job is between two steps, so that it dies at that step alone.
DYING_AGENT = """
import os, sys, threading
from nodetender.agent import config, evacuator, exit_gate, service
from nodetender.cli.logs import start_logging
from nodetender.evacuation.warnings import LocalWarning
from nodetender.schedulers.slurm.adapter import Slurm

when, step = sys.argv[1:]
holder, name = (exit_gate.StepGate, step) if step.islower() else (Slurm, "perform")
real, advance, turn = getattr(holder, name), LocalWarning.advance, threading.RLock()

def in_turn(self, node):
    with turn:
        advance(self, node)

def dying(self, *arguments, **options):
    due = step.islower() or any(type(call).__name__ == step for call in arguments[0])
    result = None if due and when == "before" else real(self, *arguments, **options)
    if due and turn.acquire():
        os.kill(os.getpid(), 9)
    return result

setattr(holder, name, dying)
LocalWarning.advance = in_turn
evacuator.Gatekeeper.start = lambda self: None
start_logging("text")
service.run_agent(config.load_config(None), None)
"""
STEPS = (
    "after Drain",
    "after keep",
    "after close",
    "after signal",
    "after RecordEviction",
    "before Requeue",
    "after Requeue",
    "after open",
    "before release",
)


class Batch:
    """The jobs, their dependents, and a watch on what Slurm shows. A rerun lasts until it is let go."""

    def __init__(self, lab):
        self.lab, self.early = lab, set()
        self.jobs = [self._submit(number) for number in range(JOBS)]
        (self.node,) = {reached(lab, f"log{number}", "started 0", 120).node for number in range(JOBS)}
        everything = ":".join(self.jobs)
        lab.submit("cat log* | grep -c finished >afterok", f"--dependency=afterok:{everything}")
        self.waiting = [
            lab.submit("echo >>early", f"--dependency={kind}:{self.jobs[0]}", *options)
            for kind, options in (
                ("afternotok", ()),
                ("afterany", ("--hold",)),
                ("afterok", ("--begin=now+1day",)),
            )
        ]
        lab.run("scontrol", "update", f"jobid={self.waiting[2]}", "priority=900000")
        self.before = self._dependents()
        has_reported(lab, self.node)
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        lab.cleanup.callback(self._done.set)

    def saved(self):
        for number in range(JOBS):
            reached(self.lab, f"log{number}", "saved 0", 90)

    def check(self):
        lab = self.lab
        for number in range(JOBS):
            reached(lab, f"log{number}", "started 1", 150)
        self._done.set()
        self._watcher.join()
        runs = [run for row in lab.history() for run in row["jobs"]] if lab.spec.pools else []
        assert (self.early, [run for run in runs if run["state"] == "COMPLETED"]) == (set(), [])
        assert bool(runs) == bool(lab.spec.pools)
        assert [successes(lab, job) for job in self.jobs] == [0] * JOBS
        assert (self._dependents(), lab.read("early"), lab.read("afterok")) == (self.before, "", "")

        lab.write("let-go", "")
        assert lab.wait_until("the dependent has run", lambda: lab.read("afterok"), 90) == f"{JOBS}\n"
        assert [story(lab, f"log{number}") for number in range(JOBS)] == [[*ONE_RERUN, "finished 1"]] * JOBS
        lab.wait_until(
            "each has had its one mail", lambda: [successes(lab, j) for j in self.jobs] == [1] * JOBS
        )
        lab.wait_until("accounting has the ends", lambda: self._accounted().count("COMPLETED") == JOBS)
        assert len(self._accounted()) == 2 * JOBS

    def _submit(self, number):
        script = Work(900, log=f"log{number}", saves_on="USR1", save_seconds=2).script
        script = script.replace('sleep "$seconds" &', "(until [ -e let-go ]; do sleep 2; done) &")
        return self.lab.submit(f"#SBATCH --signal=B:USR1@60\n{script}", "--mail-type=END")

    def _ask(self, *argv):
        return self.lab.run(*argv, host=self.lab.slurm_host, timeout=15).stdout

    def _dependents(self):
        fields = "--Format=jobid,state,admin_comment,prioritylong"
        rows = [
            row.split()
            for row in self._ask("squeue", "-h", "-j", ",".join(self.waiting), fields).splitlines()
        ]
        # Fair share moves a computed priority, but neither a hold's nor one that was set by hand.
        return sorted((*row[:-1], row[-1] if row[-1] in ("0", "900000") else "computed") for row in rows)

    def _accounted(self):
        return self._ask(
            "sacct", "-nXDP", "-o", "state", "-S", "now-1hour", "-j", ",".join(self.jobs)
        ).split()

    def _watch(self):
        while not self._done.wait(0.3):
            with suppress(LabError):
                self.early |= {("sacct", state) for state in self._accounted() if state == "COMPLETED"}
                states = self._ask("squeue", "-h", "-t", "all", "-o", "%T", "-j", ",".join(self.jobs)).split()
                self.early |= {("squeue", state) for state in states if state in ("COMPLETED", "FAILED")}


@pytest.fixture
def batch(start_lab):
    return Batch(start_lab(with_notices(SPEC, "azure")))


def test_none_is_ever_taken_for_finished(batch):
    batch.lab.inject("notice", batch.node)
    batch.check()


@pytest.mark.lengthy
def test_nor_while_slurmctld_is_stalled(batch):
    with batch.lab.slurmctld.stalled():
        announce(batch.lab, batch.node, "preemption", 60)
        batch.saved()
        batch.lab.sleep(3)
    batch.check()


@pytest.mark.lengthy
@pytest.mark.parametrize("until", ["they have saved", "the power has gone"])
def test_nor_while_slurmctld_is_down(batch, until):
    lab = batch.lab
    lab.slurmctld.stop()
    announce(lab, batch.node, "preemption", 60)
    batch.saved()
    lab.sleep(2)
    if until == "the power has gone":
        lab.inject("power-cut", batch.node)
    lab.slurmctld.start()
    batch.check()


@pytest.mark.lengthy
def test_nor_when_each_command_takes_two_seconds_through_the_backup(start_lab):
    spec = replace(SPEC, pools=(), static_nodes="n[1-2]", controller=False, backup_controller=True)
    lab = start_lab(with_notices(spec, "azure"))
    lab.run("scontrol", "update", "nodename=n2", "state=drain", "reason=spare")
    batch = Batch(lab)
    lab.run("scontrol", "update", "nodename=n2", "state=resume")
    lab.fail_over(unplug=True)
    announce(lab, "n1", "preemption", 60)
    batch.check()
    assert "WARNING" not in agent_log(lab, "n1").partition("evacuating within")[2]


@pytest.mark.lengthy
def test_nor_when_the_agent_is_killed_at_each_step_in_turn(start_lab):
    lab = start_lab(with_notices(replace(SPEC, pools=(), static_nodes="n[1-2]", controller=False), "azure"))
    lab.run("scontrol", "update", "nodename=n2", "state=drain", "reason=spare")
    batch = Batch(lab)
    lab.run("scontrol", "update", "nodename=n2", "state=resume")
    kill_agent(lab, "n1")
    announce(lab, "n1", "preemption", 200)
    for step in STEPS:
        died = lab.run("python", "-c", DYING_AGENT, *step.split(), host="n1", check=False, timeout=60)
        assert died.returncode in (-9, 137), f"{step}: {died.stderr}"
    start_agent(lab, "n1")
    batch.check()
    assert stopped_processes(lab, "n1") == []
    assert {mark.node for number in range(JOBS) for mark in marks(lab.read(f"log{number}"), "finished")} == {
        "n2"
    }


@pytest.mark.lengthy
def test_a_signal_that_was_recorded_is_never_sent_again_though_the_agent_died_before_it_went(start_lab):
    lab = start_lab(with_notices(replace(SPEC, pools=(), static_nodes="n[1-2]", controller=False), "azure"))
    job = lab.submit(saver("log"))
    node = reached(lab, "log", "started 0").node
    has_reported(lab, node)
    kill_agent(lab, node)
    announce(lab, node, "preemption", 40)
    died = lab.run("python", "-c", DYING_AGENT, "before", "signal", host=node, check=False, timeout=60)
    assert died.returncode in (-9, 137), died.stderr
    start_agent(lab, node)
    reached(lab, "log", "started 1", 90)
    assert (story(lab, "log"), successes(lab, job)) == (["started 0", "started 1"], 0)
