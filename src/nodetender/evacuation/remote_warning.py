"""Warning a job whose script runs on another machine.

Agents have no port, so the request to the batch host's agent is a STOP to the job's script, which that agent
sees within a second or two and which keeps the script from exiting meanwhile. The agent then reads the job's
mark, continues the script and takes the job over. With no such agent there is no gate: the job's dependents
are held, and it is requeued after it has seemed to end.
"""

import math

from nodetender.evacuation.holds import Holds
from nodetender.evacuation.run import Run
from nodetender.model.evacuations import STOP_SCRIPT, Declarations, JobSignal, Occasion, Progress
from nodetender.model.eviction_calls import RecordEviction, SignalJob
from nodetender.model.jobs import Job
from nodetender.model.nodes import Node
from nodetender.model.ports import OVERTAKEN

_AGENT_SECONDS = 20  # for the batch host's agent to take the job over
_YOUNG_SECONDS = 60  # a job so young may have a batch host that has just booted, and has yet to report
_HOST_POLL = 1
_CLAIM_SECONDS = 2  # in which the last of several nodes that claimed a job at once has written its claim
_ABANDONED_SECONDS = 15  # after which another node's claim is passed over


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
    def __init__(self, run: Run, holds: Holds) -> None:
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
            if not (host and host.report is None and by_agent and young) or run.answer_overdue:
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
