"""Runs a test in its own pid, mount and network namespaces.

There it sees, and can kill, only what it started itself: never the jobs of a lab that runs beside it.
"""

import ctypes
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
from pathlib import Path

import pytest

from nodetender_lab.freezer import Freezer, can_freeze

USER = 54321
CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWPID, CLONE_NEWNET = 0x20000, 0x4000000, 0x20000000, 0x40000000
PR_SET_PDEATHSIG = 1
V1, V2 = Path("/sys/fs/cgroup/freezer"), Path("/sys/fs/cgroup/unified")

libc = ctypes.CDLL(None, use_errno=True)


def call(function, *arguments):
    if function(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def wait_for(condition, seconds=20):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, "waited in vain"
        time.sleep(0.05)
    return result


class Node:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp())
        self.folder.chmod(0o755)
        self.freezer = Freezer()
        self.name = f"nodetender-test-{secrets.token_hex(6)}"

    def start(self, *command, job=None, user=USER, cgroup=None, hierarchy=V1, **options):
        environment = {"PATH": "/usr/bin:/bin"} | ({"SLURM_JOB_ID": job} if job else {})
        process = subprocess.Popen(
            command or ["sleep", "600"], user=user, env=environment, cwd="/", **options
        )
        if cgroup:
            (self.cgroup(hierarchy, cgroup) / "cgroup.procs").write_text(str(process.pid))
        wait_for(Path(f"/proc/{process.pid}/environ").read_bytes)
        return process

    def start_stepd(self, step, *, user=0, program="slurmstepd", **options):
        """A shell that looks like a slurmstepd, with a task that has a child."""
        if not (self.folder / program).exists():
            shutil.copy("/bin/bash", self.folder / program)
        link = Path(tempfile.mkdtemp(dir=self.folder)) / "slurmstepd"
        link.parent.chmod(0o755)
        link.symlink_to(self.folder / program)
        become = f"setpriv --reuid {USER}" if user == 0 else ""
        script = f"read -r _; {become} sh -c 'sleep 600 & echo $$ $!; wait' & wait"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        stepd = self.start(
            f"slurmstepd: [{step}]", "-c", script, executable=link, user=user, **pipes, **options
        )
        stepd.stdin.close()
        stepd.task, stepd.grandchild = map(int, stepd.stdout.readline().split())
        return stepd

    def cgroup(self, hierarchy, path=""):
        folder = hierarchy / self.name / path
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def remove(self):
        shutil.rmtree(self.folder)
        for top in Path("/sys/fs/cgroup").glob(f"*/{self.name}"):
            for folder, _, _ in os.walk(top, topdown=False):
                Path(folder).rmdir()


def require(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def on_private_node(test):
    """The test takes a Node and, if it is parametrized, one more argument named `case`."""

    def plain():
        _run(test)

    def parametrized(case):
        _run(lambda node: test(node, case))

    return pytest.mark.cluster(plain if test.__code__.co_argcount == 1 else parametrized)


def _run(test):
    require(can_freeze() and V2.exists(), "root, and both cgroup v1 and v2")
    node = Node()
    verdicts, report = os.pipe()
    keeper = _fork(lambda: _keep_namespaces(lambda: _report(test, node, report), report))
    os.close(report)
    try:
        with os.fdopen(verdicts) as pipe:
            verdict = pipe.read()
    except BaseException:
        os.kill(keeper, signal.SIGKILL)
        raise
    finally:
        node.freezer.close()
        os.waitpid(keeper, 0)
        node.remove()
    if verdict != "passed":
        pytest.fail(verdict or "the private node did not start", pytrace=False)


def _fork(work):
    if pid := os.fork():
        return pid
    try:
        call(libc.prctl, PR_SET_PDEATHSIG, signal.SIGKILL)
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _keep_namespaces(work, report):
    def init():
        subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)
        worker = _fork(work)
        os.close(report)
        while os.wait()[0] != worker:
            pass

    call(libc.unshare, CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    call(libc.unshare, CLONE_NEWPID)
    first = _fork(init)
    os.close(report)
    os.waitpid(first, 0)


def _report(test, node, report):
    try:
        test(node)
        verdict = "passed"
    except BaseException:
        verdict = traceback.format_exc()
    os.write(report, verdict.encode())
    os.close(report)
