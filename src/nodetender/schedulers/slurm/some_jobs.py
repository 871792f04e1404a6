"""The jobs of a few nodes, for those who should not parse a whole queue."""

from collections.abc import Collection

from nodetender.model.jobs import Job
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.jobs import read_jobs, read_named_jobs
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.text import printable

_MOST_NAMED = 2000  # the kernel limits an argument to 128 KiB


def read_some_jobs(
    tools: SlurmTools, requeue_delay: int, nodes: Collection[str], ids: Collection[str], *, waiting: bool
) -> dict[str, Job]:
    """squeue's filters narrow each other, so each takes a call of its own."""
    if len(nodes) > _MOST_NAMED:
        return read_jobs(tools, requeue_delay)
    # In this order, a job that starts or is requeued meanwhile is found by a later call.
    jobs = read_jobs(tools, requeue_delay, "--states=PENDING") if waiting else {}
    jobs |= read_jobs(tools, requeue_delay, "--nodelist=" + ",".join(nodes)) if nodes else {}
    # Naming a heterogeneous job lists all its components.
    leaders = {job.leader for job in jobs.values() if job.leader and job.nodes}
    if missing := sorted({*ids} - jobs.keys() | leaders):
        jobs |= read_named_jobs(tools, requeue_delay, missing)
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
