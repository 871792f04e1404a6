"""This machine's part in evacuations: its own node's, and those that others left or ask for."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nodetender.errors import NodetenderError
from nodetender.evacuation import nodes
from nodetender.evacuation.holds import Holds
from nodetender.evacuation.job_eviction import JobEviction
from nodetender.evacuation.marks import awaits_rerun, requested_evacuation
from nodetender.evacuation.run import CallSlot, Context
from nodetender.evacuation.timing import AFTERMATH, KILL_SECONDS, LAST_SECONDS
from nodetender.model.calls import NodeCall
from nodetender.model.evacuations import Evacuation, Machine, Occasion
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.ports import OVERTAKEN, SchedulerError
from nodetender.model.reports import NoticeReport
from nodetender.model.snapshot import SchedulerView

TICK = 0.2  # seconds between calls of `advance` while it is busy

_NODE_POLL, _LAST_NODE_POLL = 2.0, 0.5
_SILENCE = 5
_FIRST_READ_SECONDS = 2
_MOST_REFUSALS = 3
_RECOUNT_SECONDS = 7  # in which a controller's pass has the scheduler count a node's allocated CPUs anew
# After so long a script that stays stopped is asked about again, and then each minute.
_ASKING_SECONDS = (2, 4, 8, 16)


class NoSuchNode(NodetenderError):
    """The scheduler answers, and knows this machine under none of its names."""


class AnotherMachine(NodetenderError):
    """The scheduler means another machine by this one's name."""


class Evacuator:
    def __init__(
        self,
        context: Context,
        machine: Machine,
        own_node: Callable[[], Node],
        report: Callable[[Node, NoticeReport], bool] = lambda node, notice: True,
    ) -> None:
        """`own_node` and `report` run in workers. `own_node` raises NoSuchNode or AnotherMachine."""
        self.evacuation: Evacuation | None = None  # of our own node, until nothing is left to do for it
        self._context, self._machine, self._own_node, self._report = context, machine, own_node, report
        self._evictions: dict[str, JobEviction] = {}
        self._holds = Holds(context)
        self._node_slot, self._list_slot = (
            CallSlot(context, "this node"),
            CallSlot(context, "this node's jobs"),
        )
        self._node: Node | None = None  # as the scheduler last confirmed it
        self._node_read_at = -math.inf
        self._unknown = False
        self._asked: dict[str, tuple[int, float]] = {}  # about each stopped script: how often, and when next
        self._start_afresh()

    @property
    def idle(self) -> bool:
        return self.evacuation is None and not self._evictions and self._holds.idle

    @property
    def helpless(self) -> bool:
        """True if the scheduler cannot be reached, or does not know this machine."""
        return self._unknown or self._node_slot.silence >= _SILENCE

    def evacuate(self, evacuation: Evacuation) -> None:
        """Begin it, or change the one under way."""
        if self.evacuation is None:
            self._start_afresh()
            self._node = None
            for raw_id in self._machine.jobs():
                self._evict(raw_id, evacuation)
        self.evacuation = replace(evacuation, node=self._node.name) if self._node else evacuation

    def advance(self) -> None:
        self._adopt_gates()
        if self.evacuation is None and not self._evictions:
            self._node = None
        elif self._node_slot.free:
            self._tend_node()
        if self.evacuation and self._node and self._is_drained(self._node):
            self._find_jobs(self._node, self.evacuation)
        for eviction in list(self._evictions.values()):
            self._advance(eviction)
        if self.evacuation is None or self._is_listed or not self._resumed:
            self._holds.advance([eviction.run for eviction in self._evictions.values()])
        if self.evacuation and self._is_complete(self.evacuation):
            self.evacuation = None
        if self.evacuation is None:
            self._evictions = {id: each for id, each in self._evictions.items() if not each.run.finished}

    def answer_requests(self) -> None:
        """Take over the jobs whose script another node has stopped, to ask for the exit gate."""
        elapsed, context = self._context.elapsed(), self._context
        self._asked = {id: self._asked.get(id, (0, elapsed)) for id in self._machine.stopped_scripts()}
        for raw_id, (times, due) in self._asked.items():
            if elapsed >= due and raw_id not in self._evictions and raw_id not in self._machine.gates():
                pause = _ASKING_SECONDS[times] if times < len(_ASKING_SECONDS) else 60
                self._asked[raw_id] = times + 1, elapsed + pause
                ask = partial(requested_evacuation, context.scheduler, raw_id, context.now())
                context.workers.submit(ask, partial(self._requested, raw_id))

    def _requested(self, raw_id: str, evacuation: Evacuation | Exception | None) -> None:
        if isinstance(evacuation, Evacuation):
            self._context.log.info("take over job %s: %s", raw_id, evacuation.why)
            self._evict(raw_id, evacuation)

    def _start_afresh(self) -> None:
        self._began = self._context.elapsed()
        self._resumed: bool | None = None  # an earlier process has worked on this evacuation
        self._scanned = self._killed = False
        self._is_listed = False
        self._busy_at = self._began  # when a job last had anything left to do
        self._reported: NoticeReport | None = None
        self._refusals: dict[str, int] = {}
        self._running_at = self._began  # when a job that we know of last held the node
        self._allocated: int | None = None  # its CPUs, as the scheduler first counted them

    def _evict(self, raw_id: str, evacuation: Evacuation) -> JobEviction:
        if raw_id not in self._evictions:
            self._evictions[raw_id] = JobEviction(
                self._context, self._holds, raw_id, evacuation, self._machine
            )
        return self._evictions[raw_id]

    def _adopt_gates(self) -> None:
        for raw_id in self._machine.gates():
            known = self._evictions.get(raw_id)
            if known and known.local and known.local.has_gate:
                continue
            gate = self._machine.take_gate(raw_id)
            if gate and gate.record:
                self._context.log.info("take over job %s: whoever closed its exit gate has gone", raw_id)
                self._evictions.pop(raw_id, None)
                eviction = self._evict(raw_id, gate.record.evacuation)
                assert eviction.local
                eviction.local.adopt(gate)
            elif gate:
                gate.release()

    def _advance(self, eviction: JobEviction) -> None:
        run, node = eviction.run, self._node
        if run.finished and not (eviction.local and eviction.local.has_gate):
            return
        self._busy_at = self._context.elapsed()
        if self.evacuation:
            eviction.follow(self.evacuation)
        if self._unknown and not run.warned:
            run.finished = self._context.now() >= run.evacuation.deadline
            return
        ready = node and node.understood and (self.evacuation is None or self._is_drained(node))
        eviction.advance(node.name if node and ready else None)
        if run.job and run.job.raw_id != run.raw_id:
            self._evict(run.job.raw_id, run.evacuation)
        if not run.over:
            self._running_at = self._busy_at

    def _is_drained(self, node: Node) -> bool:
        """True once the node is drained. Until then a requeued job could land on it again."""
        undrained = self.evacuation is not None and nodes.drain_call(node, self.evacuation) is not None
        return node.understood and (not undrained or self._refusals.get("close", 0) >= _MOST_REFUSALS)

    # The node

    def _tend_node(self) -> None:
        node, evacuation, elapsed = self._node, self.evacuation, self._context.elapsed()
        if node and evacuation and self._node_read_at > -math.inf and self._change_node(node, evacuation):
            return
        last_seconds = evacuation and 0 < evacuation.deadline - self._context.now() < KILL_SECONDS + 2
        settled = (
            all(each.run.finished for each in self._evictions.values()) and self._node_read_at < self._busy_at
        )
        if (
            node is None
            or settled
            or elapsed - self._node_read_at >= (_LAST_NODE_POLL if last_seconds else _NODE_POLL)
        ):
            recount = bool(last_seconds) and self._node_read_at > self._running_at
            read = partial(self._read_node, recount=recount)
            self._node_slot.submit(read, partial(self._learn_node, elapsed), self._forget_node)

    def _read_node(self, *, recount: bool) -> tuple[Node | NoSuchNode | AnotherMachine]:
        """In a tuple, since these two are answers, and a bare exception would count as a call that failed."""
        try:
            node = self._own_node()
        except (NoSuchNode, AnotherMachine) as answer:
            return (answer,)
        # An old count must not keep it from going down.
        if recount and node.completing and node.allocated_cpus:
            node = self._context.scheduler.read_node(node.name) or node
        return (node,)

    def _learn_node(self, began: float, answer: tuple[Node | NoSuchNode | AnotherMachine]) -> None:
        (node,) = answer
        self._unknown = isinstance(node, NoSuchNode)
        if isinstance(node, NoSuchNode):
            self._node = None
            self._node_slot.fail(f"{node}; its jobs are left alone")
        elif isinstance(node, AnotherMachine):
            self._withdraw(str(node))
        elif node.power is not Power.ON:
            self._withdraw(f"the scheduler does not take {node.name} to be up")
        else:
            self._node, self._node_read_at = node, began
            if self.evacuation:
                self.evacuation = replace(self.evacuation, node=node.name)
                self._note_first_sight(node, self.evacuation)

    def _note_first_sight(self, node: Node, evacuation: Evacuation) -> None:
        if self._resumed is None:
            reported = node.current_report is not None and node.current_report.notice is not None
            closed = node.drained_for(Purpose.EVACUATING, Purpose.RETIRING)
            self._allocated = node.allocated_cpus
            self._resumed = evacuation.called_off or closed or (reported and node.drained_by_others)
            if self._resumed:
                self._holds.take_over(node.name)

    def _forget_node(self) -> None:
        self._node = None  # while we are cut off, its name may pass to another machine

    def _withdraw(self, why: str) -> None:
        """Give up. What runs here is unknown to the scheduler, and its exit must not end a known run."""
        self._context.log.info("%s; its jobs are left alone", why)
        for eviction in self._evictions.values():
            eviction.run.finished = True
            if eviction.local:
                eviction.local.destroy()
                eviction.local.release()
        self.evacuation = self._node = None

    def _change_node(self, node: Node, evacuation: Evacuation) -> bool:
        """True if a call was made."""
        now = self._context.now()
        last_moment = now >= evacuation.deadline - LAST_SECONDS
        runs = [eviction.run for eviction in self._evictions.values()]
        running = any(not run.over for run in runs if not run.finished or node.allocated_cpus is None)
        requeues_ahead = any(not run.finished and (run.job is None or run.job.requeueable) for run in runs)
        if self._call("close", nodes.drain_call(node, evacuation), evacuation.why):
            return True
        if last_moment and now < evacuation.deadline and not running:
            why = "its jobs must not wait for it to answer"
            if self._call("down", nodes.mark_down_call(node, evacuation), why):
                return True
        if (notice := self._unreported_notice(evacuation)) is not None:
            self._node_slot.submit(lambda: self._report(node, notice), partial(self._was_reported, notice))
            return True
        ready = last_moment or (not requeues_ahead and self._knows_all_jobs(node) and self._holds.idle)
        return ready and self._call(
            "retire", nodes.retire_call(node, evacuation), "its drain must not outlive it"
        )

    def _unreported_notice(self, evacuation: Evacuation) -> NoticeReport | None:
        if evacuation.occasion is Occasion.FAULT:
            return None  # past a notice's deadline a silent machine counts as gone, and this one stays
        deadline = None if evacuation.occasion is Occasion.REBALANCE else evacuation.deadline
        notice = NoticeReport(evacuation.occasion, deadline, evacuation.survives)
        given_up = evacuation.called_off or self._refusals.get("report", 0) >= _MOST_REFUSALS
        return None if given_up or notice == self._reported else notice

    def _was_reported(self, notice: NoticeReport, posted: bool) -> None:
        if posted:
            self._reported = notice
        else:
            self._refused("report")
            self._node_slot.fail("could not report its notice")

    def _call(self, name: str, call: NodeCall | None, why: str) -> bool:
        if call is None or self._refusals.get(name, 0) >= _MOST_REFUSALS:
            return False

        def work() -> str | None:
            (error,) = self._context.scheduler.perform([call])
            if error and error != OVERTAKEN:
                raise SchedulerError(f"could not {name} it: {error}")
            return error

        def made(error: str | None) -> None:
            self._node_read_at = -math.inf
            if error is None:
                self._context.log.info("%s node %s: %s", name, call.node.name, why)

        self._node_slot.submit(work, made, partial(self._refused, name))
        return True

    def _refused(self, name: str) -> None:
        """Count a refusal. Each try follows a read that was answered, so a failure is one."""
        self._refusals[name] = self._refusals.get(name, 0) + 1
        self._node_read_at = -math.inf

    # Its jobs

    def _find_jobs(self, node: Node, evacuation: Evacuation) -> None:
        if not self._scanned:  # one may have started just before the node was drained
            self._scanned = True
            for raw_id in self._machine.jobs():
                self._evict(raw_id, evacuation)
        if self._list_slot.free and not self._knows_all_jobs(node) and self._may_miss_a_job(evacuation):
            self._list_slot.submit(lambda: self._context.scheduler.read_some([node.name]), self._listed)
        if (
            evacuation.loses_power
            and self._context.now() >= evacuation.deadline - KILL_SECONDS
            and not self._killed
        ):
            self._killed = True
            self._kill_what_is_left()

    def _knows_all_jobs(self, node: Node) -> bool:
        empty = node.allocated_cpus == 0 and self._scanned and not self._resumed
        return empty or self._is_listed

    def _may_miss_a_job(self, evacuation: Evacuation) -> bool:
        """A job may hold the node and run nothing on it. Finding one fetches the whole queue, so that is put
        off while the jobs that run here account for the node's CPUs, but not beyond a third of the time.
        """
        runs, waited = [each.run for each in self._evictions.values()], self._context.elapsed() - self._began
        still_busy = self._node_read_at > self._running_at + _RECOUNT_SECONDS
        if self._resumed or self._allocated is None or still_busy:
            return True
        if any(run.parts is None for run in runs):
            return waited >= _FIRST_READ_SECONDS
        accounted = sum(run.job.cpus for run in runs if run.job and len(run.nodes) <= 1)
        return accounted != self._allocated or 2 * waited >= evacuation.deadline - self._context.now()

    def _listed(self, view: SchedulerView) -> None:
        if self.evacuation is None or self._node is None:
            return
        self._is_listed = True
        for part in view.jobs_seen_on(self._node.name):
            job = view.leader_of(part)
            if part.holds_nodes:
                self._evict(job.raw_id, self.evacuation)
            elif awaits_rerun(view, job):
                self._evict(job.raw_id, self.evacuation).run.warned = True

    def _kill_what_is_left(self) -> None:
        for eviction in self._evictions.values():
            parts = eviction.run.parts or ()
            if eviction.touched and any(part.phase is Phase.COMPLETING for part in parts):
                self._context.log.info(
                    "kill job %s: it must have ended before the power goes", eviction.run.name
                )
                for part in parts:
                    self._machine.kill(part.raw_id)

    def _is_complete(self, evacuation: Evacuation) -> bool:
        node = self._node
        if not all(eviction.run.finished for eviction in self._evictions.values()):
            return False
        if node is None:
            return self._unknown and self._context.now() >= evacuation.deadline + AFTERMATH
        fresh = self._node_read_at >= self._busy_at and self._node_slot.free and self._holds.idle
        return (
            fresh
            and self._is_drained(node)
            and self._knows_all_jobs(node)
            and not self._change_node(node, evacuation)
        )
