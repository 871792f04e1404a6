"""A mix of faults for the lab and the simulation alike, and the truth that its incidents are held to."""

from dataclasses import dataclass, field
from datetime import datetime

import pytest

from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work, marks

INTERVAL = 2
SLACK = 2 + 1  # the period of probes to a busy node, and Slurm's whole seconds
IDLE_SLACK = 10 + 1  # likewise for an idle one
SPEC = Spec(
    pools=(Pool("sp", "sp-[1-3]"),),
    static_nodes="n[1-5]",
    agents=True,
    bmcs=True,
    slurm_conf=("KillWait=1", "MessageTimeout=4", "UnkillableStepTimeout=20"),
    settings={
        "interval": f"{INTERVAL}s",
        "repairs": {"silent_nodes": "act"},
        "silent": {"after": "10s"},
        "drains": {"settle": "1s", "completing_timeout": "35s"},
    },
)


@dataclass
class Truth:
    node: str
    cause: str
    failed_at: float
    pool: str | None = None
    jobs: dict[str, int] = field(default_factory=dict)  # how many nodes each had
    idle_at: float | None = None  # if that is not the time of the failure
    returned_at: float | None = None
    slack: float = SLACK


class Mix:
    def __init__(self, stage):
        self.stage, self.truths, self.logs = stage, [], {}

    def start(self, *options, seconds=3600):
        log = f"job{len(self.logs)}"
        job = self.stage.submit(Work(seconds, log=log).script, *options)
        self.logs[job] = log
        self.stage.wait_until(f"job {job} runs", lambda: self.starts(job), 120)
        return job

    def starts(self, job):
        return marks(self.stage.read(self.logs[job]), "started")

    def inject(self, fault, node, cause, **truth):
        before = self.stage.now()
        self.stage.inject(fault, node)
        return self.expect(node, cause, before, **truth)

    def expect(self, node, cause, at, **truth):
        self.truths.append(Truth(node, cause, at, **truth))
        return self.truths[-1]

    def by_hand(self, node, *changes):
        before = self.stage.now()
        self.stage.run("scontrol", "update", f"nodename={node}", *changes)
        return before

    def restarted(self, job):
        self.stage.wait_until(f"job {job} runs again", lambda: len(self.starts(job)) > 1, 180)

    def is_out(self, node):
        return self.stage.node(node).flags & {"DOWN", "DRAIN"}

    def returned(self, truth):
        """The first moment at which it is seen to take jobs."""
        node = truth.node
        self.stage.wait_until(f"{node} is out", lambda: self.is_out(node), 120)
        self.stage.wait_until(f"{node} is back", lambda: not self.is_out(node), 180)
        truth.returned_at = self.stage.now()

    def play(self):
        stage = self.stage
        reclaimed = self.start("--partition=sp")
        stage.sleep(8)
        self.inject("power-cut", self.starts(reclaimed)[0].node, "reclaimed", pool="sp", jobs={reclaimed: 1})
        self.restarted(reclaimed)

        # A job that cannot be requeued dies with its server.
        doomed = self.start("--partition=static", "--nodelist=n1", "--no-requeue")
        stage.sleep(6)
        self.returned(self.inject("power-cut", "n1", "power lost", jobs={doomed: 1}))

        # A person drains a node whose job then finishes, and resumes it.
        spared = self.start("--partition=static", "--nodelist=n2", seconds=10)
        drain = self.expect("n2", "drained by others", self.by_hand("n2", "state=drain", "reason=new DIMM"))
        finished = stage.wait_until("it ends", lambda: marks(stage.read(self.logs[spared]), "finished"))
        stage.sleep(8)
        drain.idle_at, drain.returned_at = finished[0].at, self.by_hand("n2", "state=resume")

        # One of a job's two servers hangs.
        wide = self.start("--partition=static", "--nodelist=n[3-4]", "--nodes=2")
        stage.sleep(6)
        self.returned(self.inject("crash", "n4", "not responding", jobs={wide: 2}))
        self.restarted(wide)

        # A node that is out for a stuck process then loses its power.
        self.start("--partition=static", "--nodelist=n5")
        stage.inject("unkillable", "n5")
        stage.wait_until("n5 is drained", lambda: self.is_out("n5"), 120)
        stuck = self.expect("n5", "stuck processes", stage.now())
        stage.sleep(12)
        # Only the BMC of a node that still has a job is asked, and 26.05 leaves this one completing.
        cause = "power lost" if "COMPLETING" in stage.node("n5").flags else "not responding"
        cut = self.inject("power-cut", "n5", cause, slack=IDLE_SLACK)
        stuck.returned_at, stuck.slack = cut.failed_at, IDLE_SLACK
        stage.sleep(20)
        stage.inject("power-on", "n5")
        # 22.05 marks it down for having rebooted, which takes a person. Later releases let it be returned.
        stage.wait_until("it has booted", lambda: self.is_out("n5") != {"DRAIN"}, 120)
        cut.returned_at = self.by_hand("n5", "state=resume") if self.is_out("n5") else stage.now()

        # Nobody watches while an instance is reclaimed and a node is drained.
        unwatched = self.start("--partition=sp")
        stage.sleep(6)
        stage.controller.stop()
        stage.sleep(4)
        self.inject("power-cut", self.starts(unwatched)[0].node, "reclaimed", pool="sp", jobs={unwatched: 1})
        drain = self.expect("n2", "drained by others", self.by_hand("n2", "state=drain", "reason=firmware"))
        stage.sleep(25)
        stage.controller.start()
        self.restarted(unwatched)
        drain.returned_at = self.by_hand("n2", "state=resume")
        stage.sleep(4 * INTERVAL)
        return self

    def check(self, incidents):
        """`incidents` is what `nodetender incidents --json` prints. Gives the worst error, in seconds."""
        found = sorted(incidents, key=lambda each: (each["node"], each["failed_at"]))
        truths = sorted(self.truths, key=lambda each: (each.node, each.failed_at))
        assert [(e["node"], e["cause"], e["pool"], [j["id"] for j in e["jobs"]]) for e in found] == [
            (each.node, each.cause, each.pool, list(each.jobs)) for each in truths
        ]
        errors = []

        def near(recorded, true, slack):
            errors.append(abs(moment(recorded) - true))
            return errors[-1] <= slack

        for incident, truth in zip(found, truths, strict=True):
            slack = truth.slack
            assert incident["ending"], incident
            assert near(incident["failed_at"], truth.failed_at, slack), (incident, truth)
            assert near(incident["idle_at"], truth.idle_at or truth.failed_at, slack), (incident, truth)
            if truth.returned_at:
                assert near(incident["returned_at"], truth.returned_at, slack), (incident, truth)
            for run in incident["jobs"]:
                first, *later = self.starts(run["id"])
                assert near(run["started_at"], first.at, slack), (run, first)
                assert near(run["ended_at"], truth.failed_at, slack), (run, truth)
                assert run["fate"] == ("restarted" if later else "ended")
                assert not later or near(run["restarted_at"], later[0].at, slack), (run, later)
            lost = self.node_seconds_lost([truth])
            assert incident["node_seconds_lost"] == pytest.approx(lost, abs=slack * sum(truth.jobs.values()))
        return max(errors)

    def node_seconds_lost(self, truths):
        return sum(
            nodes * (each.failed_at - self.starts(job)[0].at)
            for each in truths
            for job, nodes in each.jobs.items()
        )


def moment(text):
    return datetime.fromisoformat(text).timestamp()
