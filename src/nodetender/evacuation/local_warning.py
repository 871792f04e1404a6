"""Warning a job whose script runs on this machine, behind the exit gate. None of this waits for a call."""

import math
from dataclasses import replace

from nodetender.evacuation.run import Run
from nodetender.evacuation.timing import AFTERMATH, dismissal_time
from nodetender.model.evacuations import JobSignal, Occasion
from nodetender.model.eviction_calls import SignalJob
from nodetender.model.exit_gate import Gate, GateRecord, Machine
from nodetender.model.jobs import Phase

_BLIND_TERM_SECONDS = 60  # until so long before the deadline, a scheduler may come back and name a signal
_REQUEUE_SECONDS = 2  # after the last call, in which the requeue's own TERM is expected
_RETRY_SECONDS = 1


class LocalWarning:
    def __init__(self, run: Run, machine: Machine) -> None:
        self._run, self._machine, self._log = run, machine, run.context.log
        self._gate: Gate | None = None
        self._terminated = False
        self._retry_at = -math.inf
        self._overdue_at: float | None = None
        self.script = machine.script(run.raw_id)

    @property
    def has_gate(self) -> bool:
        return self._gate is not None

    @property
    def closed(self) -> bool:
        return self._record is not None and not self._record.opened

    @property
    def job_exited(self) -> bool:
        return self._gate is not None and self.closed and self._gate.job_exited

    @property
    def really_finished(self) -> bool:
        """Since its warning it has turned its own requeue off, which is how a job says that it is done."""
        job = self._run.job
        return bool(
            self.job_exited and self._record and self._record.requeueable and job and not job.requeueable
        )

    @property
    def _record(self) -> GateRecord | None:
        return self._gate.record if self._gate else None

    def runs_here(self, node: str) -> bool:
        job = self._run.job
        if job and job.has_script:
            return job.batch_host == node
        return self._machine.can_gate(self._run.raw_id, has_script=False)

    def adopt(self, gate: Gate) -> None:
        """Go on where another process left off."""
        run, record = self._run, gate.record
        if record is None or not record.warned:
            gate.open()
            gate.release()
            run.warned = False
            return
        self._gate, run.since, run.warned = gate, record.since, True
        run.number = run.number if record.run is None else record.run
        if not record.opened:
            gate.close(has_script=True)  # that process may have died while the daemon was being let answer

    def advance(self, node: str | None) -> None:
        """`node` is this machine's name, once the scheduler has confirmed it and closed what is evacuated."""
        if self._gate and self.closed:
            self._keep_closed(self._gate)
        elif not self._gate and not self._run.over and self._run.context.elapsed() >= self._retry_at:
            self._warn(node)

    def open(self) -> None:
        if self._gate and self._record and self.closed:
            self._gate.open()
            self._keep(replace(self._record, opened=True))

    def destroy(self) -> None:
        if self._gate and self._record and self.closed:
            self._gate.destroy()
            self._keep(replace(self._record, opened=True))

    def release(self) -> None:
        self.open()
        if self._gate:
            self._gate.release()
            self._gate = None

    def _warn(self, node: str | None) -> None:
        run, now = self._run, self._run.context.now()
        unasked = run.answer_overdue and run.evacuation.occasion not in (Occasion.REBALANCE, Occasion.BY_HAND)
        if run.left_alone or not (node or unasked) or (run.job and not self._is_due(node)):
            return
        if run.warned:
            self._close()  # another process has signalled it, or is about to
        elif (run.job is None or run.declared is None) and not unasked:
            return
        elif (signal := self._signal()) and now < run.last_call and not run.unwarned:
            if self._close():
                self._send(signal)  # with nothing in between, since the gate's record counts it as sent
                self._log.info("warn job %s: it asked for %s", run.name, signal)
        elif unasked and run.cut_off and now >= self._blind_term_time() and self._close():
            self._terminate()

    def _is_due(self, node: str | None) -> bool:
        run = self._run
        running = run.job is not None and run.job.phase is Phase.RUNNING
        return (
            running and self.runs_here(node or run.evacuation.node) and (run.cut_off or not run.cannot_hear)
        )

    def _signal(self) -> JobSignal | None:
        run = self._run
        return (
            run.declared.signal
            if run.declared
            else self._machine.signal_in(self.script, run.context.default_signal)
        )

    def _blind_term_time(self) -> float:
        run, deadline = self._run, self._run.evacuation.deadline
        return (
            dismissal_time(deadline)
            if run.job and not run.job.requeueable
            else deadline - _BLIND_TERM_SECONDS
        )

    def _close(self) -> bool:
        """True if the gate is closed, and the job is ours to signal."""
        run, job = self._run, self._run.job
        # A job that is not known, with no script here, may have one elsewhere that our signal would end.
        has_script = job is None or job.has_script
        self._retry_at = run.context.elapsed() + _RETRY_SECONDS
        if not self._machine.can_gate(run.raw_id, has_script=has_script):
            if run.answer_overdue:
                run.forgo_signal("its script has not started")
            return False
        try:
            gate = self._machine.take_gate(run.raw_id)
            if gate is None:
                run.warned = True
            elif gate.record:
                self.adopt(gate)
            else:
                return self._close_new(gate, has_script)
        except OSError as error:
            run.slot.fail(f"cannot close its exit gate: {error}")
            run.forgo_signal(f"its exit gate cannot be closed: {error}")
        return False

    def _close_new(self, gate: Gate, has_script: bool) -> bool:
        run, job = self._run, self._run.job
        record = GateRecord(run.evacuation, run.since, run.number, job.requeueable if job else None)
        try:
            gate.keep(record)
            gate.close(has_script=has_script)
            if run.warned or not gate.job_exited:  # otherwise it has just ended by itself
                gate.keep(replace(record, warned=True))
                self._gate, run.warned = gate, True
        finally:
            if self._gate is None:
                gate.open()
                gate.release()
        return self._gate is not None

    def _send(self, signal: JobSignal) -> None:
        run, gate = self._run, self._gate
        assert gate
        if signal.script_only or len(run.nodes) <= 1 or run.job is None or run.cut_off:
            gate.signal(signal)
            return

        def sent(errors: list[str | None] | Exception) -> None:
            if errors != [None] and self.closed:
                self._log.warning("job %s: only its tasks on this node get %s", run.name, signal)
                gate.signal(signal)

        call = SignalJob(run.job, signal)  # only the scheduler reaches the tasks on other nodes
        run.context.workers.submit(lambda: run.context.scheduler.perform([call]), sent)

    def _terminate(self) -> None:
        assert self._gate
        self._log.info("send TERM to job %s: the scheduler has not ended it in time", self._run.name)
        self._terminated = True
        self._gate.terminate()

    def _keep_closed(self, gate: Gate) -> None:
        run, record, now = self._run, self._record, self._run.context.now()
        assert record
        if run.over:
            # Unless the scheduler waits for this daemon, its report could be taken for the next run's.
            awaited = run.job is None or run.job.phase in (Phase.COMPLETING, Phase.ENDED)
            self.open() if awaited else self.destroy()
            return
        run.stale |= gate.serve()  # slurmd may be asking because the job was cancelled or requeued
        if (current := replace(record, evacuation=run.evacuation, run=run.number)) != record:
            self._keep(current)
        overdue = now >= run.last_call + _REQUEUE_SECONDS and not run.evacuation.called_off
        if overdue and not self._terminated and not gate.job_exited:
            self._terminate()
        if now >= run.evacuation.deadline:
            self._give_up_in_time(gate)

    def _give_up_in_time(self, gate: Gate) -> None:
        run, elapsed = self._run, self._run.context.elapsed()
        self._overdue_at = elapsed if self._overdue_at is None else self._overdue_at
        if elapsed - self._overdue_at < AFTERMATH:
            return
        if run.evacuation.called_off and not gate.job_exited:
            self._log.info(
                "job %s runs on: it has outlived its signal, and the notice is withdrawn", run.name
            )
            run.finished = True
        else:
            self._log.warning("kill the step daemon of job %s: its run could not be ended", run.name)
            self.destroy()

    def _keep(self, record: GateRecord) -> None:
        assert self._gate
        try:
            self._gate.keep(record)
        except OSError as error:  # the earlier record stands, and is safe to go on from
            self._run.slot.fail(f"cannot keep the record of its exit gate: {error}")
