"""A host of the lab: namespaces of its own, an address on the lab's switch, and a power switch."""

import ctypes
import itertools
import os
import socket
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path, PurePosixPath
from time import monotonic, sleep

import psutil

from nodetender_lab.errors import LabError
from nodetender_lab.rack import LAB, UNSHARE, Rack, only_child
from nodetender_lab.slurm_releases import SYSTEM_PATH
from nodetender_lab.users import USERS

_CLONE_NEWNET = 0x40000000
_ports = itertools.count(1)


def environment(user: str = "root") -> dict[str, str]:
    """All that a lab's process inherits: nothing of the caller's, such as cloud credentials, gets in."""
    return {
        "PATH": f"{sysconfig.get_path('scripts')}:{SYSTEM_PATH}",
        "HOME": USERS[user].home,
        "USER": user,
        "LOGNAME": user,
        "LANG": "C.UTF-8",
        "SLURM_CONF": "/etc/slurm/slurm.conf",
        "SGE_QMASTER_PORT": "6444",
        "SGE_EXECD_PORT": "6445",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        # Byte code makes each start far quicker, but root must leave none in another user's checkout.
        "PYTHONDONTWRITEBYTECODE": "" if Path(__file__).stat().st_uid == 0 else "1",
    }


def enter_command(pid: int, argv: Sequence[str], user: str = "root") -> list[str]:
    """What runs `argv` on the host whose first process is `pid`."""
    if user not in USERS:
        raise LabError(f"the lab has no user {user}; it has {', '.join(USERS)}")
    account = USERS[user]
    namespaces = ["--mount", "--pid", "--net", "--uts", "--ipc", "--time"]
    identity = [f"--setuid={account.uid}", f"--setgid={account.uid}"]
    return ["nsenter", f"--target={pid}", *namespaces, *identity, "env", "-C", account.home, "--", *argv]


class Host:
    def __init__(
        self,
        rack: Rack,
        name: str,
        address: str,
        init: Sequence[str],
        on_boot: Callable[[], None] = lambda: None,
        on_halt: Callable[[], None] = lambda: None,
        configless: bool = False,
    ) -> None:
        """`init` is its first process; `on_halt` is called if that ends by itself, other than to reboot."""
        self.name = name
        self.address = address
        self._rack = rack
        self._init = init
        self._on_boot = on_boot
        self._on_halt = on_halt
        self._inside = LAB / "hosts" / name
        self.folder = rack.path(self._inside)  # /run/host inside; it outlives reboots and the host itself
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o755)
        self._configless = configless
        self._port = ""
        self._first: psutil.Process | None = None
        self._powered = False
        self._settled = threading.Event()  # clear while the namespaces are being made
        self._settled.set()
        self._life: threading.Thread | None = None

    @property
    def pid(self) -> int:
        """That of its first process, as seen from outside."""
        self._settled.wait()
        first = self._first
        if first is None:
            raise LabError(f"host {self.name} is off. Its console:\n{self.console()}")
        return first.pid

    def path(self, inside: str | PurePosixPath) -> Path:
        """One of its files, as seen from outside. Follow no absolute link through it: that leads out."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def environment(self, user: str = "root") -> dict[str, str]:
        variables = environment(user)
        if self._configless:
            del variables["SLURM_CONF"]
        return variables

    def processes(self) -> list[psutil.Process]:
        """All but its first."""
        try:
            return psutil.Process(self.pid).children(recursive=True)
        except psutil.NoSuchProcess:
            raise LabError(f"host {self.name} has just gone off") from None

    def listens_on(self, port: int) -> bool:
        return f":{port:04X} 00000000:0000 0A" in Path(f"/proc/{self.pid}/net/tcp").read_text()

    def console(self) -> str:
        return (self.folder / "console.log").read_text(errors="replace")

    def power_on(self) -> None:
        """Returns at once; whatever needs the host waits for it."""
        if not self._powered:
            self._powered = True
            self._settled.clear()
            self._life = threading.Thread(target=self._live, daemon=True)
            self._life.start()

    def power_off(self) -> None:
        """A power cut: no process is warned, and no peer hears its connections close."""
        self._powered = False
        self._settled.wait()
        if first := self._first:
            self._unplug()
            with suppress(psutil.NoSuchProcess):
                first.kill()
            self._first = None
            if self._life:
                self._life.join(2)  # an unkillable process would keep the namespace for ever

    def set_link(self, *, up: bool) -> None:
        self._settled.wait()
        if self._first is None:
            raise LabError(f"host {self.name} is off")
        self._rack.run("ip", "link", "set", self._port, "up" if up else "down")

    def run(
        self, *argv: str, user: str = "root", check: bool = True, input: str = "", timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        command = enter_command(self.pid, argv, user)
        try:
            done = subprocess.run(
                command,
                input=input,
                capture_output=True,
                text=True,
                errors="replace",
                env=self.environment(user),
                timeout=timeout,
                umask=0o022,
            )
        except subprocess.TimeoutExpired:
            raise LabError(f"`{' '.join(argv)}` on {self.name} took more than {timeout:g} s") from None
        if check and done.returncode != 0:
            said = (done.stderr or done.stdout).strip()
            raise LabError(f"`{' '.join(argv)}` on {self.name} exited {done.returncode}: {said}")
        return done

    def open_socket(self) -> socket.socket:
        """A TCP socket on this host's network, with which our own process can serve or call its loopback."""

        def inside() -> socket.socket:
            with Path(f"/proc/{self.pid}/ns/net").open() as network:
                if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET) != 0:
                    raise LabError(f"cannot enter {self.name}'s network: {os.strerror(ctypes.get_errno())}")
            return socket.socket()

        # Only the calling thread changes its namespace, and a socket stays where it was made.
        with ThreadPoolExecutor(1) as throwaway:
            return throwaway.submit(inside).result()

    def _unplug(self) -> None:
        # A socket that lingers keeps a dead host's network alive, and it would go on answering.
        with suppress(LabError):
            self._rack.run("ip", "link", "set", self._port, "down")

    def _live(self) -> None:
        reboot = self.folder / "reboot"
        while True:
            self._boot_and_wait()
            if not self._powered or self._rack.closed or self._life is not threading.current_thread():
                return
            if not reboot.exists():
                break
            self._settled.clear()
            self._unplug()
            reboot.unlink()
            sleep(1)  # Slurm can date a boot a second early, and ignores one from before its request
        self._unplug()
        self._powered = False
        self._on_halt()

    def _boot_and_wait(self) -> None:
        self._port = f"port{next(_ports)}"
        wiring = {
            "HOST": str(self._inside),
            "NAME": self.name,
            "ADDRESS": self.address,
            # A reused address keeps its MAC, so that no neighbour's ARP cache goes stale.
            "MAC": f"02:00:{IPv4Address(self.address).packed.hex(':')}",
            "PORT": self._port,
        }
        since_boot = int(monotonic())
        fresh_uptime = ["--time", f"--boottime=-{since_boot}", f"--monotonic=-{since_boot}"]
        first = None
        try:
            with (self.folder / "console.log").open("a") as console:
                process = subprocess.Popen(
                    [*self._rack.enter, *UNSHARE, *fresh_uptime, "sh", f"{LAB}/shell/host.sh", *self._init],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=console,
                    text=True,
                    env={**self.environment(), **wiring},
                    umask=0o022,
                    start_new_session=True,
                )
            assert process.stdout
            with process.stdout:
                if process.stdout.readline() == "ready\n" and (unshare := only_child(process)):
                    self._first = first = only_child(unshare)
        finally:
            self._settled.set()
        if first and not self._powered:  # the power went while it was coming up
            with suppress(psutil.NoSuchProcess):
                first.kill()
        elif first:
            with suppress(LabError, FileNotFoundError):  # it may be off again already
                self._on_boot()
        process.wait()
        if self._first is first:
            self._first = None
