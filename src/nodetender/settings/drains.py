"""[drains]: when a drained node may return. The agent reads the checks from its own node's file."""

from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from nodetender.model.checks import Checks
from nodetender.model.nodes import Cause, Closure
from nodetender.settings.values import AbsolutePath, Argv, Count, Duration, Hosts, Table

Share = Annotated[float, Field(ge=0, le=1, strict=True)]

Policy = Literal[
    "repair",  # return it once it is clean; while it is dirty, kill, then replace or reboot
    "return",  # return it once it is clean
    "check",  # likewise, but only if the site has a check of its own
    "report",
    "off",
]

_POLICIES: dict[Cause | None, Policy] = {
    Cause.KILL_FAILED: "repair",
    Cause.UNRESPONSIVE: "check",
    Cause.BOOT_TIMEOUT: "check",
    Cause.REBOOTED: "check",
    Cause.LAUNCH_FAILED: "check",
    # A prolog or epilog is often the site's own health test, and nothing of ours repeats it.
    Cause.SCRIPT_FAILED: "report",
}


class DrainSettings(Table):
    settle: Duration = 30
    reboot_nodes: Hosts = ()
    reboot_timeout: Duration | None = Field(default=None, gt=0)  # by default, the scheduler's own
    max_repairs_per_day: Count = 3
    completing_timeout: Duration = Field(default=300, gt=0)
    max_failing: Count = 20
    max_failing_share: Share = 0.2
    reasons: dict[str, Policy] = Field(default_factory=dict)

    required_mounts: tuple[AbsolutePath, ...] = ()
    mount_timeout: Duration = Field(default=5, gt=0)
    min_free_memory: Share = 0.05
    min_free_swap: Share = 0.05
    check: Argv | None = None
    check_timeout: Duration = Field(default=60, gt=0)

    def policy_for(self, closure: Closure) -> Policy:
        """For a closure of the scheduler's own. The site's patterns meet its words here, and in no rule."""
        for pattern, policy in self.reasons.items():
            if fnmatchcase(closure.text.lower(), pattern.lower()):
                return policy
        return _POLICIES.get(closure.cause, "report")

    @cached_property
    def rebootable(self) -> frozenset[str]:
        return frozenset(self.reboot_nodes)

    @property
    def checks(self) -> Checks:
        return Checks(
            mounts=tuple(map(str, self.required_mounts)),
            mount_seconds=self.mount_timeout,
            min_available=self.min_free_memory,
            min_swap_free=self.min_free_swap,
            command=self.check or (),
            command_seconds=self.check_timeout,
        )
