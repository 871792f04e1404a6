"""Jobs leave processes that outlive SIGKILL, on a cluster with no cloud."""

from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Spec
from nodetender_lab.stage import Record, Stage, expect
from nodetender_lab.work import Work, marks

SETTLE = 3
NEIGHBOUR = Work(50, log="neighbour")


def play(stage: Stage) -> None:
    neighbour = _start(stage, NEIGHBOUR, "n2", "user2")
    victims = {node: _start(stage, Work(3600, log=f"victim-{node}"), node, "user1") for node in ("n1", "n2")}
    for node in victims:
        stage.inject("unkillable", node)
    stage.say("A job on n1 and one on n2 are cancelled, but their processes are stuck in the kernel.")
    stage.say("n2 may be rebooted, and runs another user's job. n1 may not be rebooted.")
    for node, job in victims.items():
        _expect_evidence(stage, node, job)
    _expect_return_once_clean(stage)
    _expect_reboot_after(stage, neighbour)


def _start(stage: Stage, work: Work, node: str, user: str) -> str:
    job = stage.submit(work.script, f"--nodelist={node}", user=user)
    stage.wait_until(f"job {job} runs", lambda: marks(stage.read(work.log or ""), "started"))
    return job


def _event(stage: Stage, action: str, node: str) -> Record | None:
    return next((e for e in stage.events() if (e["action"], e["target"]) == (action, node)), None)


def _expect_evidence(stage: Stage, node: str, job: str) -> None:
    event = stage.wait_until(f"there is evidence from {node}", lambda: _event(stage, "drained", node), 120)
    blamed = {(culprit["user"], culprit["job"]) for culprit in event["facts"]["culprits"]}
    expect(blamed == {("user1", job)}, f"the evidence should blame user1's job {job} alone: {event}")
    stage.say(f"{node} is drained. {event['why']}")


def _expect_return_once_clean(stage: Stage) -> None:
    stage.submit(Work(log="next").script, "--nodelist=n1")
    stage.sleep(2 * SETTLE)
    expect("DRAIN" in stage.node("n1").flags, "n1 returned while the process was still there")
    stage.inject("unstick", "n1")
    gone = stage.now()
    stage.say("n1 stayed out for as long as its processes lived. Now they die.")
    (start,) = stage.wait_until("n1 takes a job", lambda: marks(stage.read("next"), "started"))
    stage.say(f"n1 runs a job {start.at - gone:.0f} s later; it had to be clean for {SETTLE} s.")


def _expect_reboot_after(stage: Stage, neighbour: str) -> None:
    stage.wait_until("n2 has returned", lambda: _event(stage, "return", "n2"), 150)
    job = stage.job(neighbour)
    expect((job.state, job.restarts) == ("COMPLETED", 0), f"the other user's job was disturbed: {job}")
    expect(_event(stage, "reboot", "n2"), "n2 returned without a reboot")
    expect(not _event(stage, "reboot", "n1"), "n1 was rebooted, which the settings do not allow")
    stage.wait_until("n2 is in service", lambda: stage.node("n2").idle)
    stage.say("n2 let the other job finish, was rebooted, was inspected again, and is back in service.")


SCENARIO = Scenario(
    name="unkillable-task",
    title='A process outlives SIGKILL, and its node stays drained as "Kill task failed"',
    spec=Spec(
        static_nodes="n[1-3]",
        cpus=2,
        agents=True,
        slurm_conf=("KillWait=1", "MessageTimeout=4", "UnkillableStepTimeout=20"),
        settings={
            "interval": "2s",
            # With proctrack/linuxproc, 26.05 does not give up on the kill, and leaves the job completing.
            "drains": {"settle": f"{SETTLE}s", "reboot_nodes": "n2", "completing_timeout": "35s"},
        },
    ),
    play=play,
)
