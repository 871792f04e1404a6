"""The jobs of a few nodes, for those who should not parse a whole queue."""

from collections.abc import Collection

from nodetender.model.jobs import Job
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.jobs import read_jobs
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.text import printable

_MOST_NAMED = 2000  # the kernel limits an argument to 128 KiB


def read_some_jobs(
    tools: SlurmTools, requeue_delay: int, nodes: Collection[str], ids: Collection[str]
) -> dict[str, Job]:
    """squeue's filters narrow each other, so nodes and ids take a call each."""
    if max(len(nodes), len(ids)) > _MOST_NAMED:
        return read_jobs(tools, requeue_delay)
    jobs = read_jobs(tools, requeue_delay, "--nodelist=" + ",".join(nodes)) if nodes else {}
    leaders = {job.leader for job in jobs.values() if job.leader}  # naming one lists its components
    if missing := sorted({*ids} - jobs.keys() | leaders):
        # Asked for a single job that it has forgotten, squeue fails. Asked for two, it lists nothing.
        jobs |= read_jobs(tools, requeue_delay, "--jobs=" + ",".join([*missing, missing[0]]))
    return jobs


def read_raw_ids(tools: SlurmTools, node: str) -> dict[str, str]:
    layout = "--Format=JobID:|,ArrayJobID:|,ArrayTaskID:|"
    output = tools.run(
        "squeue", "--noheader", "--all", "--array", "--states=all", f"--nodelist={node}", layout
    )
    ids = {}
    for line in output.splitlines():
        match line.split("|"):
            case [raw, array, task, ""]:
                ids[raw if task == "N/A" else f"{array}_{task}"] = raw
            case _:
                raise SchedulerError(f"squeue printed a line that is not a job: {printable(line, 120)}")
    return ids
