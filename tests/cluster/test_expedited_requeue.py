"""A job with --requeue=expedite, which Slurm holds if it hears of an exit code other than 0.

The option came with 25.11. On an earlier release, scontrol is made to show the line that marks such a job.
"""

import pytest

from nodetender_lab.slurm_releases import find_release
from nodetender_lab.spec import Spec
from tests.cluster.evacuating import (
    MAILING,
    ONE_RERUN,
    clear_queue,
    has_reported,
    reached,
    saver,
    start_agent,
    started_on,
    story,
    successes,
)

TOOLS = "/var/lib/tools"
WRAPPER = """#!/bin/sh
"/usr/bin/${0##*/}" "$@" || exit
[ "$1 $2" != "show job" ] || echo "   ExpeditedRequeue=Yes"
"""


def can_expedite():
    return find_release(None).series >= "25.11"


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    real = can_expedite()
    wrappers = {f"{TOOLS}/{tool}": WRAPPER for tool in ("scontrol", "sinfo", "squeue", "scancel")}
    spec = Spec(
        static_nodes="n[1-3]",
        controller=False,
        settings={} if real else {"scheduler": {"bin_dir": TOOLS}},
        slurm_conf=(*MAILING["slurm_conf"], *["SlurmctldParameters=enable_expedited_requeue"] * real),
        files=MAILING["files"] | wrappers,
    )
    lab = start_module_lab(spec)
    start_agent(lab, "n1")
    has_reported(lab, "n1")
    return lab


@pytest.fixture
def lab(cluster):
    yield cluster
    clear_queue(cluster)
    cluster.run("scontrol", "update", "nodename=n[1-3]", "state=resume", check=False)
    cluster.wait_until("all are idle", lambda: all(node.idle for node in cluster.nodes()))


def evacuated(lab, node, log, exit_code):
    option = "--requeue=expedite" if can_expedite() else "--requeue"
    job = started_on(lab, [node], saver(log, exit_code=exit_code), log, option)
    done = lab.run("nodetender", "evacuate", node, "--yes", check=False)
    reached(lab, log, "started 1")
    assert (lab.job(job).restarts, successes(lab, job)) == (1, 0)
    return done


@pytest.mark.parametrize("exit_code", [0, 1])
def test_behind_the_gate_it_saves_and_runs_again_whatever_it_exits_with(lab, exit_code):
    done = evacuated(lab, "n1", f"gated{exit_code}", exit_code)
    assert (done.returncode, story(lab, f"gated{exit_code}")) == (0, ONE_RERUN)


def test_with_no_agent_it_gets_term_alone_and_evacuate_says_so_beforehand(lab):
    done = evacuated(lab, "n2", "ungated", 1)
    assert (done.returncode, story(lab, "ungated")) == (0, ["started 0", "started 1"])
    assert "its exit could leave it held" in " ".join(done.stdout.split())
