"""The calls on jobs, one at a time, on real Slurm with no controller."""

import time
from dataclasses import replace

import pytest

from nodetender.model.calls import Hold, Move, NoteInterruption, Release, Requeue, Rerun, Resubmit, Unstall
from nodetender.model.jobs import Holder, Phase, Stall, dependents_of
from nodetender.model.ports import OVERTAKEN, Declined, SchedulerError
from nodetender.programs import Finished
from nodetender.rules.stuck_jobs import expired_holds
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender_lab.spec import Pool, Spec

LATER = "--begin=now+1hour"


class HeadTools(SlurmTools):
    """Runs Slurm's commands on the lab's head node. `before` is told of each one first."""

    def __init__(self, lab, before=lambda *command: None):
        self.lab, self.before = lab, before

    def attempt(self, tool, *arguments, timeout=None, stdin=""):
        self.before(tool, *arguments)
        done = self.lab.run("env", "SLURM_TIME_FORMAT=%s", tool, *arguments, check=False)
        return Finished(tool, done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    lines = (
        "GresTypes=gpu",
        "SelectTypeParameters=CR_CPU_Memory",
        "DefMemPerCPU=100",
        "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0",
        "NodeName=big1 State=CLOUD CPUs=8 RealMemory=8000 Gres=gpu:a100:2 Features=fast",
        "PartitionName=both Nodes=st1,big1",
        "PartitionName=big Nodes=big1",
        "PartitionName=short Nodes=od[1-2] MaxTime=10",
        "PartitionName=theirs Nodes=od[1-2] AllowGroups=root",
    )
    pools = (Pool("od", "od[1-2]"),)
    return start_module_lab(Spec(pools, "st1", cpus=2, slurm_conf=lines, prolog=False, controller=False))


@pytest.fixture
def lab(module_lab):
    yield module_lab
    module_lab.run("scancel", "--user=user1")


def jobs(lab):
    return Slurm(HeadTools(lab)).read().jobs


def perform(lab, *calls):
    return Slurm(HeadTools(lab)).perform(calls)


def waiting(lab, *options, **how):
    return jobs_of(lab, lab.submit("true", LATER, *options, **how))[0]


def jobs_of(lab, id):
    return [job for job in jobs(lab).values() if id in (job.id, job.array, job.leader)]


def again(lab, job):
    return jobs(lab)[job.id]


def in_phase(lab, id, phase):
    return lab.wait_until(f"job {id} is {phase}", lambda: (job := jobs(lab)[id]).phase is phase and job)


def unplaceable(lab):
    """BadConstraints as every release gives it, to a job whose own node has left the partition."""
    # slurmctld frees such jobs by itself just once, when it first tests time limits, 30 s after its start.
    lab.sleep(max(Slurm(HeadTools(lab)).read().started_at + 35 - lab.now(), 0))
    job = in_phase(lab, lab.submit("sleep 600", "--partition=both", "--nodelist=st1"), Phase.RUNNING)
    lab.inject("repartition", "st1")
    assert again(lab, job).stall is Stall.UNPLACEABLE
    return again(lab, job)


def test_a_hold_keeps_the_sites_comment_and_ends_with_its_last_claim(lab):
    job, comment = waiting(lab), 'site: "a|b"\n9|9|N/A|N/A|PENDING|'
    lab.run("scontrol", "update", f"jobid={job.id}", f"admincomment={comment}")
    until = int(time.time()) + 100
    assert perform(lab, Hold(job, "n1", until), Hold(job, "n2", until + 5)) == [None, None]
    assert (again(lab, job).holder, again(lab, job).held_until) == (Holder.US, until + 5)
    perform(lab, Release(job, "n2"))
    assert again(lab, job).held_until == until
    perform(lab, Release(job, "n1"))
    assert (again(lab, job).held, again(lab, job).annotation) == (False, comment)


def test_a_job_that_its_owner_holds_is_neither_marked_nor_released(lab):
    job = waiting(lab)
    lab.run("scontrol", "hold", job.id, user="user1")
    assert perform(lab, Hold(job, "n1", time.time() + 100), Release(job, "n1")) == [OVERTAKEN, None]
    assert (again(lab, job).holder, again(lab, job).annotation) == (Holder.OTHER, "")


def test_an_expired_hold_is_released_unless_an_administrator_took_it_over(lab):
    ours, taken = waiting(lab), waiting(lab)
    perform(lab, Hold(ours, "n1", time.time() - 2), Hold(taken, "n1", time.time() - 2))
    lab.run("scontrol", "hold", taken.id)
    assert perform(lab, *expired_holds(jobs(lab).values(), time.time())) == [None, None]
    assert [(again(lab, job).holder, again(lab, job).claims) for job in (ours, taken)] == [
        (None, ()),
        (Holder.OTHER, ()),
    ]


def test_one_task_or_component_is_held_without_its_siblings(lab):
    array, het = lab.submit("true", LATER, "--array=1-3"), lab.submit("true", LATER, ":", "--ntasks=1")
    chosen = [f"{array}_3", het]
    perform(lab, *(Hold(jobs(lab)[id], "n1", time.time() + 100) for id in chosen))
    assert {job.id for job in jobs_of(lab, array) + jobs_of(lab, het) if job.held or job.claims} == {*chosen}


def test_dependents_of_every_kind_are_found(lab):
    array = lab.submit("true", LATER, "--array=1-2", "--job-name=same")
    kinds = (f"afterok:{array}", f"afterany:{array}_1", f"aftercorr:{array}", "singleton")
    wanted = {lab.submit("true", f"--dependency={kind}", "--job-name=same") for kind in kinds}
    het = lab.submit("true", f"--dependency=afternotok:{array}_2?afterok:{array}_1", ":", "--ntasks=1")
    lab.submit("true", f"--dependency=afterok:{array}_2", f"--job-name=afterok:{array}")
    queue = jobs(lab)
    found = {job.id for job in dependents_of([queue[f"{array}_1"]], queue.values())}
    assert found == wanted | {job.id for job in jobs_of(lab, het)}


def test_a_requeue_hits_only_the_run_that_was_seen_and_is_noted_once(lab):
    job = in_phase(lab, lab.submit("sleep 600", "--partition=static"), Phase.RUNNING)
    assert perform(lab, Requeue(replace(job, restarts=7))) == [OVERTAKEN]
    for _ in range(2):
        perform(lab, NoteInterruption(job, 0, "spot notice"), Requeue(job))
    assert in_phase(lab, job.id, Phase.PENDING).restarts == 1
    seen = lab.run("scontrol", "show", "job", job.id, user="user1").stdout
    assert "nodetender:interrupted=1x,last-run=1,why=spot-notice" in seen


def test_a_job_cancelled_even_after_our_last_look_stays_cancelled(lab):
    job = in_phase(lab, lab.submit("sleep 600", "--partition=static"), Phase.RUNNING)
    tools = HeadTools(lab, lambda *command: "requeue" in command and lab.run("scancel", job.id, user="user1"))
    Slurm(tools).perform([Requeue(job)])
    ended = in_phase(lab, job.id, Phase.ENDED)
    assert perform(lab, Rerun(ended)) == [OVERTAKEN]
    assert (again(lab, job).cancelled, again(lab, job).restarts) == (True, 0)


def test_a_resubmission_yields_to_an_owner_who_cancels_first(lab):
    job = unplaceable(lab)
    tools = HeadTools(lab, lambda tool, *_: tool == "scancel" and lab.run("scancel", job.id, user="user1"))
    assert Slurm(tools).perform([Resubmit(job)]) == [OVERTAKEN]
    in_phase(lab, job.id, Phase.ENDED)
    assert perform(lab, Resubmit(job)) == [OVERTAKEN]
    assert (again(lab, job).cancelled, again(lab, job).restarts) == (True, 1)


@pytest.mark.parametrize("starts", [False, True])
def test_a_resubmission_that_was_cut_off_half_way_is_finished(lab, starts):
    """Any update frees a stalled job, our mark too, so it can start before it is cancelled."""

    def cut_off(*command):
        if starts and "scancel" in command:
            in_phase(lab, job.id, Phase.RUNNING)
        if "requeue" in command:
            raise SchedulerError("cut off")

    job = unplaceable(lab)
    assert Slurm(HeadTools(lab, cut_off)).perform([Resubmit(job)]) == ["cut off"]
    assert in_phase(lab, job.id, Phase.ENDED).cancelled_by_us
    assert perform(lab, Resubmit(again(lab, job))) == [None]
    job = again(lab, job)
    assert (job.phase, job.held, job.annotation) == (Phase.PENDING, False, "")


def test_a_job_that_starts_just_before_our_cancellation_is_requeued_all_the_same(lab):
    job = unplaceable(lab)
    tools = HeadTools(lab, lambda tool, *_: tool == "scancel" and in_phase(lab, job.id, Phase.RUNNING))
    assert Slurm(tools).perform([Resubmit(job)]) == [None]
    job = in_phase(lab, job.id, Phase.PENDING)
    assert (job.restarts, job.held, job.annotation) == (2, False, "")


@pytest.mark.parametrize("administrator_holds", [False, True])
def test_a_resubmission_cut_off_after_its_requeue_leaves_no_hold_but_a_persons(lab, administrator_holds):
    def cut_off(*command):
        if "requeue" in command or since_requeue:
            since_requeue.append(command)
        if len(since_requeue) > 1:
            raise SchedulerError("cut off")

    job, since_requeue = unplaceable(lab), []
    assert Slurm(HeadTools(lab, cut_off)).perform([Resubmit(job)]) == ["cut off"]
    assert in_phase(lab, job.id, Phase.PENDING).restarts == 2
    if administrator_holds:
        lab.run("scontrol", "hold", job.id)
        for _ in range(2):
            perform(lab, Unstall(again(lab, job)))
    assert again(lab, job).holder is (Holder.OTHER if administrator_holds else None)


def test_a_stalled_job_is_judged_once_and_not_kept_off_the_node_that_it_needs(lab):
    job, commands = unplaceable(lab), []
    slurm = Slurm(HeadTools(lab, lambda *command: commands.append(command)))
    assert slurm.read().jobs[job.id].misfit == ""
    commands.clear()
    slurm.read()
    assert len(commands) == 2
    assert perform(lab, Unstall(job, ("st1",))) == [None]
    assert lab.run("squeue", "--noheader", f"--jobs={job.id}", "--format=%x").stdout.strip() == ""


@pytest.mark.parametrize(
    ("options", "destination", "ground"),
    [
        (["--comment=x\nno-fallback please"], "od", "opted out"),
        ([], "theirs", "may not use"),
        (["--time=60"], "short", "MaxTime"),
        (["--cpus-per-task=4"], "od", "4 CPUs"),
        (["--nodes=1", "--ntasks=4"], "od", "4 CPUs"),
        (["--mem=4G"], "od", "4,096 MB"),
        (["--cpus-per-task=2", "--mem-per-cpu=800"], "od", "1,600 MB"),
        (["--gres=gpu:a100:1"], "od", "gpu"),
        (["--gpus=1"], "od", "gpu"),
        (["--constraint=fast"], "od", "features"),
        (["--nodelist=big1"], "od", "big1"),
        (["--exclude=od[1-2]"], "od", "exclude"),
        ([], "nowhere", "no partition"),
    ],
)
def test_a_job_is_not_moved_where_it_may_not_or_cannot_run(lab, options, destination, ground):
    job = waiting(lab, "--partition=big", *options)
    [error] = perform(lab, Move(job, (destination,), "no capacity"))
    assert isinstance(error, Declined)
    assert ground in error
    assert (again(lab, job).partitions, again(lab, job).annotation) == (("big",), "")


def test_jobs_that_fit_are_moved_and_say_so(lab):
    theirs = waiting(lab, "--partition=big", "--cpus-per-task=2", user="root")
    brief = waiting(lab, "--partition=big", "--time=5", "--mem=0")
    moves = Move(theirs, ("theirs",), "no capacity"), Move(brief, ("short",), "2 interruptions")
    assert perform(lab, *moves) == [None, None]
    assert [again(lab, job).partitions for job in (theirs, brief)] == [("theirs",), ("short",)]
    assert again(lab, brief).annotation == "nodetender:moved=big>short,why=2-interruptions"
