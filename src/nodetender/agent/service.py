"""The agent: it follows the cloud's notices, closes exit gates for other nodes, and reports its health."""

import logging
import math
import signal
import threading
import time
from dataclasses import replace

from nodetender.agent.config import AgentConfig, SettingsWatch
from nodetender.agent.dry_run import rehearse
from nodetender.agent.evacuator import LocalEvacuator
from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.health_watch import HealthWatch
from nodetender.agent.monitors import Monitors
from nodetender.agent.notice_drain import NoticeDrain
from nodetender.agent.notices import Notice, NoticeReading, Watcher, source_for
from nodetender.agent.own_node import OwnNode
from nodetender.agent.processes import boot_time, protect_from_oom_killer
from nodetender.agent.reporter import Reporter
from nodetender.evacuation.timing import STALE_NOTICE
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.text import duration, local_time

log = logging.getLogger(__name__)

_ADVICE_SECONDS = 120  # given to an evacuation whose notice names no time
_OVERDUE_SECONDS = 15  # and to one whose time has passed, with the machine still here
_LOOK_SECONDS = 1  # between looks for other nodes' requests
_LOOK_SHARE = 0.002  # of a core, however many processes there are
_LONGEST_LOOK = 5
_RETRY = 5


def run_agent(config: AgentConfig, node: str | None, *, dry_run: bool = False) -> None:
    """Until SIGTERM or SIGINT, which never evacuate: the shutdown unit does that."""
    protect_from_oom_killer()
    stop = threading.Event()
    while changed := Agent(config, node, stop, dry_run=dry_run).run():
        config = changed


class Agent:
    """One thread decides, and never waits for the scheduler."""

    def __init__(
        self, config: AgentConfig, node: str | None, stop: threading.Event, *, dry_run: bool = False
    ) -> None:
        self._config, self._own, self._dry_run = config, OwnNode(config.scheduler, node), dry_run
        self._acts = config.evacuations == "act" and not dry_run
        self._has_gate = self._acts and StepDaemons.privileged
        self._reporter = Reporter(config.scheduler, exit_gate=self._has_gate, dry_run=dry_run)
        self._evacuator = LocalEvacuator(config, self._own, self._reporter.set_notice)
        self._threads = self._evacuator.threads
        self._drain = NoticeDrain(config.scheduler, self._own, self._reporter, acts=self._acts)
        monitors = None
        if config.health:
            monitors = Monitors(config.scheduler, config.health, config.checks, lasting=not dry_run)
        self._health = HealthWatch(
            config.scheduler,
            self._own,
            self._reporter,
            config.checks,
            dry_run=dry_run,
            on_node=self._saw,
            silent_nodes=config.silent_nodes,
            restart_daemons=config.restart_daemons,
            monitors=monitors,
            watches_churn=config.watches_churn,
        )
        self._settings = SettingsWatch(config, self._report_trouble)
        self._watcher = None
        if config.cloud and config.evacuations != "off":
            source = source_for(
                config.cloud,
                config.metadata_url,
                rebalance=config.rebalance,
                preemption_notice=config.preemption_notice,
            )
            self._watcher = Watcher(source, lambda _: self._threads.ring())
        self._stop, self._replaced = stop, threading.Event()
        self._seen: Node | None = None  # by the health watch, since we last looked
        self._begun: Evacuation | None = None
        self._deadlines: dict[str, float] = {}  # our own, for notices that have none to offer
        self._ignored: set[Notice] = set()
        self._has_swept = False
        self._look_at = -math.inf
        self._tended: NoticeReading | None = None
        self._tend_at, self._tending = math.inf, False

    def run(self) -> AgentConfig | None:
        """Until it is stopped. It also returns, between evacuations, with settings that have changed."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._end())
        signal.signal(signal.SIGHUP, lambda *_: self._settings.ask())
        heard = f"the notices of {self._config.cloud}" if self._watcher else "no cloud's notices"
        log.info("the agent of %s follows %s%s", self._own.name, heard, "; dry run" if self._dry_run else "")
        if self._watcher:
            self._watcher.start()
        self._settings.start()
        threading.Thread(target=self._health.run, args=(self._replaced,), name="health", daemon=True).start()
        while not self._stop.is_set():
            try:
                self._follow(self._watcher.latest if self._watcher else NoticeReading())
                self._look_for_requests()
            except Exception:  # an agent that gave up would miss the next notice
                log.exception("the agent failed, and goes on")
            if (changed := self._settings.changed) and self._evacuator.idle and not self._tending:
                log.info("the settings have changed, and the agent starts again with them")
                self._end_threads()
                return changed
            if self._dry_run:
                self._threads.wait(_LOOK_SECONDS)
            else:
                self._evacuator.step(_LOOK_SECONDS)
        self._health.cancel_task()
        return None

    def _end_threads(self) -> None:
        """None is waited for, since an inspection may take long. Whatever it finds is not reported."""
        self._reporter.close()
        self._replaced.set()
        self._health.cancel_task()
        self._settings.stop()
        if self._watcher:
            self._watcher.stop()
        self._threads.close()

    def _end(self) -> None:
        self._stop.set()
        self._threads.ring()

    def _saw(self, node: Node) -> None:
        self._seen = node
        self._threads.ring()

    def _report_trouble(self, trouble: str) -> None:
        self._reporter.trouble = trouble
        self._health.poll_soon()

    def _look_for_requests(self) -> None:
        if self._has_gate and time.monotonic() >= self._look_at:
            began = time.thread_time()
            self._evacuator.answer_requests()
            self._look_at = time.monotonic() + min((time.thread_time() - began) / _LOOK_SHARE, _LONGEST_LOOK)

    def _follow(self, reading: NoticeReading) -> None:
        """Do what the notices call for now."""
        # One from before this boot has been carried out already.
        notices = tuple(n for n in reading.notices if n.deadline is None or n.deadline > boot_time())
        reading, evacuator = replace(reading, notices=notices), self._evacuator
        self._deadlines = {n.id: self._deadlines[n.id] for n in notices if n.id in self._deadlines}
        if due := next(filter(self._is_due, notices), None):
            self._drain.drained_for, self._tended = due, None
            self._evacuate(self._evacuation(due))
            return
        if ordered := self._health.evacuation:
            self._evacuate(ordered)
            return
        self._begun = None
        if evacuator.evacuation and not evacuator.evacuation.called_off:
            log.info(
                "the evacuation is called off or put off; only jobs that have had their signal still move"
            )
            evacuator.evacuate(replace(evacuator.evacuation, called_off=True))
        elif evacuator.evacuation is None:
            self._tend_drain(reading)

    def _is_due(self, notice: Notice) -> bool:
        if notice.deadline is None:
            return True
        stale = time.time() > notice.deadline + STALE_NOTICE
        if stale and notice not in self._ignored:
            self._ignored.add(notice)
            log.info(
                "%s, but for %s: that is too long ago to evacuate",
                notice.summary,
                local_time(notice.deadline),
            )
        return not stale and time.time() >= notice.deadline - self._config.evacuate_before

    def _evacuation(self, notice: Notice) -> Evacuation:
        now, deadline = time.time(), notice.deadline
        if deadline is None:
            deadline = self._deadlines.setdefault(notice.id, now + _ADVICE_SECONDS)
        elif deadline > now + 1:
            self._deadlines[notice.id] = deadline
        else:
            deadline = self._deadlines.setdefault(notice.id, now + _OVERDUE_SECONDS)
        name = self._begun.node if self._begun else self._own.name
        return Evacuation(name, Occasion(notice.kind), notice.summary, deadline, notice.survives)

    def _evacuate(self, evacuation: Evacuation) -> None:
        seen, self._seen = self._seen, None
        under_way = self._evacuator.evacuation is not None
        reopened = seen and seen.power is Power.ON and seen.drain is None and self._acts and not under_way
        if evacuation == self._begun and not reopened:
            return
        self._begun = evacuation
        if not under_way:
            log.info(
                "%s; evacuating within %s",
                evacuation.why,
                duration(max(evacuation.deadline - time.time(), 0)),
            )
        if self._acts:
            self._has_swept = True
            self._evacuator.evacuate(evacuation)
        else:
            self._threads.submit(lambda: rehearse(self._config, self._own, evacuation), _warn_of_failure)

    def _tend_drain(self, reading: NoticeReading) -> None:
        seen = self._seen
        if self._acts and not self._has_swept and seen and seen.drained_for(Purpose.EVACUATING):
            # An earlier agent may have died between a job's signal and its requeue.
            self._has_swept = True
            deadline = time.time() + _ADVICE_SECONDS
            self._evacuator.evacuate(
                Evacuation(seen.name, Occasion.MAINTENANCE, "", deadline, called_off=True)
            )
            return
        if self._tending or not (seen or reading != self._tended or time.monotonic() >= self._tend_at):
            return

        def tended(pause: float | Exception) -> None:
            _warn_of_failure(pause)
            self._tending = False
            self._tend_at = time.monotonic() + (_RETRY if isinstance(pause, Exception) else pause)

        self._seen, self._tended, self._tending = None, reading, True
        self._threads.submit(lambda: self._drain.tend(reading, seen), tended)


def _warn_of_failure(result: object) -> None:
    if isinstance(result, Exception):
        log.warning("cannot ask the scheduler: %s", result)
