"""Running a test in namespaces of its own, where /etc, /run, /srv and /var/lib/nfs are throwaway."""

import ctypes
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import traceback
from pathlib import Path

import pytest

_MOUNT_PID_AND_NETWORK = 0x00020000 | 0x20000000 | 0x40000000
_PR_SET_PDEATHSIG = 1
_SET_UP = """
mount --make-rprivate /
mount -t proc proc /proc
for folder in /run /srv /var/lib/nfs; do mount -t tmpfs -o mode=755 private $folder; done
mkdir /run/etc /run/etc.work /srv/home /srv/data
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc.work private /etc
rm -rf /etc/hosts /etc/exports /etc/exports.d /etc/nsswitch.conf /etc/host.conf
echo '127.0.0.1 localhost' >/etc/hosts
printf 'hosts: files\\npasswd: files\\ngroup: files\\nservices: files\\n' >/etc/nsswitch.conf
echo 'multi on' >/etc/host.conf
touch /etc/exports /var/lib/nfs/etab /var/lib/nfs/rmtab
ip link set lo up
ip route add local 10.0.0.0/16 dev lo
"""


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def on_private_machine(test):
    """The machine holds every address in 10.0.0.0/16, so a test can ask for a mount from any of them."""

    @pytest.mark.cluster
    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        if os.geteuid() != 0 or not all(map(shutil.which, ["exportfs", "rpc.mountd", "rpcbind", "ip"])):
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up("needs root, nfs-kernel-server, rpcbind and iproute2")
        libc = ctypes.CDLL(None, use_errno=True)

        def first_process():
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            sh(_SET_UP)
            test(*args, **kwargs)

        def enter():
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if libc.unshare(_MOUNT_PID_AND_NETWORK) != 0:
                raise OSError(ctypes.get_errno(), "cannot make namespaces")
            assert in_child(first_process, report) == 0

        with tempfile.NamedTemporaryFile("a") as report:
            if in_child(enter, report) != 0:
                pytest.fail(Path(report.name).read_text(), pytrace=False)

    return wrapper


def in_child(function, report=None):
    """Gives its exit code, or minus the signal that ended it."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        function()
        os._exit(0)
    except BaseException:
        print(traceback.format_exc(), file=report, flush=True)
    finally:
        os._exit(1)
