"""A spot node is preempted under a job that can save its work, and its next node is simply switched off."""

from collections.abc import Callable

from nodetender_lab.notices import with_notices
from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.stage import Stage, expect
from nodetender_lab.work import Mark, Work, marks

LOG = "training"
TRAINING = Work(3600, log=LOG, saves_on="USR1", save_seconds=6, exit_code_after_saving=0)


def play(stage: Stage) -> None:
    job = stage.submit(f"#SBATCH --signal=B:USR1@60\n{TRAINING.script}")
    dependent = stage.submit(Work(log="dependent").script, f"--dependency=afterok:{job}")
    stage.say(f"Job {job} saves its work on USR1 and then exits 0. Job {dependent} waits for it to succeed.")
    first = _wait_for(stage, "started", 0)

    stage.say(f"The cloud gives {first.node} two minutes' notice.")
    second = _lose_node(stage, "notice", first, job, dependent)
    stage.say(f"{second.node} is told to power off, with no notice at all.")
    _lose_node(stage, "shutdown", second, job, dependent)

    expect(stage.job(job).restarts == 2, f"two interruptions gave {stage.job(job).restarts} restarts")
    waiting = stage.job(dependent)
    expect(not stage.read("dependent"), "the dependent job ran on half-finished work")
    expect(waiting.state == "PENDING" and "Never" not in waiting.reason, f"the dependent job is {waiting}")
    stage.say(f"Job {job} has twice exited 0, and Slurm heard of neither: job {dependent} was never touched.")

    stage.wait_until("only the third instance is left", lambda: len(stage.cloud.alive()) == 1)
    reasons = stage.wait_until("the history has both ends", lambda: _end_reasons(stage))
    expect("preemption" in reasons[first.node], f"the history has these ends: {reasons}")
    stage.say(f"The history says of {first.node}: {reasons[first.node]}.")


def _lose_node(stage: Stage, fault: str, run: Mark, job: str, dependent: str) -> Mark:
    def watch() -> None:
        states = {each.id: each for each in stage.jobs()}
        expect(not states[job].finished, f"job {job} is {states[job].state} with its work half done")
        expect("Held" not in states[dependent].reason, f"job {dependent} is held")

    began = stage.now()
    stage.inject(fault, run.node)
    warned = _wait_for(stage, "warned", run.run, watch)
    stage.say(f"The job got its USR1 after {warned.at - began:.1f} s, with its exit gate closed.")
    saved, again = _wait_for(stage, "saved", run.run, watch), _wait_for(stage, "started", run.run + 1, watch)
    stage.say(
        f"It was requeued while running, and runs on {again.node} {again.at - saved.at:.1f} s after it saved."
    )
    return again


def _wait_for(stage: Stage, event: str, run: int, watch: Callable[[], None] = lambda: None) -> Mark:
    def find() -> Mark | None:
        watch()
        return next((mark for mark in marks(stage.read(LOG), event) if mark.run == run), None)

    return stage.wait_until(f"run {run + 1} of the job has {event}", find, 90)


def _end_reasons(stage: Stage) -> dict[str, str] | None:
    ended = [row for row in stage.history() if row["ended_at"]]
    oldest_last = sorted(ended, key=lambda row: row["launched_at"], reverse=True)
    return {row["node"]: row["end_reason"] for row in oldest_last} if len(ended) == 2 else None


SCENARIO = Scenario(
    name="silent-shutdown",
    title="A node is taken away, and its jobs are not told",
    spec=with_notices(Spec(pools=(Pool("spot", "sp-[1-4]"),), boot_delay=2)),
    play=play,
)
