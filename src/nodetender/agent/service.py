"""The agent: it follows the cloud's notices, and reports the node's health."""

import logging
import math
import signal
import threading
import time
from dataclasses import replace

from nodetender.agent.health import watch_health
from nodetender.agent.inspection import protect_from_oom_killer
from nodetender.agent.notices import Notice, Reading, Watcher, source_for
from nodetender.agent.own_evacuation import OwnEvacuation
from nodetender.agent.reporter import Reporter
from nodetender.agent.setup import Setup
from nodetender.agent.this_machine import boot_time, is_another_machine
from nodetender.evacuation.moves import Move
from nodetender.evacuation.step import close, closed_before_boot
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.node_calls import Reopen
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.ports import SchedulerError
from nodetender.model.reports import NoticeReport
from nodetender.text import duration, local_time

log = logging.getLogger(__name__)

_ADVICE_SECONDS = 120  # given to an evacuation whose notice names no time
_OVERDUE_SECONDS = 15  # and to one whose time has passed, with the machine still here
_RETRY = 5
_KEEN_SECONDS = 300  # after which a node that cannot be reopened is left to the health watch's pace
_STOP_SECONDS = 2


class Agent:
    def __init__(self, setup: Setup, node: str, *, dry_run: bool = False) -> None:
        self._setup, self._name = setup, node
        self._only_says = dry_run or setup.evacuations != "act"
        self._dry_run = dry_run
        self._reporter = Reporter(setup.scheduler, node, dry_run=dry_run)
        self._stop, self._wake = threading.Event(), threading.Event()
        self._watcher = None
        if setup.cloud and setup.evacuations != "off":
            source = source_for(setup.cloud, setup.metadata_url, rebalance=setup.rebalance)
            self._watcher = Watcher(source, lambda _: self._wake.set())
        self._node: Node | None = None  # as the health watch last saw it
        self._under_way: OwnEvacuation | None = None
        self._done: Evacuation | None = None
        self._deadlines: dict[str, float] = {}  # our own, for notices that have none to offer
        self._closed_for: Notice | None = None
        self._keen_until = time.monotonic() + _KEEN_SECONDS

    def run(self) -> None:
        """Until SIGTERM or SIGINT, which never evacuate: the shutdown unit does that."""
        protect_from_oom_killer()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop.set())
        heard = f"the notices of {self._setup.cloud}" if self._watcher else "no cloud's notices"
        log.info("the agent of %s follows %s%s", self._name, heard, "; dry run" if self._dry_run else "")
        if self._watcher:
            self._watcher.start()
        threading.Thread(target=self._watch_health, name="health", daemon=True).start()
        worker = threading.Thread(target=self._work, name="evacuation", daemon=True)
        worker.start()
        while not self._stop.wait(1):
            pass  # a signal that another thread took is handled only when this one wakes
        self._wake.set()
        worker.join(_STOP_SECONDS)

    def _watch_health(self) -> None:
        def seen(node: Node) -> None:
            self._node = node
            self._wake.set()

        setup = self._setup
        watch_health(
            setup.scheduler, self._reporter, setup.checks, self._stop, dry_run=self._dry_run, on_node=seen
        )

    def _work(self) -> None:
        while not self._stop.is_set():
            self._wake.clear()
            try:
                pause = self._tend(self._watcher.latest if self._watcher else Reading())
            except SchedulerError as error:
                log.warning("cannot reach the scheduler: %s", error)
                pause = _RETRY
            except Exception:  # an agent that gave up would miss the next notice
                log.exception("an evacuation's step failed, and will be tried again")
                pause = _RETRY
            if not self._stop.is_set():
                self._wake.wait(None if pause == math.inf else min(pause, 3600))

    def _tend(self, reading: Reading) -> float:
        """Do what the notices call for now. Gives the seconds until there may be more to do."""
        seen, self._node = self._node, None
        self._deadlines = {n.id: self._deadlines[n.id] for n in reading.notices if n.id in self._deadlines}
        for notice in reading.notices:
            if self._time_left(notice) <= 0:
                return self._evacuate(self._evacuation(notice), seen)
        self._done = None
        if self._under_way and (pause := self._call_off(self._under_way)) is not None:
            return pause
        if reading.notices:
            self._close_ahead(reading.notices[0])
            return max(self._time_left(reading.notices[0]), 0)
        if self._closed_for or (seen and seen.closed_for(Purpose.NOTICE, Purpose.EVACUATING)):
            return self._reopen(reading)
        if seen and seen.report and seen.report.notice and _is_over(seen, reading):
            self._reporter.set_notice(None)
        return math.inf

    def _time_left(self, notice: Notice) -> float:
        """Until its evacuation is to begin."""
        return 0 if notice.deadline is None else notice.deadline - self._setup.evacuate_before - time.time()

    def _evacuation(self, notice: Notice) -> Evacuation:
        now, deadline = time.time(), notice.deadline
        if deadline is None:
            deadline = self._deadlines.setdefault(notice.id, now + _ADVICE_SECONDS)
        elif deadline > now + 1:
            self._deadlines[notice.id] = deadline
        else:
            deadline = self._deadlines.setdefault(notice.id, now + _OVERDUE_SECONDS)
        self._closed_for = notice
        return Evacuation(self._name, Occasion(notice.kind), notice.summary, deadline, notice.survives)

    def _evacuate(self, evacuation: Evacuation, seen: Node | None) -> float:
        reopened = seen and seen.power is Power.ON and seen.closure is None and not self._only_says
        if evacuation == self._done and not reopened:
            return math.inf
        if self._under_way is None:
            log.info(
                "%s; evacuating within %s",
                evacuation.why,
                duration(max(evacuation.deadline - time.time(), 0)),
            )
            self._under_way = OwnEvacuation(self._setup, self._reporter, evacuation, dry_run=self._only_says)
        self._under_way.evacuation = evacuation
        pause = self._advance(self._under_way)
        if pause is None:
            self._done = evacuation
            log.info("the evacuation has nothing more to do")
        return math.inf if pause is None else pause

    def _call_off(self, under_way: OwnEvacuation) -> float | None:
        if not under_way.evacuation.called_off:
            log.info("the notice is withdrawn or put off; only jobs that have had their signal still move")
            under_way.evacuation = replace(under_way.evacuation, called_off=True)
        return self._advance(under_way)

    def _advance(self, under_way: OwnEvacuation) -> float | None:
        pause = under_way.advance()
        if pause is None:
            under_way.stop()
            self._under_way, self._keen_until = None, time.monotonic() + _KEEN_SECONDS
        return pause

    def _close_ahead(self, notice: Notice) -> None:
        """Once for each notice, so that an administrator can resume the node until the time nears."""
        if notice == self._closed_for or notice.deadline is None:
            return
        node = self._own_node()
        if node and node.power is Power.WANTED:
            raise SchedulerError(f"it has not heard from {self._name} yet")
        if node:
            why = f"{notice.summary}, not before {local_time(notice.deadline)}"
            evacuation = Evacuation(self._name, Occasion(notice.kind), why, notice.deadline)
            self._make(close(node, Purpose.NOTICE, evacuation))
            if not self._only_says:
                self._reporter.set_notice(NoticeReport(notice.kind, notice.deadline, notice.survives))
        self._closed_for = notice

    def _reopen(self, reading: Reading) -> float:
        if self._closed_for and self._closed_for.kind in reading.unknown:
            return math.inf
        node = self._own_node()
        if node and node.closed_for(Purpose.NOTICE, Purpose.EVACUATING) and not self._only_says:
            if not _is_over(node, reading):
                self._node = node  # to be judged again as soon as the notices can be read
                return math.inf
            if not _has_registered(node):
                self._node = node
                return _RETRY if time.monotonic() < self._keen_until else 60
            # An earlier agent may have died between a job's signal and its requeue.
            left = Evacuation(
                self._name, Occasion.MAINTENANCE, "", time.time() + _ADVICE_SECONDS, called_off=True
            )
            self._under_way = OwnEvacuation(self._setup, self._reporter, left, dry_run=False)
            if (pause := self._advance(self._under_way)) is not None:
                self._node = node
                return pause
            self._make(Move("reopen", Reopen(node), "no notice is in force"))
        if node and not self._only_says:
            self._reporter.set_notice(None)
        self._closed_for = None
        return math.inf

    def _own_node(self) -> Node | None:
        node = self._setup.scheduler.read_node(self._name)
        return None if node is None or is_another_machine(node) else node

    def _make(self, move: Move | None) -> None:
        if move is None:
            return
        if not self._only_says and (error := self._setup.scheduler.perform([move.call])[0]):
            raise SchedulerError(f"could not {move.name} {self._name}: {error}")
        log.info("%s%s node %s: %s", "would " if self._only_says else "", move.name, self._name, move.why)


def _is_over(node: Node, reading: Reading) -> bool:
    """Whatever the node was closed for. That a notice cannot be read does not mean that it is over."""
    notice = node.report.notice if node.report else None
    if notice is None:
        return not reading.unknown
    if notice.kind == Occasion.SHUTDOWN:
        return node.current_report is None or time.time() > (notice.deadline or 0) + _KEEN_SECONDS
    return notice.kind not in reading.unknown


def _has_registered(node: Node) -> bool:
    """Reopened before its slurmd has spoken in this boot, it would go down as unexpectedly rebooted."""
    if node.power is not Power.ON or not node.reachable or node.rebooting:
        return False
    known = max(node.booted_at or 0, (node.closure and node.closure.since) or 0)
    return closed_before_boot(node) or known >= boot_time() - 1
