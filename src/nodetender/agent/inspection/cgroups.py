"""What a process's cgroups prove about it. Unlike its name or environment, its owner cannot choose them."""

import re
from collections.abc import Iterator

# A job's directory is named for its id or, in cgroup v2 from Slurm 26.05, for its SLUID. With several slurmds
# on a host the node's name is added, and in a container the whole tree has a prefix.
_JOB = re.compile(
    r"/slurm(?:_[^/]+)?/uid_[0-9]+/job_(?P<v1>[0-9]+)(?:/|$)"
    r"|/(?:[^/]+_)?slurmstepd[^/]*\.scope/(?:job_(?P<v2>[0-9]+)|(?P<sluid>s[0-9A-Z]{13}))(?:/|$)"
)
_SLURMD = re.compile(r"/slurmd\.service(?:/|$)")
# systemd lets each user make cgroups of any name below these.
_DELEGATED = re.compile(r"/(?:user\.slice|user@[0-9]+\.service)/.*")


def job_of(cgroup_file: str) -> str | None:
    """The job id or SLUID that /proc/PID/cgroup names, in any hierarchy."""
    for path in _paths_made_by_root(cgroup_file):
        if job := _JOB.search(path):
            return job["v1"] or job["v2"] or job["sluid"]
    return None


def descends_from_slurmd(cgroup_file: str) -> bool:
    """Where Slurm makes no cgroups, everything that a job starts stays in slurmd's own."""
    return any(_SLURMD.search(path) for path in _paths_made_by_root(cgroup_file))


def _paths_made_by_root(cgroup_file: str) -> Iterator[str]:
    for line in cgroup_file.split("\n"):
        yield _DELEGATED.sub("", line.split(":", 2)[-1])
