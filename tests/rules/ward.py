"""Nodes outside any pool, which do what they are told and whose agents answer, before the real rules."""

from dataclasses import replace

from nodetender.model import calls
from nodetender.model.nodes import Node
from nodetender.model.reports import Culprit, Health, NodeReport, Verdict
from nodetender.schedulers.slurm.marks import parse_reason
from tests.rules.builders import Table

CULPRIT = Culprit(4711, "alice", "7", "./solver big.dat")
CLEAN = Health(Verdict.CLEAN, "clean")
CHECKED = replace(CLEAN, checked=True)
DIRTY = Health(Verdict.DIRTY, "pid 4711 (alice: ./solver) is stuck", culprits=(CULPRIT,), unkillable=True)
NO_HOME = Health(Verdict.UNFIT, "/home does not answer", failed_mounts=("/home",))
KILL_FAILED = "Kill task failed"


class Ward:
    def __init__(self, drains="", more="", *rows, size=10, prefix="n", instances=()):
        self.table = Table(f"{more}\n[drains]\n{drains}", *rows)
        self.nodes = {f"{prefix}{n}": Node(f"{prefix}{n}") for n in range(1, size + 1)}
        self.jobs = []
        self.instances = instances
        self.agents = {}  # what each living agent would find
        self.boots = {}
        self.done = []  # every action but the questions

    def change(self, name, **facts):
        self.nodes[name] = replace(self.nodes[name], **facts)

    def drain(self, name, reason=KILL_FAILED, health=None, **facts):
        self.change(name, drain=parse_reason(reason, self.table.now), **facts)
        if health:
            self.agents[name] = health

    def boot(self, name, health=CLEAN):
        self.boots[name] = self.boots.get(name, 0) + 1
        self.change(name, rebooting=False, down=False, reachable=True, booted_at=self.table.now)
        self.agents[name] = health

    def reason(self, name):
        return self.nodes[name].drain and self.nodes[name].drain.text

    def wait(self, seconds, obey=True):
        """The actions taken meanwhile, without the questions."""
        before = len(self.done)
        for _ in range(seconds // 5):
            for name, health in self.agents.items():
                question = self.nodes[name].question
                answer = replace(health, answers=question and question.id)
                boot = f"boot {self.boots.get(name, 0)}"
                self.change(name, report=NodeReport(boot, self.table.now, health=answer))
            taken = self.table.look(self.nodes.values(), self.jobs, self.instances)
            self.done += [action for action in taken if action[0] not in ("ask", "withdraw")]
            for call in self.table.calls if obey else ():
                self._obey(call)
        return self.done[before:]

    def _obey(self, call):
        match call:
            case calls.Ask():
                self.change(call.node.name, question=call.question)
            case calls.Drain():
                self.drain(call.node.name, call.reason)
            case calls.Retire():
                self.drain(call.node.name, call.reason, leaving=True)
            case calls.MarkDown():
                self.drain(call.node.name, call.reason, down=True, busy=False, completing=False)
                self.jobs = [job for job in self.jobs if call.node.name not in job.nodes]
            case calls.Reboot():
                self.change(call.node.name, rebooting=True, down=True)
            case calls.Resume():
                self.change(call.node.name, drain=None, question=None, down=False)

    @property
    def alarms(self):
        """What a person is being asked to look at."""
        return [(r.name, r.target.name) for r in self.table.decided.verdict.reports if r.needs_person]
