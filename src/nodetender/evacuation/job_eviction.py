"""Moving one job off a node.

    read it ─▶ warn it, if it asked for a signal ─▶ end the run ─▶ note the interruption ─▶ restart it

The run is ended by a requeue, or by a cancellation if the job cannot be requeued: when its script has exited
behind the gate, at once if it gets no signal, and at the last call otherwise.
"""

from dataclasses import replace

from nodetender.evacuation.holds import Holds
from nodetender.evacuation.run import CallSlot, Context, EvictedRun
from nodetender.evacuation.timing import AFTERMATH, LAST_SECONDS, dismissal_time
from nodetender.evacuation.warnings import LocalWarning, RemoteWarning
from nodetender.model.calls import (
    Cancel,
    NoteInterruption,
    RecordEviction,
    Requeue,
    Rerun,
    ResumeJob,
    SignalJob,
    StartNow,
)
from nodetender.model.evacuations import (
    CONTINUE_SCRIPT,
    Declarations,
    Evacuation,
    Machine,
    Occasion,
    Progress,
)
from nodetender.model.jobs import Job, Phase

CUT_SHORT = "it ended on our signal, not because its work was done"

_SETTLE_SECONDS = 2  # on 22.05, a relaunch on a surviving node within the requeue's second fails
_MOST_RERUNS = 30
_KEEN_POLL, _POLL, _GATED_POLL = 0.5, 1.0, 5.0


class JobEviction:
    def __init__(
        self, context: Context, holds: Holds, raw_id: str, evacuation: Evacuation, machine: Machine | None
    ) -> None:
        self.run = EvictedRun(context, raw_id, evacuation)
        self.local = LocalWarning(self.run, machine) if machine and machine.privileged else None
        self.polls = True  # false if its owner reads many jobs at once, and has the run observe them
        self.lost = False  # it ended on its signal, and could not be rerun
        self._context = context
        self._remote = RemoteWarning(self.run, holds)
        self._declarations = CallSlot(context, f"job {raw_id}")
        self._width = 1
        self._seen_over = False

    @property
    def touched(self) -> bool:
        """True if the evacuation has acted on the job, and so is why its run ends."""
        run = self.run
        return run.warned or run.mark is not None or "requeue" in run.made or "cancel" in run.made

    def advance(self, node: str | None) -> None:
        """`node` is the job's node that we act for, once that is drained. Until then the job is only read."""
        run = self.run
        if self.local and not run.finished:
            self.local.advance(node)
        if not run.finished:
            self._read_declarations()
            self._next_call(node)
        if self.local and run.finished:
            self.local.release()

    def _read_declarations(self) -> None:
        run, scheduler = self.run, self._context.scheduler

        def learn(declared: Declarations) -> None:
            run.declared = declared

        if (
            run.declared is None
            and self._declarations.free
            and not (run.over or run.warned or run.left_alone)
        ):
            script, default = self.local.script if self.local else "", self._context.default_signal
            self._declarations.submit(lambda: scheduler.declarations(run.raw_id, default, script), learn)

    def _next_call(self, node: str | None) -> None:
        run, job = self.run, self.run.job
        if not run.slot.free:
            return
        if not run.stale:
            if job is None or job.raw_id != run.raw_id:  # forgotten, or one component of many
                run.finished = True
                self.lost = job is None and run.warned and not self._seen_over
            elif run.over:
                self._after_the_run(job)
            elif node and job.phase is not Phase.UNKNOWN:
                self._during_the_run(job, node)
        due = self.polls and self._context.elapsed() - run.read_at >= self._poll_seconds()
        if run.slot.free and not run.finished and (run.stale or due):
            run.read()

    def _poll_seconds(self) -> float:
        if self.local and self.local.closed:
            return _GATED_POLL
        return _KEEN_POLL if self.run.over or self.run.warned else _POLL

    def _during_the_run(self, job: Job, node: str) -> None:
        run, local = self.run, self.local
        self._width = len(run.nodes)
        if node not in run.nodes:  # what runs here is left over from a run that the scheduler gave up on
            if local:
                local.destroy()
            run.finished = True
        elif run.left_alone:
            self._leave_alone(job)
        elif local and local.really_finished:
            self._context.log.info("job %s has turned its requeue off and exited, so it is finished", job.id)
            run.finished = True
        elif self._is_time_to_end(job):
            self._end_the_run(job)
        elif run.warned:
            run.record(Progress.WARNED)
        elif run.declared and run.declared.signal and not run.unwarned and job.phase is Phase.RUNNING:
            self._prepare_warning(job, node, run.declared)

    def _leave_alone(self, job: Job) -> None:
        run = self.run
        ours = run.mark is not None and run.mark.node == run.evacuation.node
        if not run.evacuation.called_off:
            run.finished = job.time_limit_at is None or self._context.now() >= run.evacuation.deadline
            run.finished |= run.evacuation.occasion in (Occasion.REBALANCE, Occasion.FAULT)
        elif ours and not run.refused("mark", 1):
            run.call("mark", RecordEviction(job, None))
        elif (
            job.stopped and "stop" in run.made and "continue" not in run.made and not run.refused("continue")
        ):
            run.call("continue", SignalJob(job, CONTINUE_SCRIPT), "the evacuation is called off")
        else:
            run.finished = True

    def _is_time_to_end(self, job: Job) -> bool:
        run, now = self.run, self._context.now()
        if self.local and (self.local.job_exited or (self.local.has_gate and not self.local.closed)):
            return True
        silent = (
            not run.warned and run.declared is not None and (not run.declared.signal or bool(run.unwarned))
        )
        if job.requeueable:
            return silent or now >= run.last_call or job.phase is Phase.CONFIGURING
        if run.evacuation.called_off and not (self.local and self.local.closed):
            run.finished = True  # whoever has its gate sees it through
        due = dismissal_time(run.evacuation.deadline) if silent else run.last_call
        return now >= due and job.phase is Phase.RUNNING and not run.evacuation.called_off

    def _end_the_run(self, job: Job) -> None:
        run, why = self.run, self.run.evacuation.why
        if not run.warned:
            run.forgo_signal("the time ran out before it could be sent")
        progress = (
            Progress.DISMISSED if not job.requeueable else Progress.WARNED if run.warned else Progress.CLAIMED
        )
        pressed = self._context.now() >= run.last_call and run.mark is not None
        if not pressed and run.record(progress):
            return
        if job.requeueable:
            run.call("requeue", Requeue(job), why or CUT_SHORT, self._ended)
        else:
            call = Cancel(job, f"{run.evacuation.node} is being evacuated: {why}")
            run.call("cancel", call, "it cannot be requeued, and must not pass for a success", self._ended)

    def _ended(self) -> None:
        self.run.stale = True
        if self.local:
            self.local.open()

    def _prepare_warning(self, job: Job, node: str, declared: Declarations) -> None:
        run = self.run
        here = self.local is not None and self.local.runs_here(node)
        if job.suspended and run.refused("resume"):
            run.forgo_signal("it is suspended, and could not be resumed")
        elif job.suspended:
            run.call("resume", ResumeJob(job), "it must run to save its work")
        elif here and job.stopped and "continue" not in run.made and not run.refused("continue"):
            run.call("continue", SignalJob(job, CONTINUE_SCRIPT))
        elif not here and not run.record(Progress.CLAIMED):
            self._remote.advance(job, declared)

    def _after_the_run(self, job: Job) -> None:
        run = self.run
        requeued = run.number is not None and job.restarts == run.number + 1
        cut_short = run.warned and job.restarts == run.number and job.requeueable and not job.cancelled
        self._seen_over = not cut_short
        if cut_short and job.phase is Phase.ENDED:  # there was no gate, or somebody opened it
            run.finished = self.lost = run.refused("rerun", _MOST_RERUNS)
            if not self.lost:
                run.call("rerun", Rerun(job), CUT_SHORT)
        elif not self.touched:
            run.finished = True
        elif requeued and job.phase in (Phase.PENDING, Phase.COMPLETING):
            self._restart(job)
        else:
            run.finished = job.phase is not Phase.COMPLETING or self._is_long_past()

    def _restart(self, job: Job) -> None:
        run, parts, evacuation = self.run, self.run.parts or (), self.run.evacuation
        assert run.number is not None
        unnoted = job.takes_notes and job.interruptions.last_run < run.number and not run.refused("note", 1)
        if unnoted and evacuation.occasion is not Occasion.BY_HAND:
            run.call("note", NoteInterruption(job, run.number, evacuation.occasion))
            return
        if any(part.phase is Phase.COMPLETING for part in parts):
            run.finished = self._is_long_past()  # a start time given now would be overwritten
            return
        delayed = next((part for part in parts if part.in_requeue_delay), None)
        after = self._context.restart_after
        if delayed is None or after is None or any(part.held for part in parts) or run.refused("restart"):
            run.finished = True
            return
        requeued = max(part.submitted_at or 0 for part in parts)
        ready = min(requeued + after, evacuation.deadline - LAST_SECONDS)
        if self._width > 1 or len(parts) > 1 or (run.mark and run.mark.width > 1):
            ready = max(ready, requeued + _SETTLE_SECONDS)
        if self._context.now() >= ready:
            run.call("restart", StartNow(delayed), "it need not sit out the delay")

    def _is_long_past(self) -> bool:
        return self._context.now() >= self.run.evacuation.deadline + AFTERMATH

    def follow(self, evacuation: Evacuation) -> None:
        """Work to this evacuation, unless another node's has a nearer deadline."""
        own = self.run.evacuation
        if own.node == evacuation.node and own.occasion is not Occasion.BY_HAND:
            self.run.evacuation = replace(own, called_off=True) if evacuation.called_off else evacuation
        elif not evacuation.called_off and (own.called_off or evacuation.deadline < own.deadline):
            self.run.evacuation = evacuation
