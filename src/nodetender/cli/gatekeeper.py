"""Sees through the exit gates that a process left behind, and exits. `agent.gatekeeper` starts it."""

from nodetender.agent.gatekeeper import take_over
from nodetender.agent.inspection import protect_from_oom_killer
from nodetender.agent.local_evacuator import LocalEvacuator
from nodetender.agent.own_node import OwnNode
from nodetender.cli.logs import start_logging
from nodetender.evacuation.evacuator import TICK


def _main() -> None:
    setup, node = take_over()
    start_logging(setup.log_format)
    protect_from_oom_killer()
    evacuator = LocalEvacuator(setup, OwnNode(setup.scheduler, node), is_gatekeeper=True)
    # The process that left them may not have let go of their locks yet.
    while evacuator.machine.gates() or not evacuator.idle:
        evacuator.step(TICK)


if __name__ == "__main__":
    _main()
