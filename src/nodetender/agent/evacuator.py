"""Takes an evacuation's steps: read, decide, call, and say when to come back."""

import logging
import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from nodetender.agent.setup import Setup
from nodetender.evacuation.evicting import Knowledge
from nodetender.evacuation.moves import Move
from nodetender.evacuation.step import next_step
from nodetender.model.evacuations import Evacuation, JobSignal
from nodetender.model.job_calls import JobCall
from nodetender.model.jobs import Job, Phase
from nodetender.model.node_calls import NodeCall
from nodetender.model.ports import OVERTAKEN, SchedulerError
from nodetender.model.snapshot import SchedulerView

log = logging.getLogger(__name__)

_POLL = 0.5
_QUEUE_SECONDS = 10  # between reads of the whole queue, for dependents that were submitted meanwhile
_AT_ONCE = 8


class Evacuator:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._scheduler = setup, setup.scheduler
        self._signals: dict[str, JobSignal | None] = {}
        self._watched: set[str] = set()  # a requeued job is on no node, and neither is a dependent
        self._queue_read_at = -math.inf
        self._last_moves: Sequence[Move] = ()
        self._read_seconds = 0.0

    def read(self, nodes: Collection[str]) -> SchedulerView:
        """Raises SchedulerError."""
        began = time.monotonic()
        whole = began - self._queue_read_at > _QUEUE_SECONDS
        view = self._scheduler.read_some(nodes, self._watched, waiting=whole)
        if whole:
            self._queue_read_at = began
        else:
            self._read_seconds = time.monotonic() - began
        for name in nodes:
            here = [view.jobs.get(job.leader or job.id, job) for job in view.jobs_on(name)]
            dependents = [dependent for job in here for dependent in view.waiting_on(job)]
            self._watched.update(job.id for job in (*here, *dependents, *view.held_for(name)))
            self._watched.update(view.evicted_by(name))
        return view

    def watch(self, jobs: Iterable[str]) -> None:
        """Have these jobs in every later read, wherever they are."""
        self._watched.update(jobs)

    def advance(
        self, evacuations: Sequence[Evacuation], view: SchedulerView, warned_locally: Mapping[str, int]
    ) -> float | None:
        """The seconds until the next read, or None when nothing is left to do."""
        known = Knowledge(self._signals, warned_locally, self._setup.restart_after)
        steps = [next_step(evacuation, view, known, time.time()) for evacuation in evacuations]
        moves = list(dict.fromkeys(move for step in steps for move in step.moves))
        repeated, self._last_moves = moves == self._last_moves, moves
        self._perform(moves, quietly=repeated)
        if any(move.name == "close" for move in moves):
            self._queue_read_at = -math.inf  # only a read after that is sure to show every job
        learnt = self.learn_signals(view, [each.node for each in evacuations if not each.called_off])
        if all(step.finished for step in steps):
            return None
        if learnt or (moves and not repeated):
            return 0
        # A scheduler that is slow to answer is asked less often: many nodes may be going at once.
        poll = max(_POLL, 8 * self._read_seconds)
        due = min((step.due for step in steps if step.due is not None), default=math.inf) - time.time()
        return min(due, poll) if due > 0 else _POLL

    def learn_signals(self, view: SchedulerView, nodes: Collection[str]) -> bool:
        """Whether there is any news."""
        here = (view.jobs.get(job.leader or job.id) for name in nodes for job in view.jobs_on(name))
        new = {job for job in here if job and job.phase is Phase.RUNNING and job.id not in self._signals}
        with ThreadPoolExecutor(_AT_ONCE) as workers:
            return any(list(workers.map(self._learn_signal, new)))

    def treatment(self, job: Job) -> str:
        """What an evacuation does to a job, in words."""
        signal = self._signals.get(job.leader or job.id)
        warning = f"send it {signal}, then " if signal else ""
        return warning + ("requeue it" if job.requeueable else "send it TERM; it cannot be requeued")

    def _learn_signal(self, job: Job) -> bool:
        try:
            self._signals[job.id] = self._scheduler.declared_signal(job, self._setup.default_signal)
        except SchedulerError as error:
            log.warning("cannot read which signal job %s asked for: %s", job.id, error)
        return job.id in self._signals

    def _perform(self, moves: Sequence[Move], *, quietly: bool) -> None:
        errors = self._scheduler.perform([move.call for move in moves]) if moves else []
        for move, error in zip(moves, errors, strict=True):
            if error is None:
                level = logging.DEBUG if move.name in ("claim", "note") else logging.INFO
                log.log(level, "%s %s: %s", move.name, _target(move), move.why)
            elif error != OVERTAKEN and not quietly:
                log.warning("could not %s %s: %s", move.name, _target(move), error)


def _target(move: Move) -> str:
    call: JobCall | NodeCall = move.call
    return f"job {call.job.id}" if isinstance(call, JobCall) else f"node {call.node.name}"
