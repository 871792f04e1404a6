"""A simulated site for the tests of health checks, black holes, lemons and rolls."""

from dataclasses import replace

from nodetender.commands.controls import Controls
from nodetender.model.findings import Advice, Finding, Severity
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work

ACT = {"health": "act", "black_holes": "act", "lemons": "act"}
SERVERS = Spec(static_nodes="n[1-6]", agents=True)
POOL = Spec(
    (Pool("sp", "sp-[1-4]", {"min_instances": 3}),), slurm_conf=("SuspendExcNodes=sp-[1-3]",), agents=True
)
LONG = Work(10**6).script

OFF_THE_BUS = Finding("xid-79", Severity.FATAL, "it fell off the bus", Advice.REBOOT, "kernel log")
REMAP = Finding("gpu-remap-pending", Severity.DEGRADED, "it needs a reset", Advice.RESET_GPU, "GPUs")
FULL = Finding("disk-full", Severity.DEGRADED, "/tmp is full", Advice.WAIT, "/tmp")


class Site(SimulatedCluster):
    def __init__(self, spec=SERVERS, *, repairs=ACT, drains=(), **settings):
        drains = {
            key: value for key, value in {"reboot_nodes": spec.static_nodes, **dict(drains)}.items() if value
        }
        super().__init__(replace(spec, settings={"repairs": repairs, "drains": drains, **settings}))
        self.sleep(30)
        self._before = len(self.events())

    def start_job(self, node, *options, script=LONG, user="user1"):
        job = self.submit(script, f"--nodelist={node}", *options, user=user)
        self.wait_until("the job runs", lambda: self.job(job).state == "RUNNING")
        return job

    def strike(self, node, finding, mended_by=None):
        self.host(node).strike(finding, mended_by or max(finding.advice, Advice.RESET_GPU))

    def drain(self, node, reason):
        self.run("scontrol", "update", f"nodename={node}", "state=drain", f"reason={reason}")

    def resume(self, node):
        self.run("scontrol", "update", f"nodename={node}", "state=resume")

    def blur(self, node):
        """The scheduler shows it in a state that nobody knows."""
        self.slurmctld.nodes[node].strange = True
        self.slurmctld.changed()

    def is_out(self, node):
        return bool(self.node(node).flags & {"DRAIN", "DOWN"})

    def wait_for_reason(self, node, beginning, timeout=900):
        reason = f"nodetender: {beginning}"
        self.wait_until(f"{node} says {reason}", lambda: self.node(node).reason.startswith(reason), timeout)
        self.sleep(1)
        return self.node(node).reason

    def wait_for_return(self, node, timeout=900):
        self.wait_until(f"{node} is in service", lambda: not self.is_out(node), timeout)
        self.sleep(1)  # in which the call is recorded

    def recorded(self, action):
        return [each for each in self.events()[self._before :] if each["action"] == action]

    def done(self, target=None):
        """What was done, without the questions and the rewording of reasons."""
        return [
            each["action"]
            for each in self.events()[self._before :]
            if each["outcome"] == "done"
            and each["action"] not in ("ask", "withdraw", "claim", "ignore")
            and target in (None, each["target"])
        ]

    @property
    def alarms(self):
        return {(a.name, a.target): a.why for a in self.books.view().alerts.values() if a.needs_person}

    @property
    def controls(self):
        return Controls(self.settings, self.books, self.timeline.head_clock(), "admin")
