"""Asking the slurmd on another host for its status.

`scontrol show slurmd` asks only the node that slurm.conf gives this host's name or, in some builds, the node
that SLURMD_NODENAME names. So it is run with a copy of slurm.conf in which that node has the other's address.
"""

import re
import socket

from nodetender.model.heartbeats import DaemonReply, DaemonState
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.config import SlurmConfig, copy_without_nodes
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.text import printable

_NODE = "nodetender-query"

# Whether its munged is dead, has another key or another time, slurmd just closes the connection.
_FAILURES = (
    (r"Zero Bytes|authentication|credential|Connection reset", DaemonState.REJECTS),
    (r"timed out", DaemonState.HANGS),
)


def query_slurmd(tools: SlurmTools, config: SlurmConfig, address: str, port: int) -> DaemonReply:
    here = socket.gethostname().partition(".")[0]
    try:
        copy, path = copy_without_nodes(
            tools, config, f"NodeName={_NODE} NodeHostname={here} NodeAddr={address} Port={port}"
        )
    except OSError as error:
        raise SchedulerError(f"cannot copy slurm.conf: {error}") from None
    with copy:
        finished = tools.with_conf(path, SLURMD_NODENAME=_NODE).attempt("scontrol", "show", "slurmd")
    if host := re.search(r"(?m)^Hostname *= (\S+)", finished.stdout):
        return DaemonReply(DaemonState.ANSWERS, printable(host[1], 80))
    for pattern, state in _FAILURES:
        if re.search(pattern, finished.stderr):
            return DaemonReply(state)
    raise SchedulerError(f"scontrol failed: {finished.complaint}")
