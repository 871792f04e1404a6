"""Signals that the agent sends with its own hands. It has a thread of its own, since a call may hang."""

import logging
import signal
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodetender.agent.inspection import JobProcesses, Process, local_jobs, send_signal
from nodetender.agent.setup import Setup
from nodetender.errors import NodetenderError
from nodetender.evacuation.timing import KILL_SECONDS, term_time
from nodetender.model.evacuations import Evacuation, JobSignal, Occasion
from nodetender.schedulers.slurm.declared_signals import signal_in_script
from nodetender.schedulers.slurm.spool import read_spooled_script

log = logging.getLogger(__name__)

_SILENCE = 5  # seconds without an answer, after which the scheduler counts as unreachable
_WARNING_SECONDS = 60  # before that, it may yet come back, and then dependents can be held
_TICK = 0.25


@dataclass(frozen=True, slots=True)
class Situation:
    """Jobs go by their raw ids here."""

    evacuation: Evacuation
    unanswered_since: float | None = None
    warned: frozenset[str] = frozenset()  # through the scheduler
    requeued: frozenset[str] = frozenset()  # and still ending


class LastResort:
    def __init__(self, setup: Setup, evacuation: Evacuation) -> None:
        self.situation = Situation(evacuation)
        self.signalled: frozenset[str] = frozenset()
        self._setup = setup
        self._began = time.time()
        self._signals: dict[str, JobSignal | None] = {}
        self._terminated: set[str] = set()
        self._killed: set[str] = set()
        self._stop = threading.Event()
        threading.Thread(target=self._watch, name="last resort", daemon=True).start()

    def asking(self, evacuation: Evacuation) -> None:
        since = self.situation.unanswered_since or time.time()
        self.situation = replace(self.situation, evacuation=evacuation, unanswered_since=since)

    def stop(self) -> None:
        self._stop.set()

    @property
    def cut_off(self) -> bool:
        since = self.situation.unanswered_since
        return since is not None and time.time() - since >= _SILENCE

    def _watch(self) -> None:
        while not self._stop.wait(_TICK):
            try:
                self._act(self.situation, time.time())
            except (NodetenderError, OSError) as error:
                log.error("cannot signal this node's jobs: %s", error)
                self._stop.wait(1)

    def _act(self, situation: Situation, now: float) -> None:
        evacuation = situation.evacuation
        left = evacuation.deadline - now
        if evacuation.called_off or evacuation.occasion is Occasion.REBALANCE:
            return
        if self.cut_off and -_WARNING_SECONDS < left <= _WARNING_SECONDS:
            last_call = now >= term_time(self._began, evacuation.deadline)
            for job, processes in local_jobs().items():
                self._warn(job, processes, situation, last_call)
            self._stop.wait(1)
        overdue = situation.requeued - self._killed
        if overdue and evacuation.loses_power and left <= KILL_SECONDS:
            self._killed |= overdue
            for job, processes in local_jobs().items():
                if job in overdue:
                    log.info("kill job %s: it is requeued, and must have ended before the power goes", job)
                    _send(_all_of(processes), signal.SIGKILL)

    def _warn(self, job: str, processes: JobProcesses, situation: Situation, last_call: bool) -> None:
        if job in self._terminated or job in situation.requeued:
            return
        first = job not in self._signals
        if first:
            script = read_spooled_script(self._setup.slurm_conf, situation.evacuation.node, job)
            self._signals[job] = signal_in_script(script, self._setup.default_signal)
        wish, warned = self._signals[job], job in situation.warned
        if last_call or (wish is None and not warned):
            self._terminated.add(job)
            self.signalled |= {job}
            log.info("send TERM to job %s on this node: the scheduler cannot be reached", job)
            _send(_all_of(processes), signal.SIGTERM)
        elif first and wish and not warned:
            self.signalled |= {job}
            log.info("send %s to job %s on this node: the scheduler cannot be reached", wish, job)
            receivers = [processes.batch_shell] if wish.script_only else processes.step_tasks
            _send(receivers, signal.Signals[f"SIG{wish.name}"])


def _all_of(job: JobProcesses) -> list[Process | None]:
    return [job.batch_shell, *job.batch_children, *job.step_tasks]


def _send(processes: Iterable[Process | None], number: int) -> None:
    for process in filter(None, processes):
        send_signal(process, number)
