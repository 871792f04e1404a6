"""The health checks. A new one is a module with a `check` function, and a line in CHECKS.

A check changes nothing, and waits for nothing without a limit, however stuck a process or a file system is.
"""

from nodetender.agent.checks import leftovers, memory, mounts, site_check
from nodetender.agent.checks.findings import CheckContext, Inspection, RunningJobs
from nodetender.model.reports import Checks

CHECKS = (
    leftovers.check,
    mounts.check,
    memory.check,
    site_check.check,
)


def inspect_node(running_jobs: RunningJobs, settings: Checks) -> Inspection:
    """Whatever `running_jobs` raises is passed on."""
    context = CheckContext(settings, running_jobs)
    return Inspection(tuple(finding for check in CHECKS for finding in check(context)))
