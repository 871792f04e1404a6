"""A simple agent for each host. It evacuates by the real step function, and reports what truly is stuck."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from nodetender.evacuation.evicting import Knowledge
from nodetender.evacuation.step import next_step
from nodetender.lab.simulation.hosts import Host
from nodetender.lab.simulation.slurm.daemon import Slurmctld
from nodetender.model.evacuations import Evacuation, JobSignal
from nodetender.model.jobs import Phase
from nodetender.model.node_calls import PostReport
from nodetender.model.nodes import Node
from nodetender.model.ports import Scheduler, SchedulerError
from nodetender.model.reports import Culprit, Health, NodeReport, NoticeReport, Verdict

_POLL = 2.0
_STEP = 1.0


@dataclass
class _Memory:
    """Of one agent, until its host next boots."""

    reported: object = None
    notice: NoticeReport | None = None
    then: Callable[[], None] | None = None  # what follows the evacuation
    signals: dict[str, JobSignal | None] = field(default_factory=dict)


class Agents:
    def __init__(self, slurm: Slurmctld, scheduler: Scheduler) -> None:
        self._slurm, self._scheduler, self._timeline = slurm, scheduler, slurm.timeline
        self._memories: dict[tuple[Host, int], _Memory] = {}
        self._poll()

    def evacuate(self, host: Host, evacuation: Evacuation, then: Callable[[], None] | None = None) -> None:
        memory = self._memory(host)
        if host.up and memory.notice is None:
            memory.notice, memory.then = NoticeReport(evacuation.occasion, evacuation.deadline), then
            self._timeline.after(_STEP / 2, lambda: self._advance(host, memory, evacuation))

    def _memory(self, host: Host) -> _Memory:
        return self._memories.setdefault((host, host.boot), _Memory())

    def _poll(self) -> None:
        self._timeline.after(_POLL, self._poll)
        for node in self._slurm.nodes.values():
            if node.host and node.host.answers and node.power == "ON":
                with suppress(SchedulerError):
                    self._report(node.host)

    def _report(self, host: Host) -> None:
        memory = self._memory(host)
        # A real agent would ask the scheduler. This one peeks first, which saves most of the calls.
        news = self._slurm.nodes[host.node].comment, len(host.stuck), memory.notice
        if news != memory.reported and (node := self._scheduler.read_node(host.node)):
            boot, now = f"{host.instance}/{host.boot}", int(self._timeline.head_clock())
            report = NodeReport(boot, now, memory.notice, self._health(host, node))
            if self._scheduler.perform([PostReport(node, report)]) == [None]:
                memory.reported = news

    def _health(self, host: Host, node: Node) -> Health:
        answers = node.question.id if node.question else None
        jobs = [job for job, process in self._slurm.queue.runs if process in host.stuck]
        if not jobs:
            return Health(Verdict.CLEAN, "nothing is left of any ended job", answers)
        culprits = tuple(Culprit(4000 + int(job.id), job.user, job.id, "sleep") for job in jobs)
        gist = f"pid {culprits[0].pid} ({culprits[0].user}, job {culprits[0].job}) outlives SIGKILL"
        return Health(Verdict.DIRTY, gist, answers, culprits, unkillable=True)

    def _advance(self, host: Host, memory: _Memory, evacuation: Evacuation) -> None:
        if not host.up or memory is not self._memory(host):
            return
        with suppress(SchedulerError):
            if host.linked and self._step(host, memory, evacuation):
                if memory.then:
                    self._timeline.after(_STEP, memory.then)
                return
        self._timeline.after(_STEP, lambda: self._advance(host, memory, evacuation))

    def _step(self, host: Host, memory: _Memory, evacuation: Evacuation) -> bool:
        """True once nothing is left to do."""
        if self._slurm.nodes[host.node].host is not host:
            return False
        self._report(host)
        view = self._scheduler.read()
        for job in view.jobs_on(host.node):
            if job.phase is Phase.RUNNING and job.id not in memory.signals:
                memory.signals[job.id] = self._scheduler.declared_signal(job, None)
        step = next_step(evacuation, view, Knowledge(memory.signals), self._timeline.head_clock())
        self._scheduler.perform([move.call for move in step.moves])
        return step.finished
