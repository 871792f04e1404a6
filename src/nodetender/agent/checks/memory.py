"""How much room memory and swap have."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nodetender.agent.checks.inspection import CheckContext
from nodetender.model.findings import Advice, Finding, Severity


@dataclass(frozen=True)
class Memory:
    """Sizes in bytes."""

    total: int
    available: int
    swap_total: int
    swap_free: int
    pressure: float | None  # per cent of the last 10 s in which some task waited for memory; None if not kept

    def shortages(self, min_available: float, min_swap_free: float) -> tuple[str, ...]:
        """A phrase for each of the two that has less than the given fraction of itself free."""
        rooms = (
            ("memory", self.available, self.total, min_available),
            ("swap", self.swap_free, self.swap_total, min_swap_free),
        )
        return tuple(
            f"{name} is {1 - free / total:.0%} full"
            for name, free, total, least in rooms
            if free < least * total
        )


def check(context: CheckContext) -> Iterator[Finding]:
    memory, settings = read_memory(), context.settings
    yield Finding(
        "memory", Severity.INFO, f"{memory.available / memory.total:.0%} is available", details=(memory,)
    )
    for shortage in memory.shortages(settings.min_available, settings.min_swap_free):
        yield Finding("memory", Severity.DEGRADED, shortage, Advice.WAIT)


def read_memory() -> Memory:
    lines = re.findall(r"(\w+): +([0-9]+) kB", Path("/proc/meminfo").read_text())
    size = {name: int(kibibytes) * 1024 for name, kibibytes in lines}
    return Memory(size["MemTotal"], size["MemAvailable"], size["SwapTotal"], size["SwapFree"], _pressure())


def _pressure() -> float | None:
    try:
        some = re.match(r"some avg10=([0-9.]+)", Path("/proc/pressure/memory").read_text())
    except OSError:  # several distributions build it in, but switch it off
        return None
    return float(some[1]) if some else None
