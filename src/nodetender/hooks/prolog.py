"""`nodetender-prolog-wait`, which `prolog.sh` runs. It returns as soon as the job's nodes are up.

Slurm looks at a job that waits for nodes only every 30 s, and when its prolog ends. It runs one prolog for
every job and array task, so this program imports next to nothing. It hands its host list to the watcher
that all prologs share, starting one if there is none, and turns into a shell that waits for the answer.
"""

# pathlib and contextlib are too dear.
# ruff: noqa: PTH102, PTH108, PTH116, PTH123, PTH208

import _socket  # `socket` would take as long to import as Python takes to start
import fcntl
import os
import stat
import sys
import time
import zlib

_TEMP = "/tmp"
_BACKLOG = 4096
_WAIT = 'read -r error && echo "nodetender-prolog: $error" >&2; exit 0'
_WHERE_SLURM_IS = ("PATH", "SLURM_CLUSTER_NAME", "SLURM_CONF", "SLURM_CONF_SERVER")


def main() -> None:
    try:
        if hostlist := os.environ.get("SLURM_JOB_NODELIST"):
            request = f"{_started_at()} {hostlist}\n"
            watcher = _connect()
            watcher.sendall(request.encode())
            os.dup2(watcher.fileno(), 0)
            os.set_inheritable(0, True)
            os.execv("/bin/sh", ["nodetender-prolog", "-c", _WAIT])
    except Exception as error:  # any exit but 0 would requeue the job
        print(f"nodetender-prolog: {error}", file=sys.stderr)


def _started_at() -> float:
    """When Slurm's limit began to run for this prolog, or for the oldest of those that wait for it."""
    age = 0.0
    if os.environ.get("SLURM_SCRIPT_CONTEXT") == "prolog_slurmctld":
        # The leader of our process group may be a site's script that has used some of it.
        age = max(map(_age, [str(os.getpgrp()), *os.environ.get("NODETENDER_PROLOGS", "").split()]))
    return time.monotonic() - age


def _age(pid: str) -> float:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
    except (OSError, IndexError):
        return 0
    return max(time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"), 0)


def _connect() -> _socket.socket:
    try:
        folder = private_folder(_TEMP)
    except OSError:
        return _start_watcher(None, None)  # for this job alone
    fcntl.flock(folder, fcntl.LOCK_EX)  # a watcher takes it too before it leaves
    try:
        path = f"/proc/self/fd/{folder}/{_watcher_name()}"
        connection = _socket.socket(_socket.AF_UNIX)
        return connection if connection.connect_ex(path) == 0 else _start_watcher(_listen(path), folder)
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)


def _watcher_name() -> str:
    """Each cluster has a watcher of its own, and so has each copy of this program."""
    marks = [__file__, os.stat(__file__).st_mtime, *map(os.environ.get, _WHERE_SLURM_IS)]
    return f"{zlib.crc32(ascii(marks).encode()):08x}"


def private_folder(parent: str) -> int:
    """An open folder that only this user can enter. If somebody else has taken its name, it gets another."""
    usual = f"nodetender-prolog-{os.geteuid()}"
    if (folder := _open_if_private(f"{parent}/{usual}", make=True)) is not None:
        return folder
    for name in sorted(name for name in os.listdir(parent) if name.startswith(f"{usual}-")):
        if (folder := _open_if_private(f"{parent}/{name}", make=False)) is not None:
            return folder
    if (folder := _open_if_private(f"{parent}/{usual}-{os.urandom(8).hex()}", make=True)) is not None:
        return folder
    raise PermissionError(f"cannot make a folder in {parent}")


def _open_if_private(path: str, *, make: bool) -> int | None:
    try:
        if make:
            os.mkdir(path, 0o700)
    except FileExistsError:
        pass
    try:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    found = os.fstat(folder)
    if found.st_uid == os.geteuid() and not found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        return folder
    os.close(folder)
    return None


def _start_watcher(listener: _socket.socket | None, folder: int | None) -> _socket.socket:
    """Gives a connection to it. It listens before it is forked, so no prolog has to wait for it to start."""
    ours, theirs = _socket.socketpair()
    if os.fork() == 0:
        try:
            # Slurm kills a prolog's process group, and waits for its output to end.
            os.setsid()
            ours.close()
            if folder is not None:
                fcntl.flock(folder, fcntl.LOCK_UN)  # or it would stay locked if the prolog were killed now
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in range(3):
                os.dup2(nowhere, descriptor)
            from nodetender.hooks.prolog_watcher import watch

            watch(theirs.detach(), listener.detach() if listener else None)
        finally:
            os._exit(0)
    return ours


def _listen(path: str) -> _socket.socket | None:
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        if os.path.lexists(path):
            os.unlink(path)  # its watcher was killed
        listener.bind(path)
        listener.listen(_BACKLOG)
    except OSError:  # a full disk
        return None
    return listener
