"""A requeued job that Slurm holds for ever, and one that keeps losing its spot node."""

from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.stage import JobView, Stage, expect
from nodetender_lab.work import Work, marks

CURE_SECONDS = 30
INTERRUPTIONS = 2

_SCHEDULING_SECONDS = 5
_CHECK_SECONDS = 32  # slurmctld checks time limits every 30 s
_IMITATION = "x\nJobId=1 JobState=PENDING Reason=BadConstraints Priority=0 Restarts=1"


def play(stage: Stage) -> None:
    _cure_a_stuck_job(stage)
    _fall_back(stage)


def _cure_a_stuck_job(stage: Stage) -> None:
    work = Work(600, rerun_seconds=1, log="stuck").script
    job = stage.submit(work, "--exclusive", "--cpus-per-task=1")
    node = _running(stage, job, 0).nodes[0]
    held = stage.submit(Work().script, "--hold", f"--job-name={_IMITATION}")
    stage.controller.stop()
    stage.say(f"Job {job} runs on {node}. While nodetender is stopped, a script botches that node's reclaim.")
    stage.inject("botched-reclaim", node)
    stage.wait_until("the job is requeued", lambda: stage.job(job).state == "PENDING")
    if not _stalls(stage, job):
        stage.say("This Slurm is free of the bug that would wedge it. It has other ways to BadConstraints.")
        job = _stall_otherwise(stage, node)
    dependent = stage.submit(Work(log="dependent").script, f"--dependency=afterok:{job}")
    stage.say(f"Job {job} is PENDING (BadConstraints) at priority 0, and job {dependent} waits for it.")

    began = stage.now()
    stage.controller.start()
    stage.wait_until("the job runs again", lambda: _started_since(stage, job, began), CURE_SECONDS)
    stage.say(
        f"nodetender is back, and after {stage.now() - began:.0f} s job {job} runs again under its own id."
    )
    done = [event["action"] for event in stage.events() if event["job"] == job]
    expect("release" in done, f"job {job} started, but not through a cure: {done}")
    stage.wait_until("the dependent has run", lambda: stage.job(dependent).state == "COMPLETED", 90)
    expect(
        stage.job(job).state == "COMPLETED", f"the dependent ran while job {job} was {stage.job(job).state}"
    )
    expect(stage.job(held).reason == "JobHeldUser", f"the held job was touched: {stage.job(held)}")
    stage.say(f"Its dependent followed. Job {held}, whose name only mimics the fault, is still held.")


def _stalls(stage: Stage, job: str) -> bool:
    """Slurm takes a scheduling pass to say so."""
    for _ in range(10):
        if stage.job(job).reason == "BadConstraints":
            return True
        stage.sleep(0.5)
    return False


def _stall_otherwise(stage: Stage, reclaimed: str) -> str:
    """After its own start, and after a node has powered down, slurmctld's next check frees stalled jobs."""
    stage.wait_until(f"{reclaimed} is off", lambda: "POWERED_DOWN" in stage.node(reclaimed).flags, 90)
    checked_at = stage.now() + _CHECK_SECONDS
    stage.controller.start()
    job = stage.submit(Work(600, rerun_seconds=1, log="stuck").script, "--nodelist=sp4")
    _running(stage, job, 0)
    stage.controller.stop()
    stage.sleep(max(checked_at - stage.now(), 0))
    stage.say(f"Job {job} asks for sp4, and is requeued while that node is briefly out of its partition.")
    stage.inject("repartition", "sp4")
    stage.sleep(_SCHEDULING_SECONDS + 1)
    expect(stage.job(job).reason == "BadConstraints", f"Slurm has not held the job: {stage.job(job)}")
    return job


def _started_since(stage: Stage, job: str, moment: float) -> bool:
    started = any(mark.at > moment for mark in marks(stage.read("stuck"), "started"))
    return started and stage.job(job).state in ("RUNNING", "COMPLETING", "COMPLETED")


def _fall_back(stage: Stage) -> None:
    job = stage.submit(Work(600).script)
    for run in range(INTERRUPTIONS):
        seen = _running(stage, job, run)
        expect(seen.partition == "sp", f"job {job} left the spot nodes after {run} interruptions")
        stage.say(f"Job {job} runs on the spot node {seen.nodes[0]}, which is preempted.")
        stage.inject("power-cut", seen.nodes[0])
    seen = _running(stage, job, INTERRUPTIONS)
    expect(
        seen.partition == "od", f"after {INTERRUPTIONS} interruptions job {job} is still in {seen.partition}"
    )
    stage.say(
        f"After {INTERRUPTIONS} interruptions it was moved, and runs on the on-demand node {seen.nodes[0]}."
    )


def _running(stage: Stage, job: str, run: int) -> JobView:
    def running() -> JobView | None:
        seen = stage.job(job)
        return seen if seen.state == "RUNNING" and seen.restarts == run else None

    return stage.wait_until(f"job {job} runs", running)


SCENARIO = Scenario(
    name="stuck-requeue",
    title="A requeued job waits for ever, or keeps losing its node",
    spec=Spec(
        pools=(Pool("sp", "sp[1-4]"), Pool("od", "od[1-2]")),
        cpus=2,
        slurm_conf=(
            "GresTypes=gpu",
            "SelectTypeParameters=CR_CPU_Memory",
            f"SchedulerParameters=sched_interval={_SCHEDULING_SECONDS}",
        ),
        settings={
            "interval": "2s",
            "jobs": {"fallback": {"sp": "od"}, "fallback_after_interruptions": INTERRUPTIONS},
        },
    ),
    play=play,
)
