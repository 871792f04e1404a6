"""Faults that leave a node's jobs held as BadConstraints."""

from nodetender import hostlists
from nodetender_lab.cluster import Lab
from nodetender_lab.faults import Fault
from nodetender_lab.faults.instances import cut_power


def botch_reclaim(lab: Lab, node: str) -> None:
    """Up to 23.11, a node that goes down while its requeued job is COMPLETING wedges that job."""
    jobs = _jobs_on(lab, node)
    in_pool = lab.cloud.instance_of(node).cluster is not None
    cut_power(lab, node)
    if in_pool:
        _slurm(lab, "scontrol", "update", f"nodename={node}", "state=power_down_force")
    elif jobs:
        _slurm(lab, "scontrol", "requeue", ",".join(jobs))
    lab.wait_until("its jobs are requeued", lambda: not any(lab.job(job).state == "RUNNING" for job in jobs))
    _slurm(lab, "scontrol", "update", f"nodename={node}", "state=down", "reason=Not responding")


def repartition(lab: Lab, node: str) -> None:
    jobs = _jobs_on(lab, node)
    if not jobs:
        return
    partition = lab.job(jobs[0]).partition
    members = hostlists.expand(_slurm(lab, "sinfo", "--noheader", f"--partition={partition}", "--format=%N"))
    others = ",".join(name for name in members if name != node)
    _slurm(lab, "scontrol", "requeue", ",".join(jobs))
    lab.wait_until("its jobs are pending", lambda: all(lab.job(job).state == "PENDING" for job in jobs))
    _slurm(lab, "scontrol", "update", f"partition={partition}", f"nodes={others}")
    try:
        _slurm(lab, "scontrol", "update", f"jobid={','.join(jobs)}", "starttime=now")
        lab.wait_until("Slurm has looked at them", lambda: all(_is_judged(lab, job) for job in jobs), 90)
    finally:
        _slurm(lab, "scontrol", "update", f"partition={partition}", f"nodes={','.join(members)}")


def _slurm(lab: Lab, *argv: str) -> str:
    return lab.run(*argv, host=lab.slurm_host).stdout


def _jobs_on(lab: Lab, node: str) -> list[str]:
    return [job.id for job in lab.jobs() if job.state == "RUNNING" and node in job.nodes]


def _is_judged(lab: Lab, job: str) -> bool:
    seen = lab.job(job)
    if seen.reason == "BadConstraints":  # the backfill scheduler says so too, but does not hold the job
        return _slurm(lab, "squeue", "--noheader", f"--jobs={job}", "--format=%Q").strip() == "0"
    return seen.state != "PENDING" or seen.reason not in ("None", "BeginTime")


FAULTS = (
    Fault(
        "botched-reclaim", "it dies, and is given up in the order that wedges jobs on 22.05", botch_reclaim
    ),
    Fault("repartition", "its jobs are requeued while it is briefly out of their partition", repartition),
)
