"""`nodetender-prolog`: a PrologSlurmctld that returns as soon as the job's nodes are up.

Slurm looks at a job that waits for nodes only every 30 s, and when its prolog ends. The job cannot start
before that, so this is also the one moment at which a single-use node can be closed without a race.
"""

import math
import os
import socket
import sys
import time
from collections.abc import Sequence

from nodetender.hooks.wake import wake
from nodetender.model.node_calls import Retire
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.node_calls import change_nodes
from nodetender.schedulers.slurm.nodes import parse_nodes
from nodetender.schedulers.slurm.tools import SlurmTools

_TIME_LIMIT = 900  # after this, Slurm's own tick starts the job
_ADDRESS_WAIT = 5  # a node can register before it is given its address; at some sites it never is
_MOST_FAILURES = 3


def main() -> None:
    try:
        if hostlist := os.environ.get("SLURM_JOB_NODELIST"):
            tools = SlurmTools(timeout=10)
            _close_single_use(tools, _wait_until_up(tools, hostlist))
    except Exception as error:  # any exit but 0 would requeue the job
        print(f"nodetender-prolog: {error}", file=sys.stderr)


def _wait_until_up(tools: SlurmTools, hostlist: str) -> Sequence[Node]:
    """The job's nodes once they are up; none if they will not be."""
    began, last_booting = time.monotonic(), -math.inf
    while (waited := time.monotonic() - began) < _TIME_LIMIT:
        nodes = _read(tools, hostlist)
        if any(node.down or not node.busy for node in nodes):
            break  # the job has lost them
        if any(node.power is not Power.ON for node in nodes):
            last_booting = time.monotonic()
        else:
            unplaced = [node.name for node in nodes if node.elastic and node.address is None]
            patient = time.monotonic() - last_booting < _ADDRESS_WAIT
            if not unplaced or (not patient and all(map(_resolves, unplaced))):
                return nodes
        # Every waiting job has a prolog of its own, so a long boot is watched less keenly.
        time.sleep(min(0.3 + waited / 30, 2))
    return ()


def _resolves(name: str) -> bool:
    """Slurm falls back on this very look-up, and requeues the job if it fails."""
    try:
        socket.getaddrinfo(name, None)
    except (OSError, UnicodeError):
        return False
    return True


def _read(tools: SlurmTools, hostlist: str) -> Sequence[Node]:
    failures = 0
    while True:
        try:
            return list(parse_nodes(tools.run("scontrol", "--all", "show", "nodes", hostlist)).values())
        except SchedulerError:
            failures += 1
            if failures == _MOST_FAILURES:
                raise
            time.sleep(0.5)


def _close_single_use(tools: SlurmTools, nodes: Sequence[Node]) -> None:
    reason = Purpose.RETIRING.reason("single use")
    if calls := [Retire(node, reason) for node in nodes if node.single_use and node.closure is None]:
        change_nodes(tools, calls)
        wake()
