"""The namespaces that hold a whole lab. Its files are in a tmpfs there, so nothing can be left behind."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath

import psutil

from nodetender_lab.errors import LabError, LabUnavailable
from nodetender_lab.slurm_releases import SYSTEM_PATH

LAB = PurePosixPath("/run/lab")  # the lab's own files, as every host sees them
SHELL = Path(__file__).with_name("shell")
UNSHARE = ("unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--kill-child")


def check_machine() -> None:
    """Raise LabUnavailable unless a lab could start here."""
    if os.geteuid() != 0:
        raise LabUnavailable("the lab needs root, to make namespaces and to run Slurm's daemons in them")
    for program in ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch"):
        if not shutil.which(program, path=SYSTEM_PATH):
            raise LabUnavailable(f"the lab needs {program}; `make demo` installs it")


def only_child(parent: subprocess.Popen[str] | psutil.Process) -> psutil.Process | None:
    """unshare and nsenter fork to enter a pid namespace, and pass no signal on."""
    with suppress(psutil.NoSuchProcess):
        return next(iter(psutil.Process(parent.pid).children()), None)
    return None


class Rack:
    def __init__(self, overlays: Mapping[Path, Sequence[Path]]) -> None:
        """Each folder in `overlays` is replaced, in that order, by those given for it, the topmost first."""
        pairs = [(str(folder), ":".join(map(str, layers))) for folder, layers in overlays.items()]
        self.closed = False
        self._janitors: list[subprocess.Popen[bytes]] = []
        self._process = subprocess.Popen(
            [*UNSHARE, "--mount-proc", "sh", str(SHELL / "rack.sh"), *chain(*pairs)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"PATH": SYSTEM_PATH},
            cwd="/",
            umask=0o022,
            start_new_session=True,  # Ctrl-C is for the owner, who then closes the lab in order
        )
        assert self._process.stdout
        said = self._process.stdout.readline()
        first = only_child(self._process)
        if said != "ready\n" or first is None:
            said += self._process.communicate()[0]
            raise LabUnavailable(f"the lab could not make its namespaces: {said.strip()}")
        self.pid = first.pid
        self.enter = ("nsenter", f"--target={self.pid}", "--mount", "--pid", "--net")

    def path(self, inside: str | PurePosixPath) -> Path:
        """A path under /run/lab, as seen from outside."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def run(self, *argv: str) -> None:
        done = subprocess.run([*self.enter, *argv], env={"PATH": SYSTEM_PATH}, capture_output=True, text=True)
        if done.returncode != 0:
            raise LabError(f"`{' '.join(argv)}` failed in the lab: {done.stderr.strip()}")

    def afterwards(self, script: str) -> None:
        """Run a shell script on the machine as the lab begins to end, even if its owner was killed.

        For what namespaces do not take with them, such as a cgroup. The lab's processes may still be dying.
        """
        waiting = ["sh", "-c", f"cat >/dev/null\n{script}"]
        janitor = subprocess.Popen(
            waiting, stdin=subprocess.PIPE, env={"PATH": SYSTEM_PATH}, cwd="/", start_new_session=True
        )
        self._janitors.append(janitor)

    def close(self) -> None:
        self.closed = True
        for janitor in self._janitors:
            assert janitor.stdin
            janitor.stdin.close()
        self._process.communicate()
        for janitor in self._janitors:
            janitor.wait()
