"""What is on this node: processes that jobs left behind, memory, mounts and the site's own check.

Nothing here waits without a limit, however stuck a process or a file system is.
"""

from nodetender.agent.inspection.evidence import Evidence, inspect_node
from nodetender.agent.inspection.glance import killed_processes
from nodetender.agent.inspection.jobs import local_jobs
from nodetender.agent.inspection.leftovers import Leftover, Standing, find_leftovers, kill_leftovers
from nodetender.agent.inspection.memory import Memory, protect_from_oom_killer, read_memory
from nodetender.agent.inspection.mounts import MountFault, check_mounts
from nodetender.agent.inspection.processes import Process
from nodetender.agent.inspection.running import running_jobs
from nodetender.agent.inspection.signals import send_signal
from nodetender.agent.inspection.site_check import CheckResult, run_site_check
from nodetender.agent.inspection.waiting import seconds_waiting
from nodetender.model.reports import Verdict

__all__ = [
    "CheckResult",
    "Evidence",
    "Leftover",
    "Memory",
    "MountFault",
    "Process",
    "Standing",
    "Verdict",
    "check_mounts",
    "find_leftovers",
    "inspect_node",
    "kill_leftovers",
    "killed_processes",
    "local_jobs",
    "protect_from_oom_killer",
    "read_memory",
    "run_site_check",
    "running_jobs",
    "seconds_waiting",
    "send_signal",
]
