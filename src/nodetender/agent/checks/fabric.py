"""InfiniBand, RoCE and EFA ports. Each is compared with its own past, so one with no cable is no fault."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from nodetender.agent.checks.monitor import Monitor, MonitorState
from nodetender.model.findings import Advice, Finding, Severity, well
from nodetender.model.nodes import NodeLayout
from nodetender.model.state import decode

PORTS = Path("/sys/class/infiniband")

_LOOKS_DOWN = 3  # in a row: a subnet manager's sweep takes a port out of ACTIVE for a moment
_FLAPS, _FLAP_SECONDS = 3, 3600
_SLOW_LOOKS = 6  # between readings of a counter, each of which is a command to the adapter's firmware


@dataclass
class _Port:
    """One that has been active in this boot."""

    looks_down: int = 0
    down_at: float = 0
    link_downed: int | None = None  # the counter, which may hold any number from before we looked
    drops: list[float] = field(default_factory=list)
    seen_drops: int = 0  # since the counter was last read


class Fabric(Monitor):
    period = 5.0

    def __init__(self, state: MonitorState, root: Path = PORTS) -> None:
        self._state, self._root, self._looks = state, root, 0
        self._ports: dict[str, _Port] = {}
        with suppress(ValueError, TypeError, AttributeError):
            self._ports = {name: decode(_Port, port) for name, port in state.load("ports").items()}

    def look(self, layout: NodeLayout) -> Iterator[Finding]:
        now, folders = time.time(), {f"{p.parts[-3]}/{p.name}": p for p in self._root.glob("*/ports/*")}
        counts, self._looks = self._looks % _SLOW_LOOKS == 0, self._looks + 1
        # A virtual function comes and goes with its guest, unless we are the guest and see no more than it.
        own = {name: p for name, p in folders.items() if not (p.parents[1] / "device/physfn").exists()}
        active = {name for name, folder in own.items() if _text(folder / "state").endswith(": ACTIVE")}
        for name in sorted({*active, *self._ports}):
            port = self._ports.setdefault(name, _Port())
            if name in active:
                port.looks_down = 0
                if counts:
                    _count_drops(port, _text(own[name] / "counters/link_downed"), now)
            elif port.looks_down == 0:
                port.looks_down, port.down_at, port.seen_drops = 1, now, port.seen_drops + 1
                port.drops.append(now)
            else:
                port.looks_down = min(port.looks_down + 1, _LOOKS_DOWN)
            port.drops = [at for at in port.drops[-_FLAPS:] if at > now - _FLAP_SECONDS]
            yield from _judge(name, port)
        if self._ports:
            self._keep()

    def pardon(self, before: float) -> None:
        ports = self._ports.items()
        self._ports = {name: port for name, port in ports if not (port.looks_down and port.down_at < before)}
        for port in self._ports.values():
            port.drops = [at for at in port.drops if at >= before]
        if ports:
            self._keep()

    def _keep(self) -> None:
        self._state.keep("ports", {name: asdict(port) for name, port in self._ports.items()})


def _count_drops(port: _Port, counter: str, now: float) -> None:
    """Those that were too brief to see. The counter stops at 255, and a person may clear it."""
    if counter.isdecimal():
        unseen = 0 if port.link_downed is None else int(counter) - port.link_downed - port.seen_drops
        port.drops += [now] * min(unseen, _FLAPS)
        port.link_downed, port.seen_drops = int(counter), 0


def _judge(name: str, port: _Port) -> Iterator[Finding]:
    subject = f"port {name}"
    if port.looks_down >= _LOOKS_DOWN:
        yield Finding("link-down", Severity.DEGRADED, f"{subject} was up, and is down", Advice.WAIT, subject)
    elif len(port.drops) >= _FLAPS:
        evidence = f"{subject} has gone down {_FLAPS} times within an hour"
        yield Finding("link-flapping", Severity.DEGRADED, evidence, Advice.WAIT, subject)
    elif not port.looks_down:
        yield well("fabric", subject, f"{subject} is active")


def _text(path: Path) -> str:
    """Empty if the device has gone, or does not answer."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
