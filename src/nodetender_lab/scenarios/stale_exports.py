"""A node is reclaimed, and its successor has the same name and a new address."""

from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.stage import Stage, expect
from nodetender_lab.work import Work, marks

NODE, INTERVAL = "node1", 5


def play(stage: Stage) -> None:
    stage.say(f"The head node exports /home to its nodes. `nodetender add` starts {NODE}.")
    stage.nodetender("add", "spot", "--name", NODE)
    job = stage.submit(Work(600, rerun_seconds=0, log="job").script)
    stage.wait_until("the job runs", lambda: marks(stage.read("job"), "started"), 90)
    old = stage.cloud.instance_of(NODE).address
    assert old
    expect(stage.first_mount(NODE), f"{NODE} was refused its mount")
    stage.say(f"{NODE} is at {old}, has mounted /home, and runs a job. Now it loses power.")

    stage.inject("power-cut", NODE)
    cut = stage.now()
    stage.wait_until("its address has left both files", lambda: not stage.is_listed(old), 2 * INTERVAL)
    stage.say(f"{old} has left the hosts file and the exports after {stage.now() - cut:.0f} s.")

    stage.nodetender("add", "spot", "--name", NODE)
    stage.wait_until("the job has run again", lambda: marks(stage.read("job"), "finished"), 120)
    new = stage.cloud.instance_of(NODE).address
    expect(new != old, "the successor has the old address")
    expect(stage.first_mount(NODE), "the successor was refused its mount")
    stage.say(f"The new {NODE}, at {new}, was granted /home at its first try, and has run job {job}.")
    expect(not stage.may_mount(old), f"{old} may still mount /home")
    stage.say(f"A machine at {old} is told: access denied by server.")


SCENARIO = Scenario(
    name="stale-exports",
    title="A reclaimed node stays in the exports, and its successor cannot mount",
    spec=Spec(pools=(Pool("spot", NODE),), nfs=True, settings={"interval": f"{INTERVAL}s"}),
    play=play,
)
