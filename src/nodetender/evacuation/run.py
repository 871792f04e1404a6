"""One run of a job under evacuation, and the clock, workers and scheduler that an evacuation is handed."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from nodetender.evacuation.timing import AFTERMATH, answer_seconds, ends_in_time, term_time
from nodetender.model.calls import JobCall, RecordEviction
from nodetender.model.evacuations import Declarations, Evacuation, Eviction, JobSignal, Occasion, Progress
from nodetender.model.jobs import Job, Phase
from nodetender.model.ports import OVERTAKEN, Scheduler, SchedulerError, Workers

T = TypeVar("T")

_RETRY_SECONDS = 1

_HOLDING = (Phase.RUNNING, Phase.CONFIGURING)
_RESUME_SECONDS = 1.5  # for a resume to reach the nodes
_CONTINUE_SECONDS = 5  # after which a script that still shows as stopped is warned all the same
_MOST_REFUSALS = 3


class Log(Protocol):
    def info(self, message: str, /, *arguments: object) -> None: ...

    def warning(self, message: str, /, *arguments: object) -> None: ...


@dataclass(frozen=True)
class Context:
    scheduler: Scheduler
    workers: Workers
    log: Log
    now: Callable[[], float]  # the time of day, for deadlines
    elapsed: Callable[[], float]  # a clock that never jumps, for pauses
    default_signal: JobSignal | None = None
    restart_after: float | None = None  # seconds from a job's requeue; None leaves the restart to others


class CallSlot:
    """One call at a time, and a pause after one that failed."""

    def __init__(self, context: Context, subject: str) -> None:
        self._context, self._subject = context, subject
        self._busy = False
        self._retry_at = -math.inf
        self._trouble = ""
        self._unanswered_since: float | None = None

    @property
    def free(self) -> bool:
        return not self._busy and self._context.elapsed() >= self._retry_at

    @property
    def busy(self) -> bool:
        return self._busy

    @property
    def silence(self) -> float:
        """For how long we have been asking without an answer. A refusal is an answer."""
        return 0 if self._unanswered_since is None else self._context.elapsed() - self._unanswered_since

    def submit(
        self, work: Callable[[], T], then: Callable[[T], None], failed: Callable[[], None] = lambda: None
    ) -> None:
        def finish(result: T | Exception) -> None:
            self._busy = False
            if isinstance(result, Exception):
                self.fail(str(result))
                failed()
            else:
                self._unanswered_since = None
                then(result)

        self._busy = True
        if self._unanswered_since is None:
            self._unanswered_since = self._context.elapsed()
        self._context.workers.submit(work, finish)

    def fail(self, trouble: str) -> None:
        self._retry_at = self._context.elapsed() + _RETRY_SECONDS
        if trouble != self._trouble:
            self._context.log.warning("%s: %s", self._subject, trouble)
        self._trouble = trouble


# The run of a job that is being evicted: what is known of it, and its calls to the scheduler.


class EvictedRun:
    def __init__(self, context: Context, raw_id: str, evacuation: Evacuation) -> None:
        self.context, self.raw_id = context, raw_id
        self.evacuation = evacuation  # its deadline may move, and it may be called off
        self.since = context.now()
        self.slot = CallSlot(context, f"job {raw_id}")
        self.parts: Sequence[Job] | None = None  # None until it is read; empty once it is forgotten
        self.read_at = -math.inf
        self.stale = True  # it must be read again before the next call
        self.number: int | None = None  # the job's `restarts` during this run
        self.declared: Declarations | None = None
        self.warned = False  # it may have had a signal, so an exit is not its real end
        self.unwarned = ""  # why it does not get the signal that it asked for
        self.finished = False  # nothing is left to do for it
        self.made: dict[str, float] = {}  # when each kind of call last succeeded
        self._refusals: Counter[str] = Counter()
        self._began = context.elapsed()

    @property
    def job(self) -> Job | None:
        """Of a heterogeneous job, the first component, which stands for all."""
        return self.parts[0] if self.parts else None

    @property
    def name(self) -> str:
        return self.job.id if self.job else self.raw_id

    @property
    def nodes(self) -> set[str]:
        return {node for part in self.parts or () for node in part.nodes}

    @property
    def over(self) -> bool:
        """The scheduler has ended this run, so it will take no exit for the job's end."""
        job = self.job
        if job is None:
            return self.parts is not None
        return job.phase is not Phase.UNKNOWN and (job.phase not in _HOLDING or job.restarts != self.number)

    @property
    def mark(self) -> Eviction | None:
        """This run's eviction as the scheduler keeps it, whichever node wrote that."""
        mark = self.job.eviction if self.job else None
        live = mark and mark.run == self.number and self.context.now() < mark.deadline + AFTERMATH
        return mark if live else None

    @property
    def last_call(self) -> float:
        return term_time(self.since, self.evacuation.deadline)

    @property
    def left_alone(self) -> bool:
        job, evacuation = self.job, self.evacuation
        if self.warned:
            return False
        if evacuation.called_off or job is None:
            return evacuation.called_off
        # A job is ended for good only if its node is to go, and only on Slurm.
        node_stays = evacuation.occasion in (Occasion.REBALANCE, Occasion.FAULT)
        spared = not job.requeueable and (node_stays or not job.takes_notes)
        return spared or ends_in_time(job, evacuation)

    @property
    def cannot_hear(self) -> bool:
        """It is suspended or stopped, or has only just been let run again."""
        resumed, continued = self.seconds_since("resume"), self.seconds_since("continue")
        if self.job is None or (resumed is not None and resumed < _RESUME_SECONDS):
            return self.job is not None
        return self.job.suspended or (self.job.stopped and (continued or 0) < _CONTINUE_SECONDS)

    @property
    def answer_overdue(self) -> bool:
        """It has waited long enough for whatever the scheduler has yet to tell."""
        return self.context.elapsed() - self._began >= answer_seconds(self.since, self.evacuation.deadline)

    @property
    def cut_off(self) -> bool:
        return self.slot.silence >= answer_seconds(self.since, self.evacuation.deadline)

    def seconds_since(self, call: str) -> float | None:
        return self.context.elapsed() - self.made[call] if call in self.made else None

    def refused(self, call: str, times: int = _MOST_REFUSALS) -> bool:
        return self._refusals[call] >= times

    def forgo_signal(self, why: str) -> None:
        if not self.unwarned and self.declared and self.declared.signal:
            self.context.log.warning(
                "job %s gets TERM alone, not %s: %s", self.name, self.declared.signal, why
            )
            self.unwarned = why

    def read(self) -> None:
        self.stale = False
        self.slot.submit(lambda: self.context.scheduler.read_job(self.raw_id), self.observe, self._expire)

    def observe(self, parts: Sequence[Job]) -> None:
        self.parts, self.read_at = parts, self.context.elapsed()
        if (job := self.job) and self.number is None:
            # A job that is ending or pending may have been requeued, and count as its next run already.
            earlier = job.eviction.run if job.eviction else None
            self.number = job.restarts if job.phase in _HOLDING else earlier
        if self.mark and self.mark.progress is Progress.WARNED:
            self.warned = True

    def call(self, name: str, call: JobCall, why: str = "", then: Callable[[], None] | None = None) -> None:
        """Log it if there is a `why`. Without a `then`, the job is read again afterwards."""

        def work() -> bool:
            (error,) = self.context.scheduler.perform([call])
            if error and error != OVERTAKEN:
                raise SchedulerError(f"could not {name} it: {error}")
            return error is None

        def answered(made: bool) -> None:
            self.stale |= not (made and then)
            if made:
                self.made[name] = self.context.elapsed()
                if why:
                    self.context.log.info("%s job %s: %s", name, call.job.id, why)
                if then:
                    then()

        def failed() -> None:
            # The next call follows a read that was answered, so repeated failures are refusals.
            self._refusals[name] += 1
            self._expire()

        self.slot.submit(work, answered, failed)

    def record(self, progress: Progress) -> bool:
        """Keep that progress with the job. False if it is there already, or the scheduler refuses."""
        job, mark = self.job, self.mark
        if job is None or not job.takes_notes or self.refused("mark", 1):
            return False
        if mark and progress in (mark.progress, Progress.CLAIMED):
            return False
        eviction = self.marked(progress)

        def remember() -> None:
            self.parts = [
                replace(part, eviction=eviction) if part is job else part for part in self.parts or ()
            ]

        self.call("mark", RecordEviction(job, eviction), then=remember)
        return True

    def marked(self, progress: Progress) -> Eviction:
        assert self.job
        if self.mark:
            return replace(self.mark, progress=progress)
        return Eviction(
            progress,
            self.evacuation.node,
            self.evacuation.occasion,
            run=self.job.restarts,
            since=int(self.since),
            deadline=math.ceil(max(self.evacuation.deadline, self.context.now())),
            started_at=int(self.job.started_at or self.since),
            width=len(self.nodes),
        )

    def _expire(self) -> None:
        self.stale = True
