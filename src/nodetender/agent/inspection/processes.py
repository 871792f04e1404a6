"""The process table, from /proc. psutil would block on the very processes that are being looked for."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nodetender.agent.inspection import cgroups
from nodetender.agent.inspection.errands import Errands
from nodetender.agent.inspection.text import one_line

_PF_EXITING = 0x4
_PF_KTHREAD = 0x200000
_SIGKILL_BIT = 1 << (signal.SIGKILL - 1)
_DEAD_STATES = ("Z", "X")
_GONE = (FileNotFoundError, ProcessLookupError)
_MAX_ENVIRONMENT_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Process:
    pid: int
    start_ticks: int  # since boot; pids get reused, but not within one tick
    parent: int
    uid: int
    name: str
    thread: int  # the one described below: `pid`, unless that has exited before the others
    state: str  # as in ps
    kill_pending: bool
    exiting: bool
    cgroup_job: str | None  # a job id or a SLUID
    from_slurmd: bool
    is_stepd: bool
    cpu: int = field(compare=False)  # where it last ran

    @property
    def identity(self) -> tuple[int, int]:
        return (self.pid, self.start_ticks)

    def started_at(self, booted_at: float) -> float:
        return booted_at + self.start_ticks / os.sysconf("SC_CLK_TCK")

    @property
    def dying(self) -> bool:
        # The kernel drops signals to a process that is already exiting, so one stuck there may show none.
        return self.kill_pending or self.exiting


@dataclass(frozen=True)
class ProcessTable:
    processes: dict[int, Process]  # without kernel threads and zombies
    unread: tuple[int, ...]  # pids that did not answer


@dataclass(frozen=True)
class SelfDescription:
    """What a process says of itself, which may be lies."""

    command: str
    job: str | None


def boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def read_table(pids: Iterable[int] | None = None) -> ProcessTable:
    """These processes, or all."""
    wanted = _numbers_in(Path("/proc")) if pids is None else list(pids)
    answers = _process_reads.run(wanted)
    return ProcessTable(
        {pid: process for pid, process in answers.items() if process},
        tuple(pid for pid in wanted if pid not in answers),
    )


def describe(processes: Collection[Process]) -> dict[Process, SelfDescription]:
    """Command lines and SLURM_JOB_ID, for those processes whose memory can be read."""
    # A daemon's title is read apart, so that users' stuck processes cannot use up the threads for it.
    stepds = {(p.pid, p.thread): p for p in processes if p.is_stepd}
    others = {(p.pid, p.thread): p for p in processes if not p.is_stepd}
    return {
        group[key]: description
        for group, reads in ((stepds, _title_reads), (others, _description_reads))
        for key, description in reads.run(group).items()
    }


def waits_on(process: Process) -> str:
    """The kernel function in which the process sleeps, or nothing."""
    try:
        name = one_line(Path(f"/proc/{process.pid}/task/{process.thread}/wchan").read_bytes())
    except OSError:
        return ""
    return "" if name == "0" else name


@dataclass(frozen=True)
class _Stat:
    thread: int
    name: bytes
    state: str
    parent: int
    flags: int
    start_ticks: int
    cpu: int


def _read_stat(pid: int, thread: int) -> _Stat:
    # The name may hold anything, parentheses included; nothing after it does.
    head, _, tail = Path(f"/proc/{pid}/task/{thread}/stat").read_bytes().rpartition(b")")
    fields = tail.split()
    if not fields:
        raise ProcessLookupError
    name = head.partition(b"(")[2]
    return _Stat(thread, name, fields[0].decode(), *(int(fields[place]) for place in (1, 6, 19, 36)))


def _telling_thread(leader: _Stat) -> _Stat | None:
    """A killed process whose one thread is stuck shows as a zombie; that thread tells the truth."""
    if leader.state not in _DEAD_STATES:
        return leader
    living = []
    for thread in _numbers_in(Path(f"/proc/{leader.thread}/task")):
        with contextlib.suppress(*_GONE):
            if (stat := _read_stat(leader.thread, thread)).state not in _DEAD_STATES:
                living.append(stat)
    return min(living, key=lambda stat: stat.state != "D", default=None)


def _read_process(pid: int) -> Process | None:
    try:
        leader = _read_stat(pid, pid)
        if leader.flags & _PF_KTHREAD or not (telling := _telling_thread(leader)):
            return None
        folder = Path(f"/proc/{pid}/task/{telling.thread}")
        lines = (folder / "status").read_bytes().split(b"\n")
        cgroup_file = (folder / "cgroup").read_bytes().decode(errors="replace")
    except _GONE:
        return None
    status = {name: value for name, _, value in (line.partition(b":") for line in lines)}
    uid = int(status[b"Uid"].split()[0])
    return Process(
        pid=pid,
        start_ticks=leader.start_ticks,
        parent=leader.parent,
        uid=uid,
        name=one_line(leader.name),
        thread=telling.thread,
        state=telling.state,
        kill_pending=bool((int(status[b"SigPnd"], 16) | int(status[b"ShdPnd"], 16)) & _SIGKILL_BIT),
        exiting=bool(telling.flags & _PF_EXITING),
        cgroup_job=cgroups.job_of(cgroup_file),
        from_slurmd=cgroups.descends_from_slurmd(cgroup_file),
        is_stepd=uid == 0 and leader.name == b"slurmstepd" and _runs_slurmstepd(folder),
        cpu=telling.cpu,
    )


def _runs_slurmstepd(folder: Path) -> bool:
    """Root and the name are not enough: anyone can run a setuid program through a link of that name."""
    try:
        # Debian's is slurmstepd-wlm, and after an upgrade the kernel appends " (deleted)".
        return (folder / "exe").readlink().name.startswith("slurmstepd")
    except OSError:
        return False


def _read_description(key: tuple[int, int]) -> SelfDescription:
    folder = Path("/proc/{}/task/{}".format(*key))
    with (folder / "cmdline").open("rb") as file:
        command = one_line(file.read(1024))
    try:
        with (folder / "environ").open("rb") as file:
            environment = file.read(_MAX_ENVIRONMENT_BYTES)
    except OSError:
        environment = b""
    job = re.search(rb"(?:^|\0)SLURM_JOB_ID=([1-9][0-9]{0,9})\0", environment)
    return SelfDescription(command, job[1].decode() if job else None)


def _numbers_in(folder: Path) -> list[int]:
    return [int(entry.name) for entry in folder.iterdir() if entry.name.isdigit()]


_process_reads = Errands(_read_process)
_title_reads = Errands(_read_description)
_description_reads = Errands(_read_description)
