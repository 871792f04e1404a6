"""One node fails every job at once, so it is always free, and takes the next. Slurm sees nothing wrong."""

from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Spec
from nodetender_lab.stage import Stage, expect
from nodetender_lab.work import Work

MOST_FAILED = 20
USERS = ("user1", "user2")


def play(stage: Stage) -> None:
    stage.say("Two users submit broken scripts, which die on every node.")
    broken = [stage.submit(Work(exit_code=1).script, user=user) for _ in range(6) for user in USERS]
    stage.wait_until("they have failed", lambda: all(job.finished for job in stage.jobs()))
    stage.sleep(5)
    expect(all(node.idle for node in stage.nodes()), "broken scripts cost a node")
    stage.say(f"All {len(broken)} failed, and every node still serves.")

    # Until they are forgotten, those failures speak against these users' scripts rather than against a node.
    stage.wait_until("Slurm has forgotten them", lambda: not stage.jobs(), 120)
    stage.inject("black-hole", "n3")
    stage.say("Now n3 goes bad, and the same users submit sound jobs, one a second.")
    jobs: list[str] = []
    while "DRAIN" not in stage.node("n3").flags:
        expect(len(jobs) < 2 * MOST_FAILED, "n3 was never drained")
        began = stage.now()
        jobs.append(stage.submit(Work(600).script, user=USERS[len(jobs) % 2]))
        stage.sleep(max(began + 1 - stage.now(), 0))

    def victims() -> set[str]:
        return {each["target"] for each in stage.events() if each["action"] == "victim"}

    def all_are_queued() -> bool:
        again = {job.id for job in stage.jobs() if job.restarts and not job.finished}
        return bool(again) and again == victims() and not any(job.finished for job in stage.jobs())

    stage.wait_until("its victims are queued again", all_are_queued)
    expect(len(victims()) < MOST_FAILED, f"it failed {len(victims())} jobs")
    stage.say(
        f"It had failed {len(victims())} jobs, and they are queued again. Slurm alone lets it fail them all."
    )


SCENARIO = Scenario(
    name="black-hole",
    title="A node fails every job at once, and would eat the queue",
    spec=Spec(
        static_nodes="n[1-3]",
        cpus=2,
        slurm_conf=("SchedulerParameters=batch_sched_delay=0,sched_interval=1", "MinJobAge=30"),
        settings={"interval": "2s", "repairs": {"black_holes": "act"}, "health": {"requeue_victims": 50}},
    ),
    play=play,
)
