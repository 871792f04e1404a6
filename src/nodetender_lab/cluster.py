"""The lab: a head node, its daemons, and a fake cloud whose instances are hosts."""

import json
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self

from nodetender_lab import cloud_command, nfs_checks, slurm
from nodetender_lab.clock import RealClock
from nodetender_lab.cloud import Cloud
from nodetender_lab.daemon import Daemon
from nodetender_lab.errors import LabError, NotRepaired
from nodetender_lab.faults import find_fault
from nodetender_lab.gridengine import GridEngineOnHead
from nodetender_lab.host import Host
from nodetender_lab.image import build_image, write_file
from nodetender_lab.machines import LabMachines
from nodetender_lab.rack import LAB, Rack, check_machine
from nodetender_lab.request_server import RequestServer
from nodetender_lab.settings_file import CLOUD_SOCKET
from nodetender_lab.slurm_conf import head_addresses, static_addresses
from nodetender_lab.slurm_releases import Release, find_release
from nodetender_lab.software import overlays
from nodetender_lab.spec import BACKUP_HEAD, Spec
from nodetender_lab.stage import JobView, NodeView, Record, T


class Lab:
    """The real Stage, whose methods are described there. It runs from now until `close`."""

    controller: Daemon
    slurmctld: Daemon
    _scheduler: slurm.SlurmOnHead | GridEngineOnHead

    def __init__(
        self, spec: Spec, slurm_series: str | None = None, say: Callable[[str], None] = print
    ) -> None:
        check_machine()
        self.spec = spec
        self.release = find_release(slurm_series)
        if spec.scheduler == "gridengine":  # it is the machine's own, and so are its libraries
            self.release = Release(self.release.version)
        self.cleanup = ExitStack()  # unwound at `close`, so what is added runs while the lab still stands
        self._say = say
        self._printed: dict[str, tuple[object, str]] = {}
        try:
            self._start_head()
            self._start_cloud()
            self._start_static_nodes()
            if spec.controller:
                self.controller.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.cleanup.close()

    def host(self, name: str = "head") -> Host:
        """A head, or the host that is behind a node now."""
        return self._heads.get(name) or self.machines.host(self.cloud.instance_of(name))

    @property
    def backup_slurmctld(self) -> Daemon:
        if not isinstance(self._scheduler, slurm.SlurmOnHead) or not self._scheduler.backup:
            raise LabError("this lab has no backup slurmctld; Spec(backup_controller=True) gives it one")
        return self._scheduler.backup

    @property
    def slurmdbd(self) -> Daemon:
        if not isinstance(self._scheduler, slurm.SlurmOnHead) or not self._scheduler.accounting:
            raise LabError("this lab has no slurmdbd; Spec(accounting=True) gives it one")
        return self._scheduler.accounting.slurmdbd

    def fail_over(self, unplug: bool) -> None:
        """Kill the primary slurmctld, and wait for the backup. With `unplug`, the head leaves the network.

        The primary first has time to save its state. To lose its last changes, kill it beforehand.
        """
        if not self.backup_slurmctld.running:
            raise LabError(f"the backup slurmctld is not running:\n{self.backup_slurmctld.log_tail()}")
        assert isinstance(self._scheduler, slurm.SlurmOnHead)
        if self.slurmctld.running:
            self.sleep(slurm.SAVE_SECONDS)
            self.slurmctld.kill()
        self._scheduler.turn_to_backup()
        self.slurm_host = BACKUP_HEAD
        self.wait_until("the backup slurmctld is in charge", self._scheduler.answers, 120)
        if unplug:
            self.head.set_link(up=False)

    def run(
        self,
        *argv: str,
        user: str = "root",
        host: str = "head",
        check: bool = True,
        input: str = "",
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        return self.host(host).run(*argv, user=user, check=check, input=input, timeout=timeout)

    def submit(self, script: str, *options: str, user: str = "user1") -> str:
        return self._scheduler.submit(script, options, user)

    def jobs(self) -> list[JobView]:
        return self._scheduler.jobs()

    def job(self, job_id: str) -> JobView:
        for job in self.jobs():
            if job.id in (job_id, f"{job_id}+0"):
                return job
        raise LabError(f"the scheduler knows no job {job_id}; Slurm forgets finished ones after MinJobAge")

    def nodes(self) -> list[NodeView]:
        return self._scheduler.nodes()

    def node(self, name: str) -> NodeView:
        for node in self.nodes():
            if node.name == name:
                return node
        raise LabError(f"the scheduler knows no node {name}")

    def inject(self, fault: str, node: str) -> None:
        find_fault(fault).apply(self, node)

    def nodetender(self, *arguments: str) -> str:
        return self.run("nodetender", *arguments, user=self.spec.controller_user).stdout

    def first_mount(self, node: str) -> bool:
        return nfs_checks.first_mount(self.host(node))

    def may_mount(self, address: str) -> bool:
        live = [each for each in self.cloud.alive(None) if each.address == address]
        if live:
            return nfs_checks.may_mount(self.machines.host(live[0]))
        return nfs_checks.stranger_may_mount(self.rack, address)

    def is_listed(self, address: str) -> bool:
        return nfs_checks.is_listed(self.head, address)

    def history(self) -> list[Record]:
        return self._records("history")

    def events(self) -> list[Record]:
        return self._records("events")

    def read(self, name: str) -> str:
        path = self._shared(name)
        return path.read_text(errors="replace") if path.exists() else ""

    def write(self, name: str, text: str) -> None:
        write_file(self._shared(name), text)

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait_until(self, description: str, condition: Callable[[], T | None], timeout: float = 60) -> T:
        began = time.monotonic()
        while True:
            asked = time.monotonic()
            if value := condition():
                return value
            if asked - began > timeout:
                raise NotRepaired(f"waited {timeout:g} s in vain until {description}\n{self.describe()}")
            # A costly condition is asked less often, so that waiting labs leave the cores to working ones.
            time.sleep(min(max(0.2, 5 * (time.monotonic() - asked)), 3.0))

    def say(self, text: str) -> None:
        self._say(text)

    def describe(self) -> str:
        """The state of things, for a person who wonders what went wrong."""
        parts = {
            "the controller's log": self.controller.log_tail(),
            "live instances": "\n".join(
                f"{each.id} {each.node} {each.state} {each.address}" for each in self.cloud.alive(None)
            ),
            **self.machines.describe(),
            **self._scheduler.describe(),
        }
        return "\n".join(f"--- {title}\n{text.rstrip()}" for title, text in parts.items())

    def _shared(self, name: str) -> Path:
        return self.rack.path(f"{LAB}/shared{slurm.SHARED}/{name}")

    def _records(self, command: str) -> list[Record]:
        """The command costs a second of CPU, so it is not run again while the ledger stays the same."""
        stamp = None
        with suppress(FileNotFoundError):
            folder = self.head.path("/var/lib/nodetender")
            files = [(folder / name).stat() for name in ("ledger.sqlite", "ledger.sqlite-wal")]
            # A write within the same tick of the file system's clock would not show.
            if all(time.time() - file.st_mtime > 0.1 for file in files):
                stamp = [(file.st_ino, file.st_mtime_ns) for file in files]
        earlier, text = self._printed.get(command, (None, ""))
        if stamp is None or stamp != earlier:
            text = self.nodetender(command, "--json")
            self._printed[command] = stamp, text
        records: list[Record] = json.loads(text)
        return records

    def _start_head(self) -> None:
        self.rack = Rack(overlays(self.spec, self.release))
        self.cleanup.callback(self.rack.close)
        build_image(self.rack, self.spec, self.release)
        self._heads = {
            name: Host(self.rack, name, address, ("sh", f"{LAB}/shell/head.sh"))
            for name, address in head_addresses(self.spec).items()
        }
        for host in self._heads.values():
            host.power_on()
        self.head = self._heads["head"]
        self.slurm_host = "head"  # where Slurm's commands work, also after a fail-over
        user = self.spec.controller_user
        self.head.run("install", "-d", "-o", user, "-g", user, "/run/nodetender")  # as its unit would
        self._scheduler = (
            slurm.SlurmOnHead(self.head, self.spec, self._heads.get(BACKUP_HEAD))
            if self.spec.scheduler == "slurm"
            else GridEngineOnHead(self.head, self.spec)
        )
        self.slurmctld = self._scheduler.daemon  # or sge_qmaster
        log = self.head.folder / "nodetender.log"
        self.controller = Daemon(self.head, ["nodetender", "run"], log, user=user, ready=self._can_be_woken)
        self._scheduler.start()
        if self.spec.nfs:
            nfs_checks.start_server(self.head)

    def _can_be_woken(self) -> bool:
        return "/run/nodetender/wake" in Path(f"/proc/{self.head.pid}/net/unix").read_text()

    def _start_cloud(self) -> None:
        self.machines = LabMachines(
            self.rack,
            on_halt=lambda instance_id: self.cloud.stop(instance_id),
            configless=self.spec.configless,
        )
        self.cloud = Cloud(RealClock(), self.machines)
        socket_path = self.rack.path(CLOUD_SOCKET)
        server = RequestServer(str(socket_path), partial(cloud_command.answer, self.cloud), root_only=False)
        socket_path.chmod(0o666)
        closing = threading.Event()

        def keep_time() -> None:
            while not closing.wait(0.1):
                self.cloud.advance()

        timekeeper = threading.Thread(target=keep_time, daemon=True)
        timekeeper.start()
        for step in (self.cloud.mend, server.close, timekeeper.join, closing.set, self.machines.close):
            self.cleanup.callback(step)

    def _start_static_nodes(self) -> None:
        # As untagged instances they take the same faults as pool nodes, and are none of nodetender's.
        addresses = static_addresses(self.spec)
        for name, address in addresses.items():
            self.cloud.start(self.cloud.add(name, cluster=None, boots=True, address=address).id)
        if addresses:
            self.wait_until(
                "the static nodes are up",
                lambda: all(node.idle for node in self.nodes() if node.name in addresses),
                self.spec.boot_delay + 90,
            )
