"""A site with a ledger on disk and no scheduler's commands, and the real program to run on it."""

import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from nodetender.ledger import queries
from nodetender.ledger.opening import open_for_writing
from nodetender.model.decisions import Target, TargetKind
from nodetender.model.instances import Offering
from nodetender.model.records import Alert, Incident, LostRun, Outcome, Run
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.settings.loading import load_settings
from nodetender.views.present import CurrentState
from tests.rules.builders import POOL, record

PROGRAM = Path(sys.executable).with_name("nodetender")
SECRET = "hunter2"
HOSTILE = (
    f"=1+1 <script>window.ran=1</script><img src=x> [bold]x[/nope] \x1b[2J\u202e\nforged --token={SECRET}"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return path


def snapshot(nodes, jobs=(), **facts):
    scheduler = SchedulerView("hpc", {n.name: n for n in nodes}, {j.id: j for j in jobs}, **facts)
    return Snapshot(time.time(), scheduler=scheduler)


class Site:
    def __init__(self, folder, more=""):
        self.folder, self.config = folder, folder / "nodetender.toml"
        self.config.write_text(
            f'state_dir = "{folder}/state"\n[scheduler]\nbin_dir = "{folder}"\n{POOL}{more}'
        )
        self.settings = load_settings(self.config)
        self.env = {**os.environ, "NODETENDER_CONFIG": str(self.config), "TERM": "xterm"}
        self.env.pop("NO_COLOR", None)

    def write(self, *writes):
        with open_for_writing(self.settings) as ledger:
            ledger.write(writes)

    def run(self, *words, **env):
        done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, env=self.env | env)
        assert "Traceback" not in done.stderr
        return done


def present(table, nodes=(), jobs=(), running=True):
    """The present of a `builders.Table`."""
    scheduler = SchedulerView("hpc", {n.name: n for n in nodes}, {j.id: j for j in jobs})
    return CurrentState(
        table.now, table.settings, scheduler, queries.standing(table.ledger, table.now), running
    )


def incident(number, at, node="sp-1", cause="reclaimed", *, out=60, **facts):
    """One that was noticed after 2 s. With None for `out`, it is still open."""
    ended = (
        {}
        if out is None
        else {"returned_at": at + out, "closed_at": at + out, "ending": "returned", "open": False}
    )
    usual = {"idle_at": at, "pool": "sp" if node.startswith("sp-") else None}
    return replace(Incident(number, node, cause, "", at, at + 2), **{**usual, **ended, **facts})


def lost_run(of, job="7", *, seconds=6, lost=3600, nodes=1, **facts):
    """A run that this incident cut short. With None for `seconds`, it was not requeued."""
    at = of.failed_at
    run = LostRun(
        of.id, job, 0, job, "user1", "", nodes, at - lost, at, True, "ended", "NODE_FAIL", open=of.open
    )
    if seconds is not None:
        run = replace(run, fate="restarted", state="", restarted_at=at + seconds, restarted_on="sp-40")
    return replace(run, **facts)


_NUMBERS = count(1000)


def reclaim(at, node="sp-1", job="7", *, instance=None, offering=Offering(), **run):  # noqa: B008
    """The rows and events of a preemption from which the job recovers."""
    row = record(node, id=instance or f"i-{node}")
    target, its_job = Target.of_node(node, row), Target(TargetKind.JOB, job, node, row.id, row.pool)
    its = incident(
        next(_NUMBERS), at, node, out=1, instance=row.id, lost_at=at, offering=offering, noticed_at=at
    )
    lost = lost_run(its, job, **run)
    return [
        its,
        lost,
        Target.of_instance(row).event(at, "ended", "preempted"),
        its_job.event(at, "interrupted", f"its node {node} was reclaimed by the cloud"),
        target.event(at, "down", "its instance has ended", Outcome.DONE),
        target.event(at + 1, "return", "its pool can launch", Outcome.DONE),
        Target.of_job(job, node).event(lost.restarted_at, "recovered", "it started again"),
    ]


def drain(at, node, *culprits, cause="kill failed"):
    """Each culprit is a user and a command."""
    named = [{"pid": 1, "user": user, "job": "7", "command": command} for user, command in culprits]
    why = "; ".join(command for _, command in culprits) or cause
    return Target.of_node(node).event(at, "drained", why, facts={"cause": cause, "culprits": named})


def hostile_rows():
    """The hostile text, in every place that takes text from outside."""
    now = time.time() - 60
    row = record("sp-1", launched_at=now - 10, ended_at=now, end_reason=HOSTILE)
    return [
        row,
        Run("site", row.id, "7", 0, HOSTILE, "FAILED", now - 5, now, 1),
        its := incident(1, now, cause="stuck processes", detail=HOSTILE, out=None),
        lost_run(its, user=HOSTILE),
        drain(now, "sp-1", (HOSTILE, HOSTILE), cause=HOSTILE),
        Target.of_node("sp-1").event(now, "return", HOSTILE, Outcome.FAILED, HOSTILE),
        Alert("set-aside", "node", "sp-1", HOSTILE, now, True),
    ]
