"""Which jobs may still have processes on a node, by the scheduler's word."""

from nodetender.model.jobs import Phase
from nodetender.model.ports import Scheduler, SchedulerError

_OVER = (Phase.COMPLETING, Phase.ENDED)


def running_jobs(scheduler: Scheduler, node: str) -> set[str]:
    """Their raw ids. A job counts as running unless the scheduler says that it is over."""
    view = scheduler.read_some([node])
    if node not in view.nodes:
        raise SchedulerError(f"the scheduler has no node {node}, so it is not known which jobs run here")
    return {job.raw_id for job in view.jobs.values() if job.phase not in _OVER}
