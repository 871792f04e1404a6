"""What the agent asks of Slurm, and what it does when the answers are slow or never come."""

import signal

import pytest

from nodetender_lab.faults.notices import announce
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Spec
from tests.cluster.evacuating import (
    MAILING,
    ONE_RERUN,
    clear_queue,
    drained_for,
    has_reported,
    kill_agent,
    only,
    processes_on,
    reached,
    saver,
    stopped_processes,
    story,
    successes,
)

WRAPPED = "/var/lib/wrapped"
# It logs each command, and hangs on one that ends in the words in /run/hang. One with those in /run/slow
# takes 3 s.
WRAPPER = """#!/bin/sh
echo "${0##*/} $*" >>/run/host/calls
[ -s /run/hang ] && case "$*" in *"$(cat /run/hang)") exec sleep 600 ;; esac
[ -s /run/slow ] && case "$*" in *"$(cat /run/slow)"*) sleep 3 ;; esac
exec "/usr/bin/${0##*/}" "$@"
"""
STATE = """
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools

node = Slurm(SlurmTools()).read_node_state("n6")
print(node.down, node.drain.text)
"""


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    tools = {f"{WRAPPED}/{tool}": WRAPPER for tool in ("scancel", "scontrol", "sinfo", "squeue")}
    spec = Spec(
        static_nodes="n[1-7]",
        cpus=2,
        controller=False,
        settings={"scheduler": {"bin_dir": WRAPPED}, "agent": {"shutdown_within": "10s"}},
        slurm_conf=("BatchStartTimeout=1", *MAILING["slurm_conf"]),
        files=MAILING["files"] | tools,
    )
    lab = start_module_lab(with_notices(spec, "azure"))
    has_reported(lab, *spec.static_names)
    return lab


@pytest.fixture
def lab(cluster):
    yield cluster
    clear_queue(cluster)


def started_on(lab, node, **options):
    with only(lab, node):
        jobs = [lab.submit(saver(log), *given) for log, given in options.items()]
        for log in options:
            reached(lab, log, "started 0")
    return jobs


def test_it_fetches_neither_the_queue_nor_the_other_nodes(lab):
    job, _ = started_on(lab, "n1", plain=(), task=("--array=4",))
    lab.submit("true", f"--dependency=afterok:{job}", "--array=1-500")
    calls = lab.host("n1").folder / "calls"
    lab.nodes()  # has slurmctld count the allocated CPUs, as a controller's pass does
    calls.write_text("")
    announce(lab, "n1", "preemption", 120)
    for log in ("plain", "task"):
        reached(lab, log, "started 1")
    lab.nodes()
    lab.sleep(10)
    made = [line.split() for line in calls.read_text().splitlines()]
    named = [[word for word in call if word.startswith("--jobs=")] for call in made if call[0] == "squeue"]
    assert len(named) > 5
    assert all(len(words) == 1 and words[0].removeprefix("--jobs=").isdecimal() for words in named), named
    assert [call for call in made if "nodes" in call] == []


def test_a_job_that_runs_nothing_on_the_node_is_found_all_the_same(lab):
    with only(lab, "n4", "n5"):
        wide = lab.submit(saver("wide"), "--nodes=2")
        reached(lab, "wide", "started 0")
    started_on(lab, "n5", beside=())
    announce(lab, "n5", "preemption", 120)
    lab.wait_until("it is requeued", lambda: lab.job(wide).restarts == 1)
    assert (story(lab, "wide")[:3], successes(lab, wide)) == (ONE_RERUN[:3], 0)


def test_a_node_that_is_down_reads_so_though_its_old_job_is_still_counted(lab):
    started_on(lab, "n6", counted=())
    lab.nodes()
    read = 'scontrol update nodename=n6 state=down reason=mine; python -c "$0"'
    assert lab.run("sh", "-c", read, STATE).stdout == "True mine\n"


def test_one_jobs_call_that_hangs_delays_no_other_job(lab):
    slow, _ = started_on(lab, "n2", slow=(), quick=())
    lab.run("tee", "/run/hang", input=f"--jobs={slow}", host="n2")
    announce(lab, "n2", "preemption", 120)
    reached(lab, "quick", "started 1")
    assert (story(lab, "quick"), lab.job(slow).state, lab.job(slow).restarts) == (ONE_RERUN, "RUNNING", 0)
    reached(lab, "slow", "saved 0")  # going by its script alone
    lab.run("rm", "/run/hang", host="n2")
    reached(lab, "slow", "started 1")
    assert (story(lab, "slow"), successes(lab, slow)) == (ONE_RERUN, 0)


def test_a_job_is_not_warned_before_it_has_been_read_though_its_signal_is_known(lab):
    (job,) = started_on(lab, "n7", brief=("--time=2",))
    lab.run("tee", "/run/slow", input="RestartCnt", host="n7")
    announce(lab, "n7", "preemption", 150)
    lab.wait_until("the node is closed", lambda: drained_for(lab, "n7"))
    lab.sleep(8)
    assert (story(lab, "brief"), lab.job(job).state) == (["started 0"], "RUNNING")  # it is left to finish


@pytest.mark.parametrize(("node", "then"), [("n3", "its gatekeeper"), ("n4", "Slurm alone")])
def test_a_shutdown_that_reaches_no_slurmctld_leaves_no_daemon_to_report_the_exit(lab, node, then):
    log = f"down-{node}"
    (job,) = started_on(lab, node, **{log: ()})
    kill_agent(lab, node)
    lab.slurmctld.stop()
    try:
        lab.run("sh", "-c", "nodetender agent --at-shutdown 2>/run/host/shutdown.log >&2", host=node)
        assert (story(lab, log), processes_on(lab, node, "slurmstepd:")) == (ONE_RERUN[:3], [])
        if then == "Slurm alone":
            lab.wait_until("it runs", lambda: processes_on(lab, node, "nodetender.cli.gatekeeper"))[0].kill()
    finally:
        lab.slurmctld.start()
    if then == "Slurm alone":
        # slurmctld misses no job within BatchStartTimeout and MessageTimeout of its own start. Left to
        # itself, it asks for the next registration after half an hour.
        lab.sleep(13)
        assert (lab.job(job).state, lab.job(job).restarts) == ("RUNNING", 0)
        processes_on(lab, node, "slurmd")[0].send_signal(signal.SIGHUP)
    lab.wait_until("it is requeued", lambda: lab.job(job).restarts == 1)
    assert (successes(lab, job), stopped_processes(lab, node)) == (0, [])
