"""An array's waiting tasks are read as groups, and calls on them hit those tasks alone."""

import time

import pytest

from nodetender.model.calls import Hold, Move, NoteInterruption, Release, Requeue, StartNow
from nodetender.model.jobs import Holder, Moved, Phase
from nodetender.model.ports import OVERTAKEN
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender_lab.spec import Spec
from tests.cluster.test_job_calls import LATER, HeadTools, jobs, perform

STATIC = "--partition=static"


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    lines = (
        "MaxArraySize=100001",
        "MaxJobCount=200000",
        "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0",
        "PartitionName=other Nodes=st1",
    )
    return start_module_lab(Spec(static_nodes="st1", slurm_conf=lines, prolog=False, controller=False))


@pytest.fixture
def lab(module_lab):
    yield module_lab
    module_lab.run("scancel", "--user=user1")


def listed(lab, array):
    """By what follows the array's id."""
    return {job.id.partition("_")[2]: job for job in jobs(lab).values() if job.array == array}


def each_task(lab, array, tasks, field):
    named = ",".join(f"{array}_{task}" for task in tasks)
    shown = lab.run("squeue", "-h", "--array", f"--jobs={named}", f"--Format=ArrayTaskID:|,{field}:").stdout
    return {int(task): text for task, _, text in (line.partition("|") for line in shown.splitlines())}


def test_a_large_throttled_array_is_one_job_that_can_be_held_and_released_whole(lab):
    array = lab.submit("true", STATIC, LATER, "--array=1-100000%5")
    lab.run("scontrol", "update", f"jobid={array}", "priority=777")
    (group,) = listed(lab, array).values()
    assert (group.id, group.size) == (f"{array}_[1-100000]", 100_000)
    assert perform(lab, Hold(group, "n1", time.time() + 100)) == [None]
    (held,) = Slurm(HeadTools(lab)).read_held()
    assert (held.id, held.holder) == (group.id, Holder.US)
    assert perform(lab, Release(held, "n1")) == [None]
    assert listed(lab, array) == {"[1-100000]": group}


@pytest.mark.parametrize("tasks", [range(1, 100, 2), [n * n for n in range(40)]], ids=["steps", "long"])
def test_tasks_in_steps_or_in_a_list_too_long_for_squeue_are_all_there_and_take_calls(lab, tasks):
    array = lab.submit("true", STATIC, LATER, f"--array={','.join(map(str, tasks))}")
    lab.run("scontrol", "update", f"jobid={array}", "priority=777")
    groups = listed(lab, array).values()
    assert [task for group in groups for task in group.tasks] == list(tasks)
    assert set(perform(lab, *(Hold(group, "n1", time.time() + 100) for group in groups))) == {None}
    assert each_task(lab, array, tasks, "Reason") == dict.fromkeys(tasks, "JobHeldUser")
    assert set(perform(lab, *(Release(job, "n1") for job in listed(lab, array).values()))) == {None}
    assert each_task(lab, array, tasks, "PriorityLong") == dict.fromkeys(tasks, "777")


def test_every_task_of_a_dependent_array_in_steps_is_held_for_an_evacuation(lab):
    job = lab.submit("true", STATIC, LATER)
    array = lab.submit("true", STATIC, f"--dependency=afterok:{job}", "--array=1-19:2")
    (dependents,) = Slurm(HeadTools(lab)).read_dependents([[jobs(lab)[job]]], 10)
    assert perform(lab, *(Hold(task, "n1", time.time() + 100) for task in dependents)) == [None] * 10
    assert each_task(lab, array, range(1, 20, 2), "PriorityLong") == dict.fromkeys(range(1, 20, 2), "0")
    assert Slurm(HeadTools(lab)).read_dependents([[jobs(lab)[job]]], 9) == [None]


def test_a_requeued_task_is_not_lost_among_those_that_never_started(lab):
    array = lab.submit("sleep 600", STATIC, "--exclusive", "--array=1-50")
    lab.wait_until("a task runs", lambda: jobs(lab)[f"{array}_1"].phase is Phase.RUNNING)
    assert perform(lab, Requeue(jobs(lab)[f"{array}_1"])) == [None]
    lab.wait_until("the next runs", lambda: jobs(lab)[f"{array}_2"].phase is Phase.RUNNING)
    found = listed(lab, array)
    assert sorted(found) == ["1", "2", "[3-50]"]
    assert (found["1"].restarts, found["1"].in_requeue_delay, found["[3-50]"].restarts) == (1, True, 0)
    assert perform(lab, StartNow(found["1"]), StartNow(found["[3-50]"])) == [None, None]
    assert sorted(listed(lab, array)) == ["1", "2", "[3-50]"]
    assert not listed(lab, array)["1"].in_requeue_delay


def test_a_task_that_a_person_holds_stays_held_when_its_group_is_released(lab):
    array = lab.submit("true", STATIC, LATER, "--array=1-6")
    perform(lab, Hold(listed(lab, array)["[1-6]"], "n1", time.time() + 100))
    stale = listed(lab, array)["[1-6]"]
    lab.run("scontrol", "hold", f"{array}_3")
    assert perform(lab, Release(stale, "n1")) == [OVERTAKEN]
    found = listed(lab, array)
    assert {id: job.holder for id, job in found.items()} == {"[1,2,4,5,6]": Holder.US, "3": Holder.OTHER}
    assert perform(lab, *(Release(job, "n1") for job in found.values())) == [None, None]
    priorities = each_task(lab, array, range(1, 7), "PriorityLong")
    assert [task for task, priority in priorities.items() if priority == "0"] == [3]


def test_one_task_of_a_group_is_moved_or_noted_alone(lab):
    array = lab.submit("true", STATIC, LATER, "--array=1-40")
    first, second = (jobs(lab)[f"{array}_{task}"] for task in (1, 2))
    assert perform(lab, Move(first, ("other",), "test"), NoteInterruption(second, 0, "test")) == [None, None]
    facts = {
        id: (job.partitions, job.moved, job.interruptions.count) for id, job in listed(lab, array).items()
    }
    assert facts == {
        "1": (("other",), Moved(("static",), ("other",), "test"), 0),
        "2": (("static",), None, 1),
        "[3-40]": (("static",), None, 0),
    }


def test_an_arrays_tasks_are_listed_again_only_when_its_row_may_hide_one(lab):
    array, listings = lab.submit("true", STATIC, LATER, "--array=1-50"), []
    tools = HeadTools(lab, lambda *command: listings.extend(word for word in command if word == "--array"))
    tools.elapsed = lambda: 0
    slurm = Slurm(tools)

    def ids():
        return sorted(job.id.partition("_")[2] for job in slurm.read().jobs.values() if job.array == array)

    assert ids() == ids() == ["[1-50]"]
    lab.run("scancel", f"{array}_1")
    assert ("[2-50]" in ids(), len(listings)) == (True, 1)
    lab.run("scontrol", "update", f"jobid={array}_2", "comment=unseen")
    tools.elapsed = lambda: 60
    assert {"2", "[3-50]"} <= set(ids())


def test_a_hold_on_one_task_is_seen_at_the_next_read(lab):
    array, slurm = lab.submit("true", STATIC, LATER, "--array=1-50"), Slurm(HeadTools(lab))
    slurm.read()
    lab.run("scontrol", "hold", f"{array}_7")
    assert [job.id for job in slurm.read().jobs.values() if job.held] == [f"{array}_7"]


def test_hundreds_of_tasks_with_records_of_their_own_are_each_listed(lab):
    array = lab.submit("true", STATIC, LATER, "--array=1-400")
    lab.run("scontrol", "hold", f"{array}_[1-350]")
    held = {id: job.held for id, job in listed(lab, array).items()}
    assert held == {**{str(task): True for task in range(1, 351)}, "[351-400]": False}


def test_why_counts_an_arrays_tasks_and_knows_each(lab):
    array = lab.submit("true", STATIC, LATER, "--array=1-2000")
    assert "has 2,000 parts: 2,000 PENDING" in lab.run("nodetender", "why", array).stdout
    assert f"Job {array}_77 of user1 is PENDING" in lab.run("nodetender", "why", f"{array}_77").stdout
