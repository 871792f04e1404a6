"""Space and inodes on the local file systems where jobs and slurmd write."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nodetender.agent.checks.monitor import Monitor
from nodetender.agent.timed_reads import run_one
from nodetender.model.findings import Advice, Finding, Severity, well
from nodetender.model.nodes import NodeLayout

# Full means less than both the amount and the share, so that neither a small nor a huge disk is misjudged.
_LEAST_BYTES, _LEAST_INODES, _LEAST_SHARE = 500_000_000, 1000, 0.02
_SECONDS = 5
_STAT = ("stat", "--file-system", "--format=%S %b %a %c %d %T %n", "--")
_LINE = re.compile(r"(?m)^(\d+) (\d+) (\d+) (\d+) (\d+) (\S+) (/.*)$")
# When one of these is full it is so for every node, and draining mends nothing.
_SHARED = re.compile(r"nfs|lustre|gpfs|ceph|cifs|smb|fhgfs|panfs|fuse")


class Disks(Monitor):
    period = 10.0

    def __init__(self, folders: Sequence[Path]) -> None:
        self._named = [str(folder) for folder in folders]

    def look(self, layout: NodeLayout) -> Iterator[Finding]:
        folders = dict.fromkeys([*filter(None, (layout.spool, *layout.folders)), "/tmp", *self._named])
        output = run_one((*_STAT, *folders), _SECONDS).output.decode(errors="replace")
        for *numbers, kind, folder in _LINE.findall(output):
            size, blocks, free_blocks, inodes, free_inodes = map(int, numbers)
            if _SHARED.match(kind) and folder not in self._named:
                continue
            if free_blocks * size < min(_LEAST_BYTES, _LEAST_SHARE * blocks * size):
                yield Finding("disk-full", Severity.DEGRADED, f"{folder} is full", Advice.WAIT, folder)
            elif free_inodes < min(_LEAST_INODES, _LEAST_SHARE * inodes):
                evidence = f"{folder} is out of inodes"
                yield Finding("inodes-full", Severity.DEGRADED, evidence, Advice.WAIT, folder)
            else:
                yield well("disks", folder, f"{folder} has room")
