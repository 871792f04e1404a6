"""The evacuator as it runs on a node: with threads, real processes and a gatekeeper."""

import contextlib
import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nodetender.agent.config import AgentConfig, hand_over
from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.own_node import OwnNode
from nodetender.evacuation.evacuator import TICK, Evacuator
from nodetender.evacuation.run import Context
from nodetender.model.nodes import Node
from nodetender.model.reports import NoticeReport
from nodetender.threads import Threads

log = logging.getLogger("nodetender.agent")

_WAIT = 'read -r _ || exec "$@"'
# Stopping a unit kills all that is in its cgroup. During a shutdown no scope can be made, and none is needed.
_IN_A_SCOPE = 'systemd-run --scope --quiet --collect --description="nodetender gatekeeper" "$@" || exec "$@"'


def context_for(config: AgentConfig, threads: Threads) -> Context:
    return Context(
        config.scheduler, threads, log, time.time, time.monotonic, config.default_signal, config.restart_after
    )


class LocalEvacuator(Evacuator):
    def __init__(
        self,
        config: AgentConfig,
        own: OwnNode,
        report: Callable[[Node, NoticeReport], bool] = lambda node, notice: True,
        *,
        is_gatekeeper: bool = False,
    ) -> None:
        self.threads = Threads()
        self._gatekeeper = Gatekeeper(config, own.given)
        self.machine = StepDaemons() if is_gatekeeper else StepDaemons(self._gatekeeper.start)
        super().__init__(context_for(config, self.threads), self.machine, own.read, report)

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


# A process that sees this one's exit gates through if this one dies or is stopped.
#
# Until then it is a shell that waits on a pipe, which costs nothing. `cli.gatekeeper` is what it turns into.


class Gatekeeper:
    def __init__(self, config: AgentConfig, node: str | None) -> None:
        self._handover = hand_over(config, node)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Raises OSError."""
        if self._process and self._process.poll() is None:
            return
        # -P keeps the working folder off the module path.
        keeper = [sys.executable, "-P", "-m", "nodetender.cli.gatekeeper", self._handover]
        command = ["/bin/sh", "-c", _WAIT, "gatekeeper", *keeper]
        if Path("/run/systemd/system").is_dir():
            command = ["/bin/sh", "-c", _IN_A_SCOPE, "gatekeeper", *command]
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, cwd="/", start_new_session=True
        )

    def dismiss(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(b"\n")
            threading.Thread(target=process.wait, daemon=True).start()
