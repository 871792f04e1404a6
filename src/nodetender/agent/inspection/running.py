"""Which jobs may still have processes on a node, by the scheduler's word."""

from nodetender.model.jobs import Phase
from nodetender.model.ports import Scheduler, SchedulerError

_OVER = (Phase.COMPLETING, Phase.ENDED)


def running_jobs(scheduler: Scheduler, node: str) -> set[str]:
    """Their raw ids. A job counts as running unless the scheduler says that it is over."""
    raw_ids = scheduler.local_job_ids(node)
    view = scheduler.read_some([node])
    if node not in view.nodes:
        raise SchedulerError(f"the scheduler has no node {node}, so it is not known which jobs run here")
    return {raw for id, raw in raw_ids.items() if id not in view.jobs or view.jobs[id].phase not in _OVER}
