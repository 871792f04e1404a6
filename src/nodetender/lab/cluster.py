"""The lab: a head node, its daemons, and a fake cloud whose instances are hosts."""

import json
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from nodetender.lab import cloud_command, slurm
from nodetender.lab.clock import RealClock
from nodetender.lab.cloud import Cloud
from nodetender.lab.daemon import Daemon
from nodetender.lab.errors import LabError, NotRepaired
from nodetender.lab.faults import find_fault
from nodetender.lab.host import Host
from nodetender.lab.image import build_image, write_file
from nodetender.lab.machines import LabMachines
from nodetender.lab.rack import LAB, Rack, check_machine
from nodetender.lab.request_server import RequestServer
from nodetender.lab.settings_file import CLOUD_SOCKET
from nodetender.lab.slurm_conf import HEAD_ADDRESS, static_addresses
from nodetender.lab.slurm_releases import find_release
from nodetender.lab.spec import Spec
from nodetender.lab.stage import JobView, NodeView, Record, T


class Lab:
    """The real Stage, whose methods are described there. It runs from now until `close`."""

    def __init__(
        self, spec: Spec, slurm_series: str | None = None, say: Callable[[str], None] = print
    ) -> None:
        check_machine()
        self.spec = spec
        self.release = find_release(slurm_series)
        self.cleanup = ExitStack()  # unwound at `close`, so what is added runs while the lab still stands
        self._say = say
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
        """The head, or the host that is behind a node now."""
        return self.head if name == "head" else self.machines.host(self.cloud.instance_of(name))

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
        return slurm.submit(self.head, script, options, user)

    def jobs(self) -> list[JobView]:
        return slurm.read_jobs(self.head)

    def job(self, job_id: str) -> JobView:
        for job in self.jobs():
            if job.id in (job_id, f"{job_id}+0"):
                return job
        raise LabError(f"Slurm knows no job {job_id}; it forgets finished ones after MinJobAge")

    def nodes(self) -> list[NodeView]:
        return slurm.read_nodes(self.head)

    def node(self, name: str) -> NodeView:
        for node in self.nodes():
            if node.name == name:
                return node
        raise LabError(f"Slurm knows no node {name}")

    def inject(self, fault: str, node: str) -> None:
        find_fault(fault).apply(self, node)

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
            "slurmctld's log": self.slurmctld.log_tail(15),
            "live instances": "\n".join(
                f"{each.id} {each.node} {each.state} {each.address}" for each in self.cloud.alive(None)
            ),
        }
        if self.slurmctld.running:
            parts["squeue"] = self.run("squeue", "--all", "--states=all", check=False).stdout
            parts["sinfo"] = self.run("sinfo", "--all", "--format=%20N %10P %16T %E", check=False).stdout
        return "\n".join(f"--- {title}\n{text.rstrip()}" for title, text in parts.items())

    def _shared(self, name: str) -> Path:
        return self.rack.path(f"{LAB}/shared{slurm.SHARED}/{name}")

    def _records(self, command: str) -> list[Record]:
        done = self.run("nodetender", command, "--json", user=self.spec.controller_user)
        records: list[Record] = json.loads(done.stdout)
        return records

    def _start_head(self) -> None:
        self.rack = Rack(self.release.root)
        self.cleanup.callback(self.rack.close)
        build_image(self.rack, self.spec, self.release)
        self.head = Host(self.rack, "head", HEAD_ADDRESS, ("sh", f"{LAB}/shell/head.sh"))
        self.head.power_on()
        user = self.spec.controller_user
        self.head.run("sh", f"{LAB}/shell/munge.sh")
        self.head.run("install", "-d", "-o", user, "-g", user, "/run/nodetender")  # as its unit would
        self.slurmctld = slurm.slurmctld(self.head, self.spec.slurm_user)
        log = self.head.folder / "nodetender.log"
        self.controller = Daemon(self.head, ["nodetender", "run"], log, user=user, ready=self._can_be_woken)
        self.slurmctld.start()

    def _can_be_woken(self) -> bool:
        return "/run/nodetender/wake" in Path(f"/proc/{self.head.pid}/net/unix").read_text()

    def _start_cloud(self) -> None:
        self.machines = LabMachines(self.rack, on_halt=lambda instance_id: self.cloud.stop(instance_id))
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
