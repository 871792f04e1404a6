"""A job whose processes really outlive SIGKILL."""

import threading
from collections import defaultdict
from pathlib import Path
from weakref import WeakKeyDictionary

from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabError
from nodetender_lab.faults import Fault
from nodetender_lab.freezer import Freezer

# Run on the node, whose pids these are. The slurmstepd is root's, and stays free to give up on the others.
# Unless it is told the node, listpids goes by the host name.
_CATCH = """
for pid in $(scontrol listpids "$1" "$3" | awk '$1 ~ /^[0-9]+$/ { print $1 }'); do
    [ "$(stat -c %u "/proc/$pid")" = 0 ] || echo "$pid" >"$2/cgroup.procs"
done
"""

_releases: WeakKeyDictionary[Lab, dict[str, list[threading.Event]]] = WeakKeyDictionary()


def unkillable(lab: Lab, node: str) -> None:
    jobs = [job for job in lab.jobs() if job.state == "RUNNING" and node in job.nodes]
    if not jobs:
        raise LabError(f"no job runs on {node}; submit one first")
    job = max(jobs, key=lambda job: int(job.id.replace("+", "_").partition("_")[0]))
    host, freezer, release = lab.host(node), Freezer(), threading.Event()
    keeper = threading.Thread(target=_keep, args=(freezer, host.path("/run"), release), daemon=True)
    keeper.start()
    lab.cleanup.callback(keeper.join)
    lab.cleanup.callback(release.set)
    _releases.setdefault(lab, defaultdict(list))[node].append(release)

    def caught() -> str:
        host.run("sh", "-c", _CATCH, "catch", job.id, str(freezer.path), node, check=False)
        return (freezer.path / "tasks").read_text()

    lab.wait_until(f"job {job.id} has a process of a user other than root on {node}", caught, 20)
    freezer.freeze()
    lab.run("scancel", job.id, host=lab.slurm_host)


def unstick(lab: Lab, node: str) -> None:
    releases = _releases.get(lab, {}).pop(node, [])
    if not releases:
        raise LabError(f"nothing is stuck on {node}")
    for release in releases:
        release.set()


def _keep(freezer: Freezer, on_the_host: Path, release: threading.Event) -> None:
    """As on a real machine, the processes do not outlive a reboot or a power cut."""
    with freezer:
        while not release.wait(0.1) and on_the_host.exists():
            pass


FAULTS = (
    Fault("unkillable", "its newest job is cancelled, and that job's processes outlive SIGKILL", unkillable),
    Fault("unstick", "its unkillable processes die at last", unstick),
)
