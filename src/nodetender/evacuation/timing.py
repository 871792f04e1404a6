"""How the time before a deadline is shared out."""

from nodetender.model.evacuations import Evacuation
from nodetender.model.jobs import Job

AFTERMATH = 120  # how long after its deadline an eviction still explains a job's end, and its holds last
STALE_NOTICE = 900  # a notice whose deadline is this long past evacuates nothing

# A node that dies under a job that is still ending strands the job for minutes, on 22.05 even for good.
KILL_SECONDS = 4  # before the power goes, what is left of a requeued job is killed
LAST_SECONDS = 2.5  # and this is the agent's last chance to tell the scheduler anything

_TERM_SECONDS = 12  # for that long slurmd looks every second whether the job has gone, and later every ten
_DISMISSAL_SECONDS = 30  # what Slurm, by default, leaves between TERM and KILL


def term_time(since: float, deadline: float) -> float:
    """When a job that has had its own signal gets TERM. It has most of the time; the requeue needs some."""
    return deadline - min(_TERM_SECONDS, (deadline - since) / 3)


def dismissal_time(deadline: float) -> float:
    """When a job that cannot be requeued, and gets no signal, is cancelled. Until then it may yet finish."""
    return deadline - _DISMISSAL_SECONDS


def answer_seconds(since: float, deadline: float) -> float:
    """How long a scheduler may take before a job is warned without it.

    On a short notice that is half of the time until TERM, so that the job has the other half for saving.
    """
    usual = min(max((deadline - since) / 4, 5), 15)
    return min(usual, max((term_time(since, deadline) - since) / 2, 1))


def ends_in_time(job: Job, evacuation: Evacuation) -> bool:
    """Its time limit ends before the deadline, so it is left to finish."""
    return job.time_limit_at is not None and job.time_limit_at <= evacuation.deadline
