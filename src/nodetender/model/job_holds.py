"""Which jobs to hold, and which holds of ours to end. The controller and the agent share this."""

from collections.abc import Iterable

from nodetender.model.job_calls import Release
from nodetender.model.jobs import Job, Phase


def dependents_of(jobs: Iterable[Job], queue: Iterable[Job]) -> list[Job]:
    """The pending jobs that might start, or be given up, if one of `jobs` seemed to end.

    Names are their owners' text and are not read, so every singleton job of the same owner is included. A job
    whose state is unknown may be pending.
    """
    jobs = list(jobs)
    own = {job.id for job in jobs}
    names = own | {name for job in jobs for name in (job.array, job.leader) if name}
    users = {job.user for job in jobs}
    return [
        job
        for job in queue
        if job.phase in (Phase.PENDING, Phase.UNKNOWN)
        and job.id not in own
        and (not names.isdisjoint(job.depends_on) or (job.singleton and job.user in users))
    ]


def expired_holds(queue: Iterable[Job], now: float) -> list[Release]:
    """Where the hold is gone or a person has taken it over, the call only takes our mark away."""
    return [
        Release(job)
        for job in queue
        if job.claims and job.phase is not Phase.ENDED and all(claim.until <= now for claim in job.claims)
    ]
