"""A simple agent for each host. It evacuates with the real evacuator, and reports what truly is wrong."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from nodetender.evacuation.evacuator import AnotherMachine, Evacuator
from nodetender.evacuation.run import Context
from nodetender.model.calls import PostReport
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.findings import BURN_IN, SITE_CHECK, Advice, Finding, Severity, worst_first
from nodetender.model.nodes import Node
from nodetender.model.ports import SchedulerError
from nodetender.model.reports import Culprit, Health, NodeReport, NoticeReport, Question, Task, Verdict
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender_lab.simulation.exit_gates import SimulatedMachine
from nodetender_lab.simulation.hosts import Host
from nodetender_lab.simulation.scheduler import SchedulerFaults, SimulatedTools
from nodetender_lab.simulation.slurm.daemon import Slurmctld
from nodetender_lab.simulation.timeline import Alarm
from nodetender_lab.simulation.wire import Crash, VirtualWorkers, Wire

log = logging.getLogger(__name__)
log.disabled = True  # its times would be the real clock's

_POLL = 2.0
_TICK = 0.5
_RESTART_SECONDS = 2
_EVACUATION_SECONDS = 60
_FAILED_BURN_IN = Finding(BURN_IN, Severity.DEGRADED, "its burn-in failed", Advice.PERSON, BURN_IN)


class Agents:
    def __init__(self, slurm: Slurmctld, wire: Wire, faults: SchedulerFaults) -> None:
        self._slurm, self._wire, self._faults = slurm, wire, faults
        self._agents: dict[tuple[Host, int], _Agent] = {}
        self._poll()

    def evacuate(self, host: Host, evacuation: Evacuation, then: Callable[[], None] | None = None) -> None:
        if host.up:
            self._agent(host).evacuate(evacuation, then)

    def _agent(self, host: Host) -> "_Agent":
        if (host, host.boot) not in self._agents:
            self._agents[host, host.boot] = _Agent(self._slurm, host, self._wire, self._faults)
        return self._agents[host, host.boot]

    def _poll(self) -> None:
        self._slurm.timeline.after(_POLL, self._poll)
        for node in self._slurm.nodes.values():
            if node.host and node.host.answers and node.power == "ON":
                self._agent(node.host).poll()


class _Agent:
    """For one boot of a host."""

    def __init__(self, slurm: Slurmctld, host: Host, wire: Wire, faults: SchedulerFaults) -> None:
        self._obeyed: Question | None = None
        self._slurm, self._host, self._wire, self._boot = slurm, host, wire, host.boot
        self._scheduler = Slurm(SimulatedTools(slurm, wire, faults, lambda: self._is_up() and host.linked))
        self._machine = SimulatedMachine(slurm, host, wire)
        self._alarm = Alarm(slurm.timeline, self._advance)
        self._evacuation: Evacuation | None = None
        self._then: Callable[[], None] | None = None  # what follows the evacuation
        self._notice: NoticeReport | None = None
        self._reported: object = None
        self._start()

    def evacuate(self, evacuation: Evacuation, then: Callable[[], None] | None) -> None:
        if self._evacuation is None:
            self._evacuation, self._then = evacuation, then
            self._evacuator.evacuate(evacuation)
            self._alarm.set(_TICK)

    def poll(self) -> None:
        # A real agent would ask the scheduler. This one peeks first, which saves most of the calls.
        truth, faults = self._slurm.nodes[self._host.node], tuple(self._host.faults)
        news = truth.comment, len(self._host.stuck), self._notice, faults, bool(faults) and truth.closed
        with suppress(SchedulerError, Crash):
            if news != self._reported and (node := self._scheduler.read_node(self._host.node)):
                self._obey(node)
                self._reported = news if self._report(node, self._notice) else None
        if self._workers.alive and any(
            job.process and job.process.stopped for job in self._slurm.nodes[self._host.node].jobs
        ):
            self._evacuator.answer_requests()

    def _obey(self, node: Node) -> None:
        question = node.question
        if (
            question is None
            or question.task is None
            or question == self._obeyed
            or not node.allows(question.task)
        ):
            return
        self._obeyed = question
        if question.task is Task.RESET_GPUS:
            self._host.mend(Advice.RESET_GPU)
        elif question.task is Task.EVACUATE:
            deadline = self._slurm.timeline.head_clock() + _EVACUATION_SECONDS
            self._evacuation = None
            self.evacuate(Evacuation(node.name, Occasion.FAULT, "it has a fatal fault", deadline, True), None)
        elif not self._host.passes_burn_in:
            self._host.faults[_FAILED_BURN_IN] = Advice.PERSON

    def _is_up(self) -> bool:
        return self._host.up and self._host.boot == self._boot

    def _start(self) -> None:
        timeline = self._slurm.timeline
        self._workers = VirtualWorkers(self._wire, self._advance, self._crashed)
        context = Context(self._scheduler, self._workers, log, timeline.head_clock, timeline.now)
        self._evacuator = Evacuator(context, self._machine, self._own_node, self._report)
        if self._evacuation:
            self._evacuator.evacuate(self._evacuation)
        self._alarm.set(0)

    def _crashed(self) -> None:
        self._workers.alive = False
        self._slurm.timeline.after(_RESTART_SECONDS, self._start)

    def _advance(self) -> None:
        if not self._is_up() or not self._workers.alive:
            return
        try:
            self._evacuator.advance()
        except Crash:
            self._crashed()
            return
        if not self._evacuator.idle:
            self._alarm.set(_TICK)
        elif self._then:
            self._slurm.timeline.after(2 * _TICK, self._then)
            self._then = None

    def _own_node(self) -> Node:
        node, truth = self._scheduler.read_node_state(self._host.node), self._slurm.nodes[self._host.node]
        if node is None or truth.host is not self._host:
            raise AnotherMachine(f"{truth.name} is another machine now")
        return replace(node, booted_at=truth.booted_at and int(truth.booted_at))

    def _report(self, node: Node, notice: NoticeReport | None) -> bool:
        self._notice, now = notice, int(self._slurm.timeline.head_clock())
        report = NodeReport(
            f"{self._host.instance}/{self._boot}", now, notice, self._health(node), exit_gate=True
        )
        return self._scheduler.perform([PostReport(node, report)]) == [None]

    def _health(self, node: Node) -> Health:
        answers = node.question.id if node.question else None
        jobs = [job for job, process in self._slurm.queue.runs if process in self._host.stuck]
        findings = tuple(worst_first(self._host.faults))
        self._host.subjects.update(each.subject for each in findings)
        if faults := [each for each in findings if each.is_fault]:
            return Health(
                Verdict.UNFIT, faults[0].evidence, answers, findings=findings, in_service=not node.drain
            )
        if not jobs:
            burnt_in = self._obeyed == node.question and node.question and node.question.task is Task.BURN_IN
            passed = (*sorted(self._host.subjects - {BURN_IN, SITE_CHECK}), *([BURN_IN] if burnt_in else []))
            gist = "nothing is left of any ended job"
            return Health(
                Verdict.CLEAN, gist, answers, checked=bool(answers), findings=findings, passed=passed
            )
        culprits = tuple(Culprit(4000 + int(job.id), job.user, job.id, "sleep") for job in jobs)
        gist = f"pid {culprits[0].pid} ({culprits[0].user}, job {culprits[0].job}) outlives SIGKILL"
        return Health(Verdict.DIRTY, gist, answers, culprits, unkillable=True)
