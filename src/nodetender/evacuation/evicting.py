"""The next move for one job: claim it, warn it, requeue it, and let it start again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from nodetender.evacuation.moves import Move, Wait
from nodetender.evacuation.timing import AFTERMATH, LAST_SECONDS, dismissal_time, term_time
from nodetender.model.evacuations import Evacuation, Eviction, JobSignal, Occasion, Progress
from nodetender.model.eviction_calls import Dismiss, RecordEviction, Warn
from nodetender.model.job_calls import NoteInterruption, Requeue, Rerun, StartNow
from nodetender.model.jobs import Job, Phase
from nodetender.model.snapshot import SchedulerView

_CLAIM_SECONDS = 2  # in which the last of several nodes that claimed a job at once has written its claim
_HOLD_SECONDS = 4  # for which holds are tried before the job is warned without them
_SETTLE_SECONDS = 2  # on 22.05, a relaunch on a surviving node within the requeue's second fails
_MUCH_SOONER = 5
_CUT_SHORT = "it ended on our signal, not because its work was done"


@dataclass(frozen=True, slots=True)
class Knowledge:
    """What whoever drives has found out besides the view. The controller needs none of it."""

    signals: Mapping[str, JobSignal | None]  # None if a job asked for none; missing while that is unknown
    warned_locally: Mapping[str, int] = field(default_factory=dict)  # the run that had its signal by our hand
    restart_after: float | None = None  # seconds from the requeue; None leaves the restart to others


@dataclass(frozen=True)
class Evicting:
    """Of a heterogeneous job, `job` is the first component and stands for all."""

    evacuation: Evacuation
    view: SchedulerView
    known: Knowledge
    now: float
    job: Job
    awaited: bool  # other jobs depend on it
    unguarded: bool  # and one of those is not held

    def steps(self) -> Iterator[Move | Wait]:
        job, seen = self.job, self.view.evictions.get(self.job.id)
        ours = seen if seen and seen.node == self.evacuation.node else None
        if ours and was_requeued(job, ours, self.now):
            yield from self._restart(ours)
        elif (run := self.known.warned_locally.get(job.id)) is not None and not _covers(seen, run):
            yield from self._catch_up(seen, run)
        elif ours and awaits_rerun(self.view, job, ours):
            yield Move("requeue", Rerun(job), _CUT_SHORT)
            yield Wait(self.now, may_end=True)
        elif job.phase is Phase.COMPLETING:
            yield Wait(self.now + 0.5, may_end=bool(ours and self._is_warned(ours)))
        elif job.phase in (Phase.RUNNING, Phase.CONFIGURING) and self._is_within_reach():
            yield from self._running(seen)
        elif ours and self._may_end_unheard(ours):
            yield Wait(self.now + 1, may_end=True)

    def _catch_up(self, seen: Eviction | None, run: int) -> Iterator[Move | Wait]:
        """It had its signal while the scheduler could not be reached. An ended job takes no record."""
        job = self.job
        if job.phase is Phase.COMPLETING:
            yield Wait(self.now + 0.5, may_end=True)
        elif job.phase is not Phase.ENDED:
            warned = replace(self._fresh_claim(), progress=Progress.WARNED, run=run)
            yield Move("claim", RecordEviction(job, seen, warned), "it was warned on its node")
            yield Wait(self.now, may_end=job.restarts == run)
        elif job.restarts == run and job.requeueable and not job.cancelled:
            yield Move("requeue", Rerun(job), _CUT_SHORT)
            yield Wait(self.now, may_end=True)

    def _running(self, seen: Eviction | None) -> Iterator[Move | Wait]:
        evacuation, job = self.evacuation, self.job
        live = seen if seen and seen.run == job.restarts and self.now < seen.deadline + AFTERMATH else None
        ours = live if live and live.node == evacuation.node else None
        if evacuation.called_off:
            if ours and ours.progress is Progress.CLAIMED:
                yield Move("unclaim", RecordEviction(job, seen, None), "the evacuation is called off")
            elif ours and job.requeueable:
                yield from self._drive(ours)
        elif not job.requeueable and evacuation.occasion is Occasion.REBALANCE:
            return  # mere advice is no ground to end a job for good
        elif self.now >= evacuation.deadline or not self.view.keeps_evictions:
            if job.requeueable:
                yield from self._requeue()
        elif live is None or self._should_take_over(live):
            claim = replace(self._fresh_claim(), progress=live.progress) if live else self._fresh_claim()
            yield Move("claim", RecordEviction(job, seen, claim), evacuation.why)
            yield Wait(self.now, may_end=self._will_be_signalled())
        elif ours:
            yield from self._drive(ours)
        else:
            yield Wait(min(live.deadline, evacuation.deadline))

    def _drive(self, eviction: Eviction) -> Iterator[Move | Wait]:
        job, signal = self.job, self.known.signals.get(self.job.id)
        last_call = term_time(eviction.since, eviction.deadline)
        if eviction.progress is Progress.DISMISSED:
            if self.now < self.evacuation.deadline:
                yield Wait(self.evacuation.deadline)
        elif self.now >= last_call or (job.requeueable and job.phase is Phase.CONFIGURING):
            yield from self._requeue() if job.requeueable else self._dismiss(eviction)
        elif eviction.progress is Progress.WARNED or job.id not in self.known.signals:
            yield Wait(last_call, may_end=job.requeueable)
        elif signal is None and job.requeueable:
            yield from self._requeue()
        elif self.now < (ready := self._ready_at(eviction) if signal else dismissal_time(eviction)):
            yield Wait(min(ready, last_call), may_end=self._will_be_signalled())
        elif signal and job.phase is Phase.RUNNING:
            warned = replace(eviction, progress=Progress.WARNED)
            yield Move("warn", Warn(job, eviction, warned, signal), f"it asked for {signal}")
            yield Wait(self.now, may_end=job.requeueable)
        else:
            yield from self._dismiss(eviction)

    def _requeue(self) -> Iterator[Move | Wait]:
        yield Move("requeue", Requeue(self.job), self.evacuation.why)
        seen = self.view.evictions.get(self.job.id)
        yield Wait(self.now, may_end=bool(seen and self._is_warned(seen)))

    def _dismiss(self, eviction: Eviction) -> Iterator[Move | Wait]:
        if self.job.phase is Phase.RUNNING and not self.evacuation.called_off:
            why = f"{self.evacuation.node} is being evacuated: {self.evacuation.why}"
            dismissed = replace(eviction, progress=Progress.DISMISSED)
            call = Dismiss(self.job, eviction, dismissed, why, cancel=self.awaited)
            yield Move("dismiss", call, "it cannot be requeued, and its time is nearly up")
            yield Wait(self.now)

    def _restart(self, eviction: Eviction) -> Iterator[Move | Wait]:
        job, parts = self.job, self.view.components_of(self.job)
        if eviction.occasion is not Occasion.BY_HAND and job.interruptions.last_run < eviction.run:
            yield Move("note", NoteInterruption(job, eviction.run, eviction.occasion), "so its owner can see")
        if any(part.phase is Phase.COMPLETING for part in parts):
            yield Wait(self.now + 0.5)  # a start time given now would be overwritten
            return
        delayed = [part for part in parts if part.in_requeue_delay]
        if not delayed or self.known.restart_after is None or any(part.held for part in parts):
            return
        requeued = max(part.submitted_at or 0 for part in parts)
        ready = min(requeued + self.known.restart_after, self.evacuation.deadline - LAST_SECONDS)
        if eviction.width > 1 or len(parts) > 1:
            ready = max(ready, requeued + _SETTLE_SECONDS)
        if self.now >= ready:
            yield from (Move("restart", StartNow(part), "it need not sit out the delay") for part in delayed)
        yield Wait(ready)

    def _is_within_reach(self) -> bool:
        """A job requeued from a dead node hangs in COMPLETING, and on 22.05 is then wedged for good."""
        node = self.view.nodes.get(self.evacuation.node)
        here = any(self.evacuation.node in part.nodes for part in self.view.components_of(self.job))
        return here and node is not None and node.reachable and not node.down

    def _may_end_unheard(self, eviction: Eviction) -> bool:
        """After a restart the scheduler has heard from no node, and a warned job goes on saving its work."""
        running = self.job.phase is Phase.RUNNING and self.job.requeueable
        return running and self._is_warned(eviction) and self.now < eviction.deadline + AFTERMATH

    def _is_warned(self, eviction: Eviction) -> bool:
        return eviction.run == self.job.restarts and _covers(eviction, eviction.run)

    def _will_be_signalled(self) -> bool:
        return self.job.requeueable and self.known.signals.get(self.job.id) is not None

    def _should_take_over(self, eviction: Eviction) -> bool:
        """The node with the nearest deadline drives, unless it has let that pass."""
        if eviction.node != self.evacuation.node and self.now >= eviction.deadline:
            return True
        return self.evacuation.deadline < eviction.deadline - _MUCH_SOONER

    def _ready_at(self, eviction: Eviction) -> float:
        if self.unguarded and self.job.requeueable:
            return eviction.since + _HOLD_SECONDS
        return eviction.since + (_CLAIM_SECONDS if eviction.width > 1 else 0)

    def _fresh_claim(self) -> Eviction:
        return Eviction(
            Progress.CLAIMED,
            self.evacuation.node,
            self.evacuation.occasion,
            run=self.job.restarts,
            since=int(self.now),
            deadline=int(self.evacuation.deadline),
            started_at=int(self.job.started_at or self.now),
            width=len({node for part in self.view.components_of(self.job) for node in part.nodes}),
        )


def _covers(eviction: Eviction | None, run: int) -> bool:
    """It tells of that run's warning, or of a later run."""
    if eviction is None:
        return False
    return eviction.run > run or (eviction.run == run and eviction.progress is not Progress.CLAIMED)


def awaits_rerun(view: SchedulerView, job: Job, eviction: Eviction) -> bool:
    """It has ended since its warning, and not at anybody's wish."""
    if job.phase is not Phase.ENDED or job.cancelled or not job.requeueable:
        return False
    # An end is dated when the scheduler hears of it, and it hears nothing while it is down.
    ended_at, started_at = job.ended_at or 0, view.started_at or 0
    in_time = ended_at <= eviction.deadline + AFTERMATH or started_at <= ended_at <= started_at + AFTERMATH
    return eviction.run == job.restarts and eviction.progress is Progress.WARNED and in_time


def was_requeued(job: Job, eviction: Eviction, now: float) -> bool:
    """The run that was evicted is over or ending, and the next has not begun."""
    between_runs = job.phase is Phase.PENDING or (
        # The next run may have begun and be ending already.
        job.phase is Phase.COMPLETING and eviction.node in job.nodes
    )
    return between_runs and job.restarts == eviction.run + 1 and now < eviction.deadline + AFTERMATH
