"""What the controller's question can ask for besides an inspection: an evacuation, a GPU reset, a burn-in."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from nodetender.agent.monitors import Monitors
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.findings import Severity, worst_first
from nodetender.model.nodes import Node
from nodetender.model.reports import Question, Task

log = logging.getLogger(__name__)

_SECONDS_TO_END = 1


@dataclass
class _Run:
    question: Question
    cancel: threading.Event = field(default_factory=threading.Event)
    ended: bool = False
    passed: bool = False


class NodeTasks:
    """Each is done once for its question, and given up as soon as the node is seen not to allow it."""

    def __init__(self, monitors: Monitors, on_end: Callable[[], None]) -> None:
        self.evacuation: Evacuation | None = None  # for the agent's own thread to carry out
        self._monitors, self._on_end = monitors, on_end
        self._run: _Run | None = None
        self._thread: threading.Thread | None = None

    def follow(self, node: Node) -> bool:
        """True if the node's question must not be answered yet."""
        question, run = node.question, self._run
        allowed = question is not None and question.task is not None and node.allows(question.task)
        if run and (run.question != question or not allowed):
            self.cancel()
            if not run.ended:
                return True
            self._run = run = run if run.question == question else None
        if question is None or question.task is None or (run is None and question.has_expired(time.time())):
            return False
        if run is None and allowed:
            self._run = run = self._begin(node, question)
        return not run.ended if run else node.drain is not None

    def burnt_in(self, question: Question | None) -> bool:
        return self._run is not None and self._run.question == question and self._run.passed

    def cancel(self) -> None:
        self.evacuation = None
        if self._run:
            self._run.cancel.set()

    def end(self) -> None:
        """For an agent that is stopping: nobody else would end a burn-in when the node is resumed."""
        self.cancel()
        if self._thread:
            self._thread.join(_SECONDS_TO_END)

    def _begin(self, node: Node, question: Question) -> _Run:
        run = _Run(question, ended=question.task is Task.EVACUATE)
        if not run.ended:
            self._thread = threading.Thread(target=self._work, args=(run,), name="task", daemon=True)
            self._thread.start()
        elif fatal := worst_first(f for f in self._monitors.findings if f.severity is Severity.FATAL):
            deadline = time.time() + self._monitors.settings.evacuate_within
            self.evacuation = Evacuation(
                node.name, Occasion.FAULT, fatal[0].evidence, deadline, survives=True
            )
        return run

    def _work(self, run: _Run) -> None:
        try:
            if run.question.task is Task.RESET_GPUS:
                self._monitors.reset_gpus(run.cancel)
            else:
                log.info("the burn-in begins")
                run.passed = self._monitors.burn_in(run.cancel)
        finally:
            run.ended = True
            self._on_end()
