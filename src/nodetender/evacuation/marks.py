"""What the scheduler's records say of a job's eviction, for whoever did not begin it."""

from nodetender.evacuation.timing import AFTERMATH
from nodetender.model.evacuations import Evacuation, Occasion, Progress
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Purpose
from nodetender.model.ports import Scheduler
from nodetender.model.snapshot import SchedulerView

_UNKNOWN_SECONDS = 3600  # `evacuate` keeps its own deadline, and requeues the job then
_LONGEST_OUTAGE = 86400  # of the scheduler, that can have hidden a warned job's end


def awaits_rerun(view: SchedulerView, job: Job) -> bool:
    """True if the job ended on its warning, as one with no exit gate can, and is yet to be requeued."""
    eviction = job.eviction
    if eviction is None or job.phase is not Phase.ENDED or job.cancelled or not job.requeueable:
        return False
    # An end is dated when the scheduler hears of it, and it hears nothing while it is down.
    ended_at, started_at = job.ended_at or 0, view.started_at or 0
    heard_late = started_at <= ended_at <= started_at + AFTERMATH <= eviction.deadline + _LONGEST_OUTAGE
    in_time = ended_at <= eviction.deadline + AFTERMATH or heard_late
    return eviction.run == job.restarts and eviction.progress is Progress.WARNED and in_time


def was_requeued(job: Job, now: float) -> bool:
    """True if the evicted run is over or ending, and the next has not begun."""
    eviction = job.eviction
    if eviction is None or job.restarts != eviction.run + 1 or now >= eviction.deadline + AFTERMATH:
        return False
    # The next run may have begun and be ending already.
    return job.phase is Phase.PENDING or (job.phase is Phase.COMPLETING and eviction.node in job.nodes)


def requested_evacuation(scheduler: Scheduler, raw_id: str, now: float) -> Evacuation | None:
    """The one for which a job's script was stopped. None if its owner or a suspension stopped it.

    Only root and operators can write either source: the job's mark or, where a site refuses marks, its nodes.
    """
    parts = scheduler.read_job(raw_id)
    if not parts or not parts[0].stopped:
        return None
    job, mark = parts[0], parts[0].eviction
    if mark and mark.run == job.restarts and now < mark.deadline:
        return Evacuation(
            mark.node, mark.occasion, f"{mark.node} is being evacuated", mark.deadline, survives=True
        )
    for node in scheduler.read_some({name for part in parts for name in part.nodes}).nodes.values():
        why, notice = f"{node.name} is being evacuated", node.current_report and node.current_report.notice
        if node.drained_for(Purpose.BY_HAND):
            return Evacuation(node.name, Occasion.BY_HAND, why, now + _UNKNOWN_SECONDS, survives=True)
        ongoing = node.drain and not node.drained_for(Purpose.NOTICE)
        if (
            ongoing
            and notice
            and notice.kind in list(Occasion)
            and 0 < (notice.deadline or 0) - now < _UNKNOWN_SECONDS
        ):
            return Evacuation(node.name, Occasion(notice.kind), why, notice.deadline or now, survives=True)
    return None
