"""Sees through the exit gates that a process left behind, and exits. `agent.evacuator` starts it."""

import sys

from nodetender.agent.config import take_over
from nodetender.agent.evacuator import LocalEvacuator
from nodetender.agent.own_node import OwnNode
from nodetender.agent.processes import protect_from_oom_killer
from nodetender.cli.logs import start_logging
from nodetender.evacuation.evacuator import TICK


def _main() -> None:
    config, node = take_over(sys.argv[1])
    start_logging(config.log_format)
    protect_from_oom_killer()
    evacuator = LocalEvacuator(config, OwnNode(config.scheduler, node), is_gatekeeper=True)
    # The process that left them may not have let go of their locks yet.
    while evacuator.machine.gates() or not evacuator.idle:
        evacuator.step(TICK)


if __name__ == "__main__":
    _main()
