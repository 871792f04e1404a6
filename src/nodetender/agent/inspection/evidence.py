"""One inspection of this node, and what it comes to."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from nodetender.agent.inspection.leftovers import Leftover, RunningJobs, Standing, find_leftovers
from nodetender.agent.inspection.memory import Memory, read_memory
from nodetender.agent.inspection.mounts import MountFault, check_mounts
from nodetender.agent.inspection.site_check import CheckResult, run_site_check
from nodetender.agent.inspection.text import one_line
from nodetender.model.checks import Checks
from nodetender.model.reports import Verdict


@dataclass(frozen=True)
class Evidence:
    taken_at: float  # when the inspection began
    leftovers: tuple[Leftover, ...]  # worst first; strays are listed, but do not count against the node
    unread: tuple[int, ...]
    memory: Memory
    shortages: tuple[str, ...]
    mount_faults: tuple[MountFault, ...]
    site_check: CheckResult | None  # None if the site has none

    @property
    def dirt(self) -> tuple[Leftover, ...]:
        return tuple(leftover for leftover in self.leftovers if leftover.is_dirt)

    @property
    def verdict(self) -> Verdict:
        if self.dirt:
            return Verdict.DIRTY
        if self._faults():
            return Verdict.UNFIT
        return Verdict.UNKNOWN if self.unread else Verdict.CLEAN

    @property
    def gist(self) -> str:
        """One line, worst first. It names no durations, which would make it differ at every inspection."""
        parts = [_about_dirt(self.dirt)] if self.dirt else []
        parts += self._faults()
        if self.unread:
            parts.append(f"pid {self.unread[0]}{_and_more(len(self.unread))} cannot be read")
        return one_line("; ".join(parts), 240) or "clean"

    def _faults(self) -> list[str]:
        faults = [*map(str, self.mount_faults), *self.shortages]
        if self.site_check and not self.site_check.passed:
            faults.append(f"the site's check {self.site_check.summary}")
        return faults


def inspect_node(running_jobs: RunningJobs, checks: Checks) -> Evidence:
    """Look at everything, and change nothing. Whatever `running_jobs` raises is passed on."""
    began = time.time()
    findings = find_leftovers(running_jobs)
    memory = read_memory()
    return Evidence(
        taken_at=began,
        leftovers=findings.leftovers,
        unread=findings.unread,
        memory=memory,
        shortages=memory.shortages(checks.min_available, checks.min_swap_free),
        mount_faults=check_mounts(checks.mounts, checks.mount_seconds),
        site_check=run_site_check(checks.command, checks.command_seconds) if checks.command else None,
    )


def _about_dirt(dirt: Sequence[Leftover]) -> str:
    worst = dirt[0]
    job = f", job {worst.job}" if worst.job else ""
    who = f"pid {worst.process.pid} ({worst.owner}{job}: {one_line(worst.command, 60)})"
    where = f" in {worst.waits_on}" if worst.waits_on else ""
    what = f"is stuck{where}" if worst.standing is Standing.STUCK else "outlived its job"
    return f"{who} {what}{_and_more(len(dirt))}"


def _and_more(count: int) -> str:
    return f" (and {count - 1} more)" if count > 1 else ""
