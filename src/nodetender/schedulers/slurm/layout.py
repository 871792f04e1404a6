"""What a node's health checks need to know from Slurm: its GPUs, its folders, and slurmctld's time."""

import re
import socket
from pathlib import PurePath

from nodetender.model.nodes import NodeLayout
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.config import SlurmConfig
from nodetender.schedulers.slurm.tools import SlurmTools

_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,]+)*:(\d{1,6})(?=,|$)")


def read_layout(tools: SlurmTools, config: SlurmConfig, name: str) -> NodeLayout:
    listed = tools.run("sinfo", "--noheader", "--all", "--Node", f"--nodes={name}", "--Format=Gres:")

    def path(key: str) -> str:
        text = config.text(key).replace("%n", name).replace("%h", socket.gethostname().partition(".")[0])
        return text if text.startswith("/") else ""

    log = path("SlurmdLogFile")
    folders = (path("TmpFS"), str(PurePath(log).parent) if log else "")
    return NodeLayout(
        count_gpus(listed.partition("\n")[0]), path("SlurmdSpoolDir"), tuple(filter(None, folders))
    )


def count_gpus(gres: str) -> int:
    """From such as "gpu:a100:4(S:0,1),gpu:t4:2,shard:16"."""
    return sum(map(int, _GPUS.findall(re.sub(r"\([^)]*\)", "", gres.strip()))))


def read_time(tools: SlurmTools) -> float:
    """sdiag is the one command that prints slurmctld's own clock."""
    found = re.search(r"sdiag output at .*\((\d{1,11})\)", tools.run("sdiag"))
    if found is None:
        raise SchedulerError("sdiag did not print the time")
    return float(found[1])
