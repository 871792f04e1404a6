"""Draining the node for a notice that is still far ahead, and resuming it when no notice is left."""

import logging
import math
import time

from nodetender.agent.notices import Notice, NoticeReading
from nodetender.agent.own_node import OwnNode, boot_id
from nodetender.agent.processes import boot_time
from nodetender.agent.reporter import Reporter
from nodetender.evacuation.evacuator import AnotherMachine
from nodetender.evacuation.nodes import drain_call, drained_before_boot
from nodetender.model.calls import NodeCall, Resume
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.ports import Scheduler, SchedulerError
from nodetender.model.reports import NoticeReport
from nodetender.text import local_time

log = logging.getLogger(__name__)

_RETRY = 5
_KEEN_SECONDS = 300  # after which a node that cannot be resumed is left to the health watch's pace


class NoticeDrain:
    def __init__(self, scheduler: Scheduler, own: OwnNode, reporter: Reporter, *, acts: bool) -> None:
        self.drained_for: Notice | None = None
        self._scheduler, self._own, self._reporter, self._acts = scheduler, own, reporter, acts
        self._waiting_since: float | None = None  # for the node to be fit to resume

    def tend(self, reading: NoticeReading, seen: Node | None) -> float:
        """`seen` is the node, if it has just been read. Gives the seconds until there may be more to do."""
        try:
            if reading.notices:
                ahead = (notice for notice in reading.notices if (notice.deadline or 0) > time.time())
                self._drain_ahead(next(ahead, None))
            elif self.drained_for or self._waiting_since or (seen and _is_ours(seen)):
                return self._resume(reading)
            elif seen and seen.report and seen.report.notice and _is_over(seen, reading):
                self._reporter.set_notice(seen, None)
        except AnotherMachine:
            self.drained_for = self._waiting_since = None
        return math.inf

    def _drain_ahead(self, notice: Notice | None) -> None:
        """Drain the node once for each notice, so that a person can resume it until the time nears."""
        if notice is None or notice == self.drained_for or notice.deadline is None:
            return
        node = self._own.read()
        if node.power is Power.POWERING_UP:
            raise SchedulerError(f"it has not heard from {node.name} yet")
        why = f"{notice.summary}, not before {local_time(notice.deadline)}"
        evacuation = Evacuation(node.name, Occasion(notice.kind), why, notice.deadline)
        self._make("close", drain_call(node, evacuation, Purpose.NOTICE), why)
        if self._acts:
            self._reporter.set_notice(node, NoticeReport(notice.kind, notice.deadline, notice.survives))
        self.drained_for = notice

    def _resume(self, reading: NoticeReading) -> float:
        if self.drained_for and self.drained_for.kind in reading.unknown:
            return math.inf
        node = self._own.read()
        if self._acts and _is_ours(node):
            over = _is_over(node, reading)  # if not, it is judged again as soon as the notices can be read
            if not over or not _has_registered(node):
                self._waiting_since = self._waiting_since or time.monotonic()
                return _RETRY if over and time.monotonic() - self._waiting_since < _KEEN_SECONDS else math.inf
            self._make("reopen", Resume(node), "no notice is in force")
        if self._acts:
            self._reporter.set_notice(node, None)
        self.drained_for = self._waiting_since = None
        return math.inf

    def _make(self, name: str, call: NodeCall | None, why: str) -> None:
        if call is None:
            return
        if self._acts and (error := self._scheduler.perform([call])[0]):
            raise SchedulerError(f"could not {name} {call.node.name}: {error}")
        log.info("%s%s node %s: %s", "" if self._acts else "would ", name, call.node.name, why)


def _is_ours(node: Node) -> bool:
    return node.drained_for(Purpose.NOTICE, Purpose.EVACUATING)


def _is_over(node: Node, reading: NoticeReading) -> bool:
    """True if the notice that the node was drained for has ended. One that cannot be read has not."""
    report = node.report
    if report is None or report.notice is None:
        return not reading.unknown
    notice = report.notice
    if notice.kind == Occasion.SHUTDOWN:
        # The scheduler takes the last boot's report for current until slurmd has registered.
        return report.boot != boot_id() or time.time() > (notice.deadline or 0) + _KEEN_SECONDS
    return notice.kind not in reading.unknown


def _has_registered(node: Node) -> bool:
    """True if slurmd has registered in this boot. A resume before that ends in "unexpectedly rebooted"."""
    if node.power is not Power.ON or not node.reachable or node.rebooting:
        return False
    known = max(node.booted_at or 0, (node.drain and node.drain.since) or 0)
    return drained_before_boot(node) or known >= boot_time() - 1
