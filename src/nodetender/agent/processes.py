"""The process table, from /proc. psutil would block on the very processes that are being looked for."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from nodetender.agent.timed_reads import TimedReads
from nodetender.errors import NodetenderError
from nodetender.text import one_line

_PF_EXITING = 0x4
_PF_KTHREAD = 0x200000
_SIGKILL_BIT = 1 << (signal.SIGKILL - 1)
_DEAD_STATES = ("Z", "X")
_GONE = (FileNotFoundError, ProcessLookupError)
_SCRIPT_COPY = re.compile(r"\S*/job[0-9]+/slurm_script")
_MAX_ENVIRONMENT_BYTES = 1024 * 1024

# A job's directory is named for its id or, in cgroup v2 from Slurm 26.05, for its SLUID. With several slurmds
# on a host the node's name is added, and in a container the whole tree has a prefix.
_JOB_CGROUP = re.compile(
    r"/slurm(?:_[^/]+)?/uid_[0-9]+/job_(?P<v1>[0-9]+)(?:/|$)"
    r"|/(?:[^/]+_)?slurmstepd[^/]*\.scope/(?:job_(?P<v2>[0-9]+)|(?P<sluid>s[0-9A-Z]{13}))(?:/|$)"
)
_SLURMD_CGROUP = re.compile(r"/slurmd\.service(?:/|$)")
# systemd lets each user make cgroups of any name below these.
_DELEGATED = re.compile(r"/(?:user\.slice|user@[0-9]+\.service)/.*")

_PENDING = re.compile(rb"\n(?:Sig|Shd)Pnd:\s*([0-9a-f]+)")

_LAST_RAN = re.compile(rb"\nse\.exec_start\s*:\s*([0-9.]+)")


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
    is_epilog: bool = False
    is_script: bool = False  # the shell of a job's script, which mostly just waits for the real command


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
    """The thread that shows the process's state. One with a stuck thread looks like a zombie."""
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
        cgroup_job=_job_of_cgroup(cgroup_file),
        from_slurmd=_descends_from_slurmd(cgroup_file),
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
    is_epilog = b"SLURM_SCRIPT_CONTEXT=epilog_slurmd" in environment.split(b"\0")
    # slurmd runs its own copy of the script. Unless it is given another, a job has the script's name.
    name = re.search(rb"(?:^|\0)SLURM_JOB_NAME=([^\0]+)", environment)
    command, copies = _SCRIPT_COPY.subn(lambda _: one_line(name[1], 80) if name else "job-script", command)
    return SelfDescription(command, job[1].decode() if job else None, is_epilog, bool(copies))


def _numbers_in(folder: Path) -> list[int]:
    return [int(entry.name) for entry in folder.iterdir() if entry.name.isdigit()]


_process_reads = TimedReads(_read_process)
_title_reads = TimedReads(_read_description)
_description_reads = TimedReads(_read_description)


# What a process's cgroups prove about it. Unlike its name or environment, its owner cannot choose them.


def _job_of_cgroup(cgroup_file: str) -> str | None:
    """The job id or SLUID that /proc/PID/cgroup names, in any hierarchy."""
    for path in _paths_made_by_root(cgroup_file):
        if job := _JOB_CGROUP.search(path):
            return job["v1"] or job["v2"] or job["sluid"]
    return None


def _descends_from_slurmd(cgroup_file: str) -> bool:
    """Where Slurm makes no cgroups, everything that a job starts stays in slurmd's own."""
    return any(_SLURMD_CGROUP.search(path) for path in _paths_made_by_root(cgroup_file))


def _paths_made_by_root(cgroup_file: str) -> Iterator[str]:
    for line in cgroup_file.split("\n"):
        yield _DELEGATED.sub("", line.split(":", 2)[-1])


# A look for killed processes that is cheap enough to take every few seconds, and asks nobody.


def killed_processes() -> frozenset[int]:
    """Users' processes that were sent SIGKILL and are still here. It may miss some: it is no evidence."""
    killed = set()
    with os.scandir("/proc") as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.name.isdigit() and entry.stat().st_uid != 0 and _was_killed(entry.path):
                    killed.add(int(entry.name))
    return frozenset(killed)


def read_status(folder: str) -> bytes:
    """Unlike a process's `stat` and `cmdline`, its `status` takes no lock that a stuck process could hold."""
    descriptor = os.open(f"{folder}/status", os.O_RDONLY)
    try:
        return os.read(descriptor, 65536)
    finally:
        os.close(descriptor)


def daemon_pids(program: str) -> list[int]:
    with os.scandir("/proc") as entries:
        return [
            int(each.name) for each in entries if each.name.isdigit() and is_daemon(int(each.name), program)
        ]


def is_daemon(pid: int, program: str) -> bool:
    """Anyone can run a setuid program through a link of that name. munged has an account of its own."""
    with contextlib.suppress(OSError):
        status = read_status(f"/proc/{pid}")
        if status.startswith(f"Name:\t{program}\n".encode()) and (
            program == "munged" or b"\nUid:\t0\t" in status
        ):
            return os.geteuid() != 0 or Path(f"/proc/{pid}/exe").readlink().name.startswith(program)
    return False


def _was_killed(folder: str) -> bool:
    status = read_status(folder)
    alive = b"\nState:\tZ" not in status
    return alive and any(int(mask, 16) & _SIGKILL_BIT for mask in _PENDING.findall(status))


# Signalling a process that was seen earlier, and never a later holder of its pid.


def send_signal(process: Process, number: int, *, to_stepd: bool = False) -> bool:
    """Whether it was sent: not to a process that has gone, nor to a slurmstepd unless that is meant."""
    # A pidfd keeps naming one process, so the look that follows its opening holds until the signal.
    pidfd = _open_pidfd(process.pid)
    try:
        now = read_table([process.pid]).processes.get(process.pid)
        if not now or now.identity != process.identity or (now.is_stepd and not to_stepd):
            return False
        if pidfd is None:
            os.kill(process.pid, number)
        else:
            signal.pidfd_send_signal(pidfd, number)
    except ProcessLookupError:
        return False
    except PermissionError:
        raise NodetenderError(f"not permitted to signal process {process.pid}; run as root") from None
    finally:
        if pidfd is not None:
            os.close(pidfd)
    return True


def _open_pidfd(pid: int) -> int | None:
    """None if the process has gone, before Linux 5.3, and in a Python that was built for such kernels."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None


# For how long a process has not run: for one that is stuck, the time that it has been stuck.


def seconds_waiting(process: Process) -> float | None:
    """None if it has gone, or if the kernel does not show its scheduler's statistics."""
    try:
        then = _last_ran(f"/proc/{process.pid}/task/{process.thread}/sched")
        with ThreadPoolExecutor(1) as throwaway:
            now = throwaway.submit(_clock_of, process.cpu).result()
    except OSError:
        return None
    return max(now - then, 0) if then and now else None


def _clock_of(cpu: int) -> float | None:
    """Each CPU's clock leaves out its own interrupts and stolen time. Only a task there can read it."""
    os.sched_setaffinity(0, {cpu})  # moves just this thread
    return _last_ran("/proc/thread-self/sched")


def _last_ran(path: str) -> float | None:
    found = _LAST_RAN.findall(Path(path).read_bytes())  # the first line holds a name that its owner chose
    return float(found[-1]) / 1000 if found else None


def protect_from_oom_killer() -> bool:
    """Whether it worked, which takes CAP_SYS_RESOURCE.

    Children inherit this. Mount probes and the site's check give it up before they start.
    """
    try:
        Path("/proc/self/oom_score_adj").write_text("-1000")
    except OSError:
        return False
    return True
