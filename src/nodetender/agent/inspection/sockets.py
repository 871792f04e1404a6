"""The Unix sockets on which each slurmstepd listens for slurmd."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from nodetender.agent.inspection.processes import Process

_LISTENING = "00010000"  # __SO_ACCEPTCON


def listening_path(stepd: Process) -> str | None:
    """As in "/var/spool/slurmd/n1_7.4294967291". It goes by the inode: any user can bind such a name."""
    inodes = set()
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{stepd.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                inodes.add(str(descriptor.readlink()))
    own = (
        path
        for flags, inode, path in _named_sockets()
        if flags == _LISTENING and f"socket:[{inode}]" in inodes
    )
    return next((path for path in own if "_" in Path(path).name and Path(path).suffix[1:].isdecimal()), None)


def waited_for() -> set[str]:
    """The paths that have a connection, accepted or not."""
    return {path for flags, _, path in _named_sockets() if flags != _LISTENING}


def _named_sockets() -> Iterator[tuple[str, str, str]]:
    for line in Path("/proc/net/unix").read_text(errors="replace").split("\n")[1:]:
        match line.split(maxsplit=7):
            case [_, _, _, flags, _, _, inode, path]:
                yield flags, inode, path
