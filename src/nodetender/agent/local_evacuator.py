"""The evacuator as it runs in a process on a node: with threads, real processes and a gatekeeper."""

import logging
import time
from collections.abc import Callable

from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.gatekeeper import Gatekeeper
from nodetender.agent.own_node import OwnNode
from nodetender.agent.setup import Setup
from nodetender.evacuation.context import Context
from nodetender.evacuation.evacuator import TICK, Evacuator
from nodetender.model.nodes import Node
from nodetender.model.reports import NoticeReport
from nodetender.threads import Threads

log = logging.getLogger("nodetender.agent")


def context_for(setup: Setup, threads: Threads) -> Context:
    return Context(
        setup.scheduler, threads, log, time.time, time.monotonic, setup.default_signal, setup.restart_after
    )


class LocalEvacuator(Evacuator):
    def __init__(
        self,
        setup: Setup,
        own: OwnNode,
        report: Callable[[Node, NoticeReport], bool] = lambda node, notice: True,
        *,
        is_gatekeeper: bool = False,
    ) -> None:
        self.threads = Threads()
        self._gatekeeper = Gatekeeper(setup, own.given)
        self.machine = StepDaemons() if is_gatekeeper else StepDaemons(self._gatekeeper.start)
        super().__init__(context_for(setup, self.threads), self.machine, own.read, report)

    def step(self, idle_seconds: float = 0) -> None:
        """Advance, and wait for a call's answer or the next tick."""
        try:
            self.advance()
        except Exception:  # giving up would leave daemons stopped, and miss the next notice
            log.exception("an evacuation's step failed, and will be tried again")
            time.sleep(1)
        if self.idle:
            self._gatekeeper.dismiss()
        self.threads.wait(idle_seconds if self.idle else TICK)
