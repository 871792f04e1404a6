"""The health checks. Those in CHECKS run in an inspection; those in `agent/monitors.py` all the time.

A check changes nothing, and waits for nothing without a limit, however stuck a process or a file system is.
"""

from nodetender.agent.checks import hung_daemons, leftovers, memory, mounts, site_check
from nodetender.agent.checks.inspection import CheckContext, Inspection, RunningJobs
from nodetender.model.findings import rated
from nodetender.model.reports import Checks

CHECKS = (
    leftovers.check,
    hung_daemons.check,
    mounts.check,
    memory.check,
    site_check.check,
)


def inspect_node(running_jobs: RunningJobs, settings: Checks) -> Inspection:
    """Whatever `running_jobs` raises is passed on."""
    context = CheckContext(settings, running_jobs)
    found = (finding for check in CHECKS for finding in check(context))
    return Inspection(tuple(each if each.subject else rated(each, settings.severities) for each in found))
