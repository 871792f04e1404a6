"""A later read pays only for what has changed, and gives what a first one would."""

from hypothesis import given
from hypothesis import strategies as st

from nodetender.model.jobs import Job, JobsById, PastRun, Phase
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.arrays import TaskGroups
from tests.slurm.canned import CannedTools, job_row, node_record

REQUEUED = {"RestartCnt": "1", "SubmitTime": "990", "EligibleTime": "1111", "Reason": "BeginTime"}


def test_a_row_that_has_not_changed_gives_the_very_same_job():
    tools = CannedTools([node_record("n1")], [job_row("1", "n1"), job_row("2")])
    slurm = Slurm(tools)
    before = slurm.read().jobs
    tools.jobs[1]["PriorityLong"] = "6"
    after = slurm.read().jobs
    assert after["1"] is before["1"]
    assert after["2"].priority == 6


def test_a_delay_ends_and_begins_again_with_the_clock_though_the_row_stays():
    tools = CannedTools([node_record("n1")], [job_row("1", **REQUEUED)])
    slurm, seen = Slurm(tools), []
    for tools.time in (1000, 1110, 1111, 1200, 1100):
        job = slurm.read().jobs["1"]
        assert job == Slurm(tools).read().jobs["1"]
        seen.append(job.in_requeue_delay)
    assert seen == [True, True, False, False, True]


def test_a_past_run_is_remembered_until_the_job_runs_again_or_is_forgotten():
    tools = CannedTools([node_record("n1")], [])
    slurm = Slurm(tools)

    def past_runs(*rows):
        tools.jobs = rows
        return [job.past_run for job in slurm.read().jobs.values()]

    run, requeued = PastRun(("n1",), 910), job_row("1", **REQUEUED)
    assert past_runs(job_row("1", "n1")) == [None]
    assert past_runs(requeued) == past_runs(requeued) == [run]
    assert past_runs(job_row("1", "n1", RestartCnt="1")) == [None]
    assert past_runs() == []
    assert past_runs(requeued | {"RestartCnt": "2"}) == [None]


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(1, 90), st.integers(1, 3)), max_size=5))
def test_groups_hold_each_task_once_and_each_is_found_by_its_own_id(ranges):
    tasks = sorted({task for start, length, step in ranges for task in range(start, start + length, step)})
    groups = TaskGroups().of({Job("7_*", Phase.PENDING, "PENDING", array="7"): tasks})["7_*"]
    jobs = JobsById({job.id: job for job in groups})
    assert sum(job.size for job in jobs.values()) == len(tasks)
    assert [task for task in range(500) if f"7_{task}" in jobs] == tasks
    assert all(jobs[f"7_{task}"].id == jobs.get(f"7_{task}").id == f"7_{task}" for task in tasks[:3])
    assert (jobs.get("7"), jobs.get("8_1")) == (None, None)
