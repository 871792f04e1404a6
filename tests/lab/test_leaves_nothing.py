"""However a lab's owner ends, the machine is as it was."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.cluster

OWNER = """
import sys
from nodetender_lab.cluster import Lab
from nodetender_lab.spec import Spec

with Lab(Spec(static_nodes="n1", controller=False)) as lab:
    lab.rack.afterwards(f"rmdir {sys.argv[1]}")
    lab.run("sh", "-c", "setsid sleep 999 >/dev/null 2>&1 &", host="n1", user="user1")
    print("ready", flush=True)
    lab.sleep(999)
"""


def living(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                yield process


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_no_process_mount_or_file_outlives_the_owner(how, tmp_path):
    outside = tmp_path / "made-outside-the-namespaces"
    outside.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, outside],
        stdout=subprocess.PIPE,
        env={"PATH": "/usr/bin:/bin", "TMPDIR": tmp_path},
        cwd=tmp_path,
    ) as owner:
        try:
            assert owner.stdout.readline() == b"ready\n"
            processes = psutil.Process(owner.pid).children(recursive=True)
            names = {process.name().removesuffix("-wlm") for process in processes}
            assert "/run/lab" not in Path("/proc/self/mountinfo").read_text()
        finally:
            owner.send_signal(how)
    assert {"slurmctld", "slurmd", "munged", "sleep"} <= names

    deadline = time.monotonic() + 30
    while any(living(processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert list(living(processes)) == []
    assert list(tmp_path.iterdir()) == []
