"""Job repair on real Slurm, where summer time ends, accounts are kept, or no node can launch a job."""

import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work

pytestmark = pytest.mark.lengthy

READ_TIMES = """
import sys
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools

slurm = Slurm(SlurmTools())
view = slurm.read()
node, job = view.nodes["n1"], view.jobs[sys.argv[1]]
from_sinfo = slurm.read_node_state("n1").drain.since
print(view.started_at, node.booted_at, node.drain.since, from_sinfo, job.submitted_at, job.started_at)
"""


def zone_whose_summer_ends_in(minutes):
    """For an hour on either side of that moment, each local time comes twice."""
    end = datetime.now(UTC) + timedelta(hours=2, minutes=minutes)
    day = end.timetuple().tm_yday - 1
    return f"CET-1CEST,{(day - 100) % 365}/2,{day}/{end:%H:%M}"


def running(lab, job, run, timeout=60):
    def seen():
        view = lab.job(job)
        return view if (view.state, view.restarts) == ("RUNNING", run) else None

    return lab.wait_until(f"job {job} runs", seen, timeout)


def test_no_time_is_an_hour_off_while_summer_time_ends(start_lab):
    began, zones = int(time.time()), [zone_whose_summer_ends_in(30), zone_whose_summer_ends_in(-30)]
    spec = Spec(pools=(Pool("sp", "sp[1-3]"),), static_nodes="n1", controller=False)
    lab = start_lab(spec)
    lab.slurmctld.stop()
    lab.slurmctld.environment["TZ"] = zones[0]
    lab.slurmctld.start()
    job = lab.submit(Work(600).script, "--partition=sp")
    lab.run("scontrol", "update", "nodename=n1", "state=drain", "reason=bad DIMM")
    for run, zone in enumerate(zones):
        lab.controller.environment["TZ"] = zone
        lab.controller.start()
        node = running(lab, job, run).nodes[0]
        lab.sleep(2)  # the controller has to see it run
        lab.inject("power-cut", node)
        running(lab, job, run + 1, 40)  # Slurm alone takes two minutes
        lab.controller.stop()
        times = lab.run("env", f"TZ={zone}", sys.executable, "-c", READ_TIMES, job).stdout.split()
        assert len(times) == 6
        assert all(began - 60 <= float(each) <= time.time() for each in times), (began, times)


def test_accounting_keeps_the_first_run_of_a_job_that_was_cured(start_lab):
    lines = (
        "GresTypes=gpu",
        "SelectTypeParameters=CR_CPU_Memory",
        "SchedulerParameters=batch_sched_delay=0,sched_interval=2",
    )
    settings = {"interval": "1s", "repairs": {"drains": "off"}}
    lab = start_lab(Spec(static_nodes="n[1-2]", cpus=2, accounting=True, slurm_conf=lines, settings=settings))
    job = lab.submit(Work(600).script, "--exclusive", "--cpus-per-task=1")

    def rows():
        fields = "--format=state,start,nodelist,alloccpus,account,elapsedraw"
        listed = lab.run("sacct", "--allocations", "--duplicates", "-nP", f"--jobs={job}", fields).stdout
        return [line.split("|") for line in listed.splitlines()]

    def rows_once_it_runs(count):
        return lab.wait_until(
            "accounting has it", lambda: len(seen := rows()) == count and seen[-1][0] == "RUNNING" and seen
        )

    [(_, start, node, *_)] = rows_once_it_runs(1)
    lab.sleep(2)
    lab.inject("botched-reclaim", node)
    lab.run("scontrol", "update", f"nodename={node}", "state=down", "reason=off")  # or the delay would stand
    first, second = rows_once_it_runs(2)
    assert first[:5] == ["REQUEUED", start, node, "2", "research"]
    assert int(first[5]) >= 2
    assert second[2] != node
    cured = "cancel-and-requeue" in [event["action"] for event in lab.events()]
    assert cured == (lab.release.series == "22.05")


def test_a_job_that_no_node_could_launch_runs_once_another_has(start_lab):
    spec = Spec(
        static_nodes="n1", slurm_conf=("SchedulerParameters=sched_interval=2",), settings={"interval": "1s"}
    )
    lab = start_lab(spec)
    lab.run("mount", "--bind", "/bin/false", "/usr/sbin/slurmstepd", host="n1")
    job, began = lab.submit("true"), lab.now()
    lab.wait_until("a person is told", lambda: any(event["needs_person"] for event in lab.events()), 120)
    assert lab.job(job).restarts == 4
    assert lab.now() - began > 45

    lab.run("umount", "/usr/sbin/slurmstepd", host="n1")
    lab.sleep(2)  # Slurm's times are whole seconds
    other = lab.submit("true")
    lab.wait_until("another job has run", lambda: lab.job(other).state == "COMPLETED")
    lab.wait_until("the job has run", lambda: lab.job(job).state == "COMPLETED", 30)
