"""The job steps that have a slurmstepd on this node, and their processes. It needs no slurmctld."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nodetender.agent.processes import Process, ProcessTable, describe, read_status, read_table

_TITLE = re.compile(r"slurmstepd: \[(?P<job>[0-9]+|s[0-9A-Z]{13})\.(?P<step>\w+)")

_PARENT = re.compile(rb"\nPPid:\s*(\d+)")

_LISTENING = "00010000"  # __SO_ACCEPTCON

_MOST_BYTES = 65536  # directives come first


@dataclass(frozen=True)
class JobStep:
    job: str
    name: str  # a number, "batch", "extern" or "interactive"
    stepd: Process
    processes: tuple[Process, ...]  # its descendants, oldest first

    @property
    def tasks(self) -> list[Process]:
        """The batch script, or the step's tasks on this node."""
        children = [p for p in self.processes if p.parent == self.stepd.pid and not p.is_stepd]
        return children[:1] if self.name == "batch" else children


def local_jobs() -> set[str]:
    """The jobs that are running something here, by raw job id."""
    return {step.job for step in find_steps(read_table())}


def find_steps(table: ProcessTable) -> list[JobStep]:
    children = defaultdict(list)
    for process in table.processes.values():
        children[process.parent].append(process)
    steps = []
    for stepd, description in describe([p for p in table.processes.values() if p.is_stepd]).items():
        # A task bears its slurmstepd's name and title until it has called exec.
        parent = table.processes.get(stepd.parent)
        if (title := _TITLE.match(description.command)) and not (parent and parent.is_stepd):
            steps.append(JobStep(title["job"], title["step"], stepd, _descendants(stepd, children)))
    return steps


def _descendants(ancestor: Process, children: dict[int, list[Process]]) -> tuple[Process, ...]:
    found: set[Process] = set()
    waiting = [ancestor]
    while waiting:
        parent = waiting.pop()
        # The table is not one moment: a child older than its parent belonged to an earlier user of that pid.
        new = {child for child in children[parent.pid] if child.start_ticks >= parent.start_ticks} - found
        found |= new
        waiting += new
    return tuple(sorted(found, key=lambda process: (process.start_ticks, process.pid)))


# A look for stopped batch scripts that is cheap enough to take every second. It is only a hint.


class BatchScripts:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._jobs: dict[str, str] = {}  # by the script's pid

    def stopped(self) -> list[str]:
        """Their raw job ids. Only the processes that are new since the last look are examined."""
        pids = {name for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208 (a Path for each is slow)
        self._jobs = {pid: job for pid, job in self._jobs.items() if pid in pids}
        self._jobs |= {pid: job for pid in pids - self._seen if (job := _job_of_script(pid))}
        self._seen = pids
        return [job for pid, job in self._jobs.items() if b"\nState:\tT" in _status(pid)]


def _job_of_script(pid: str) -> str | None:
    parent = _PARENT.search(_status(pid))
    if parent is None or not _status(parent[1].decode()).startswith(b"Name:\tslurmstepd\n"):
        return None
    stepds = [process for process in read_table([int(parent[1])]).processes.values() if process.is_stepd]
    titles = (_TITLE.match(description.command) for description in describe(stepds).values())
    return next((title["job"] for title in titles if title and title["step"] == "batch"), None)


def _status(pid: str) -> bytes:
    with contextlib.suppress(OSError):
        return read_status(f"/proc/{pid}")
    return b""


# The Unix sockets on which each slurmstepd listens for slurmd.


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


# The batch scripts that slurmd keeps on its node, which spares asking slurmctld for them.


def read_spooled_script(spool: Path, job: str) -> str:
    """Empty if there is none there. `spool` is the SlurmdSpoolDir, and `job` a raw id."""
    for folder in (f"job{job:0>5}", job):
        with suppress(OSError):
            # The file belongs to the job's owner.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with os.fdopen(os.open(spool / folder / "slurm_script", flags), "rb") as script:
                return (script.read(_MOST_BYTES) or b"").decode(errors="replace")
    return ""
