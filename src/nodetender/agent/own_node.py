"""Which node this machine is, and whether the scheduler still means this very machine by that name."""

import contextlib
import errno
import ipaddress
import re
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nodetender.agent.processes import boot_time, daemon_pids, read_table
from nodetender.errors import NodetenderError
from nodetender.evacuation.evacuator import AnotherMachine, NoSuchNode
from nodetender.model.nodes import Node
from nodetender.model.ports import Scheduler

RUN_FOLDER = Path("/run/nodetender-agent")
NAME_FILE = RUN_FOLDER / "node"  # written by the boot scripts

_SAME_BOOT = 5  # seconds by which two opinions of a boot time may differ
_BOOT_TIME_SECONDS = 3600  # for which the scheduler's opinion is reused, while all else stays the same
_NAME_OPTION = re.compile(r"-[bcCDGhMsvVZ]*N(.*)")
_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True, slots=True)
class Slurmd:
    pid: int
    started_at: float
    name: str | None  # from its -N


class OwnNode:
    """The scheduler's node for this machine. Any thread may use it."""

    def __init__(self, scheduler: Scheduler, given: str | None = None) -> None:
        self.given = given
        self._scheduler = scheduler
        self._named: tuple[object, str] | None = None  # what the name rested on, and the name
        # What the scheduler's boot time rested on, that time, and until when it is reused.
        self._confirmed: tuple[object, float | None, float] | None = None

    @property
    def name(self) -> str:
        """The best guess, which asks nobody."""
        told = self._told(find_slurmd())
        return told or (self._named[1] if self._named else socket.gethostname().partition(".")[0])

    def likeliest_name(self) -> str:
        """The scheduler is asked, but need not answer."""
        with contextlib.suppress(NodetenderError):
            return self._told(find_slurmd()) or self.locate().name
        return self.name

    def locate(self) -> Node:
        """The node that this machine's name stands for, without `booted_at`. Raises NoSuchNode."""
        return self._locate(find_slurmd())

    def read(self) -> Node:
        """Raises NoSuchNode, AnotherMachine or SchedulerError."""
        # Whatever goes wrong below, the name may have passed to another machine by the next answer.
        confirmed, self._confirmed, slurmd = self._confirmed, None, find_slurmd()
        node = self._locate(slurmd)
        if confirmed and confirmed[0] == _basis(node, slurmd) and time.monotonic() < confirmed[2]:
            self._confirmed = confirmed
            return replace(node, booted_at=confirmed[1])
        if self.given and slurmd and (served := self._served_by(slurmd)) not in (None, node.name):
            raise AnotherMachine(f"{node.name} is another machine now: slurmd here serves {served}")
        whole = self._scheduler.read_node(node.name)
        node = replace(node, booted_at=whole.booted_at if whole else None)
        if is_another_machine(node, slurmd):
            where = f", at {node.address}" if node.address else ""
            raise AnotherMachine(f"{node.name} is another machine now{where}")
        if _booted_with_us(node, slurmd):
            self._confirmed = _basis(node, slurmd), node.booted_at, time.monotonic() + _BOOT_TIME_SECONDS
        return node

    def _served_by(self, slurmd: Slurmd) -> str | None:
        names = () if slurmd.name else self._scheduler.names_of_this_host()
        return slurmd.name or next((name for name in names if self._scheduler.read_node_state(name)), None)

    def _told(self, slurmd: Slurmd | None) -> str | None:
        return self.given or (slurmd.name if slurmd else None) or _recorded_name()

    def _locate(self, slurmd: Slurmd | None) -> Node:
        told, basis = self._told(slurmd), (socket.gethostname(), slurmd and slurmd.pid)
        remembered = self._named[1] if self._named and self._named[0] == basis else None
        if (name := told or remembered) and (node := self._scheduler.read_node_state(name)):
            return node
        if told:
            raise NoSuchNode(f"the scheduler has no node {told}")
        names = self._scheduler.names_of_this_host()
        for name in names:
            if node := self._scheduler.read_node_state(name):
                self._named = basis, name
                return node
        raise NoSuchNode(f"the scheduler has no node {' or '.join(names)}")


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def find_slurmd() -> Slurmd | None:
    """The oldest one here. Where several serve different nodes, none names this machine."""
    daemons = sorted(
        read_table(daemon_pids("slurmd")).processes.values(), key=lambda process: process.start_ticks
    )
    if not daemons:
        return None
    names = {_name_in(_arguments_of(daemon.pid)) for daemon in daemons} - {None}
    started_at = daemons[0].started_at(boot_time())
    return Slurmd(daemons[0].pid, started_at, names.pop() if len(names) == 1 else None)


def is_another_machine(node: Node, slurmd: Slurmd | None) -> bool:
    """Names are reused, and an instance that was given up may come back with its old jobs still running.

    A foreign address alone proves nothing, since a node behind NAT does not have its own.
    """
    report, local = node.current_report, _is_local(node.address)
    if local or (report and report.boot == boot_id()):
        return False
    if _booted_with_us(node, slurmd):
        return local is False and report is not None  # two were launched at once, and the other has reported
    if local is not None or node.booted_at is None:
        return local is not None
    if slurmd and not node.elastic:
        return False  # a server's name does not pass on, and its clock may simply be wrong
    return report is not None or node.booted_at > (slurmd.started_at if slurmd else boot_time())


def _booted_with_us(node: Node, slurmd: Slurmd | None) -> bool:
    """True if the node's boot time is this machine's, or slurmd's start, which `slurmd -b` reports."""
    ours = (boot_time(), *([slurmd.started_at] if slurmd else ()))
    return node.booted_at is not None and any(abs(node.booted_at - each) < _SAME_BOOT for each in ours)


def _basis(node: Node, slurmd: Slurmd | None) -> object:
    """The facts of which one changes when another machine takes the name, or this one boots anew."""
    foreign_report = node.report is not None and node.report.boot != boot_id() and node.report.boot
    return (
        node.name,
        node.address,
        node.power,
        node.down,
        foreign_report,
        slurmd and slurmd.pid,
    )


def _is_local(address: str | None) -> bool | None:
    """True if this machine has the address. None for a name, which may resolve to us whatever we are."""
    try:
        family = socket.AF_INET6 if ipaddress.ip_address(address or "").version == 6 else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as trial:
            trial.bind((address, 0))
    except ValueError:
        return None
    except OSError as error:
        return False if error.errno == errno.EADDRNOTAVAIL else None
    return True


def _arguments_of(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
    except OSError:
        return []


def _name_in(arguments: Sequence[str]) -> str | None:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if option := _NAME_OPTION.fullmatch(argument):
            return option[1] or following
    return None


def _recorded_name() -> str | None:
    try:
        name = NAME_FILE.read_text(errors="replace").strip()
    except OSError:
        return None
    return name if _NAME.fullmatch(name) else None
