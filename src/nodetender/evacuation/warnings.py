"""Sending a job the signal that it asked for, whether its script runs here or on another machine.

Here, that happens behind the exit gate, and none of it waits for a call.
"""

import math
from dataclasses import replace

from nodetender.evacuation.holds import Holds
from nodetender.evacuation.run import EvictedRun
from nodetender.evacuation.timing import AFTERMATH, dismissal_time
from nodetender.model.calls import RecordEviction, SignalJob
from nodetender.model.evacuations import (
    STOP_SCRIPT,
    Declarations,
    Gate,
    GateRecord,
    JobSignal,
    Machine,
    Occasion,
    Progress,
)
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node
from nodetender.model.ports import OVERTAKEN

_BLIND_TERM_SECONDS = 60  # until so long before the deadline, a scheduler may come back and name a signal
_REQUEUE_SECONDS = 2  # after the last call, in which the requeue's own TERM is expected
_RETRY_SECONDS = 1

_AGENT_SECONDS = 20  # for the batch host's agent to take the job over
_YOUNG_SECONDS = 60  # a job so young may have a batch host that has just booted, and has yet to report
_HOST_POLL = 1
_CLAIM_SECONDS = 2  # in which the last of several nodes that claimed a job at once has written its claim
_ABANDONED_SECONDS = 15  # after which another node's claim is passed over


class LocalWarning:
    def __init__(self, run: EvictedRun, machine: Machine) -> None:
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
        """`node` is this machine's name, once the scheduler has confirmed it and any drain is in force."""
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
        can_wait = run.evacuation.occasion in (Occasion.REBALANCE, Occasion.BY_HAND, Occasion.FAULT)
        unasked = run.answer_overdue and not can_wait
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
            else run.context.scheduler.signal_in_script(self.script, run.context.default_signal)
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


# Warning a job whose script runs on another machine.
#
# Agents have no port, so the request to the batch host's agent is a STOP to the job's script, which that
# agent sees within a second or two and which keeps the script from exiting meanwhile. The agent then reads
# the job's mark, continues the script and takes the job over. With no such agent there is no gate: the job's
# dependents are held, and it is requeued after it has seemed to end.


def has_exit_gate(node: Node | None) -> bool:
    return bool(node and node.report and node.report.exit_gate)


def why_not_ungated(job: Job, declared: Declarations) -> str | None:
    """Why the job may not have its signal where no gate can be closed."""
    if not job.has_script:
        return "nothing here could keep its exit from passing for a success"
    if not job.requeueable:
        return f"with no agent on {job.batch_host}, its exit could pass for a success"
    return f"with no agent on {job.batch_host}, its exit could leave it held" if declared.expedited else None


class RemoteWarning:
    def __init__(self, run: EvictedRun, holds: Holds) -> None:
        self._run, self._holds = run, holds
        self._gated: bool | None = None
        self._began, self._host_read_at = run.context.elapsed(), -math.inf

    def advance(self, job: Job, declared: Declarations) -> None:
        run = self._run
        assert declared.signal
        if self._gated is None and job.has_script:
            self._read_host(job)
        elif self._gated:
            self._ask_agent(job)
        elif why := why_not_ungated(job, declared):
            run.forgo_signal(why)
        elif not run.cannot_hear and self._is_ours():
            obstacle = self._holds.guard(run)
            if obstacle:
                run.forgo_signal(obstacle)
            elif obstacle is not None:
                self._signal_ungated(job, declared.signal)

    def _read_host(self, job: Job) -> None:
        run, context = self._run, self._run.context

        def learn(host: Node | None) -> None:
            # If an agent evacuates this node, the batch host probably has one too.
            by_agent = run.evacuation.occasion is not Occasion.BY_HAND
            young = context.now() - (job.started_at or 0) < _YOUNG_SECONDS
            if host and host.report is None and not host.understood:  # which does not show that it has none
                if run.answer_overdue:
                    run.forgo_signal(f"it is not known whether {job.batch_host} has an agent")
            elif not (host and host.report is None and by_agent and young) or run.answer_overdue:
                self._gated = has_exit_gate(host)

        if context.elapsed() - self._host_read_at >= _HOST_POLL:
            self._host_read_at = context.elapsed()
            run.slot.submit(lambda: context.scheduler.read_node_state(job.batch_host or ""), learn)

    def _ask_agent(self, job: Job) -> None:
        run, waited = self._run, self._run.seconds_since("stop")
        if waited is None:
            if run.refused("stop"):
                run.forgo_signal("its script could not be reached")
            elif not job.stopped and not run.cannot_hear:
                run.call(
                    "stop", SignalJob(job, STOP_SCRIPT), f"so that the agent of {job.batch_host} warns it"
                )
            elif job.stopped:
                run.made["stop"] = run.context.elapsed()  # another node has asked already
        elif run.mark is None:
            run.warned = not job.stopped  # with no mark to read, that it was continued is the only answer
        elif waited > _AGENT_SECONDS and job.stopped:
            run.forgo_signal(f"the agent of {job.batch_host} has not answered")

    def _is_ours(self) -> bool:
        """Of several nodes of one job, one signals it."""
        run, waited = self._run, self._run.read_at - self._began
        if run.mark and run.mark.node != run.evacuation.node:
            return waited >= _ABANDONED_SECONDS
        return len(run.nodes) == 1 or waited >= _CLAIM_SECONDS

    def _signal_ungated(self, job: Job, signal: JobSignal) -> None:
        run, perform = self._run, self._run.context.scheduler.perform
        mark = RecordEviction(job, run.marked(Progress.WARNED))

        def work() -> str | None:
            # The mark goes first: a job that exits on its signal must be known to have had one.
            return OVERTAKEN if perform([mark]) == [OVERTAKEN] else perform([SignalJob(job, signal)])[0]

        def sent(error: str | None) -> None:
            run.stale, run.warned = True, error != OVERTAKEN  # a call that failed may have arrived
            if error is None:
                run.context.log.info("warn job %s: it asked for %s", run.name, signal)
            elif run.warned:
                run.forgo_signal(error)

        run.slot.submit(work, sent)
