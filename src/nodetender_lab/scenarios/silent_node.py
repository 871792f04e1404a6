"""A server hangs under a job, on a cluster with no cloud. Nothing announces it."""

from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Spec
from nodetender_lab.stage import Stage, expect
from nodetender_lab.work import Mark, Work, marks

AFTER = 15
LOG = "simulation"


def play(stage: Stage) -> None:
    job = stage.submit(Work(3600, log=LOG).script)
    first = _start_of(stage, 0)
    stage.sleep(3)
    stage.say(f"Job {job} runs on {first.node}, whose network fails for 5 s. A node is given {AFTER} s here.")
    stage.inject("unplug", first.node)
    stage.sleep(5)
    stage.inject("plug-in", first.node)
    stage.sleep(4)
    expect(stage.job(job).restarts == 0, "a blip cost the job its node")

    stage.say(f"That harmed nothing. Now {first.node} hangs, and its BMC says that it is on.")
    hung_at = stage.now()
    stage.inject("crash", first.node)
    second = _start_of(stage, 1)
    done = [each["action"] for each in stage.events() if each["outcome"] == "done"]
    expect(done[:2] == ["fence", "down"], f"it must be switched off before it is marked down: {done}")
    expect(second.at - hung_at >= AFTER, "it was given up too soon")
    took = second.at - hung_at
    stage.say(f"The job runs on {second.node} {took:.0f} s after the hang. Slurm alone takes minutes.")

    stage.wait_until(f"{first.node} is in service", lambda: stage.node(first.node).idle, 120)
    stage.say(f"{first.node} was switched on, inspected and checked, and is back in service.")


def _start_of(stage: Stage, run: int) -> Mark:
    def find() -> Mark | None:
        return next((mark for mark in marks(stage.read(LOG), "started") if mark.run == run), None)

    return stage.wait_until(f"run {run + 1} of the job has started", find, AFTER + 60)


SCENARIO = Scenario(
    name="silent-node",
    title="A server hangs, and Slurm would wait minutes for it",
    spec=Spec(
        static_nodes="n[1-3]",
        agents=True,
        bmcs=True,
        settings={
            "interval": "2s",
            "repairs": {"silent_nodes": "act"},
            "silent": {"after": f"{AFTER}s"},
            "drains": {"settle": "3s", "check": ["true"]},
        },
    ),
    play=play,
)
