"""The agent's watch over its node's health: when to ask the scheduler, and when to inspect.

Ten thousand agents share one scheduler, so a quiet one calls it once a minute at most. What it can see by
itself (a killed process that stays, a failed mount, a fault) makes it keen. That fades while nothing changes.
"""

import logging
import math
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from nodetender.agent.checks.leftovers import running_jobs
from nodetender.agent.checks.mounts import MountFault, check_mounts
from nodetender.agent.daemons import DaemonWatch
from nodetender.agent.health_check import HealthCheck, health_in_service
from nodetender.agent.monitors import Monitors
from nodetender.agent.node_tasks import NodeTasks
from nodetender.agent.old_runs import OldRuns
from nodetender.agent.own_node import OwnNode
from nodetender.agent.processes import killed_processes
from nodetender.agent.reporter import Reporter
from nodetender.errors import NodetenderError
from nodetender.model.evacuations import Evacuation
from nodetender.model.findings import BURN_IN, Finding, Severity
from nodetender.model.nodes import FOR_A_FAULT, REBOOTABLE, DrainedBy, Node, Purpose
from nodetender.model.ports import Scheduler, SchedulerError
from nodetender.model.reports import MOUNT_PERIOD, Checks, Health, Verdict

log = logging.getLogger(__name__)

_TICK = 1.0
_CALM = 60  # seconds between polls, before jitter
_KEENEST = 2
_ABOUT_TO_RETURN = 5  # the controller's last question must not wait long
_JOBS_AT_STAKE = 5  # the scheduler may requeue them at any moment
_SCAN = 3
_SCAN_SHARE = 0.002  # of a core, however many processes there are
_FAILING_MOUNT = 5
_LAYOUT_SECONDS = 3600
_RECORD_DELAY = 10
_CHURN, _CHURN_SECONDS, _CHURN_PERIOD = 4, 15, 3  # so many jobs come or go within so long


class HealthWatch:
    def __init__(
        self,
        scheduler: Scheduler,
        own: OwnNode,
        reporter: Reporter,
        checks: Checks,
        *,
        dry_run: bool = False,
        on_node: Callable[[Node], None] | None = None,
        silent_nodes: str = "off",
        restart_daemons: bool = False,
        monitors: Monitors | None = None,
        watches_churn: bool = False,
    ) -> None:
        """`on_node` is given the node after each poll."""
        self._own, self._dry_run = own, dry_run
        self._scheduler, self._reporter, self._checks, self._on_node = scheduler, reporter, checks, on_node
        self._health_check = HealthCheck(
            lambda: running_jobs(scheduler, own.name), checks, monitors, dry_run=dry_run
        )
        self._monitors, self._watches_churn = monitors, watches_churn
        self._tasks = NodeTasks(monitors, self._look_again) if monitors and not dry_run else None
        self._has_task = self._has_news = False
        self._woken = threading.Event()
        self._seen_at = 0.0  # when the node was last read
        self._findings: list[Finding] = []
        self._spool_changes: deque[tuple[float, int]] = deque(maxlen=_CHURN)  # when seen, and its mtime
        self._daemons = DaemonWatch(restart=restart_daemons, dry_run=dry_run)
        acts = silent_nodes == "act" and not dry_run
        self._old_runs = None if silent_nodes == "off" else OldRuns(scheduler, acts=acts)
        self._changed_at = self._examined_at = -math.inf
        self._poll_at = self._scan_at = self._probe_at = self._layout_at = -math.inf
        self._killed = self._stuck = frozenset[int]()
        self._faults: tuple[MountFault, ...] = ()
        self._node: Node | None = None
        self._health: Health | None = None
        self._trouble = ""

    @property
    def evacuation(self) -> Evacuation | None:
        """The one that the controller has ordered for a fatal fault."""
        return self._tasks.evacuation if self._tasks else None

    def run(self, stop: threading.Event) -> None:
        if self._monitors:
            self._monitors.on_news = self._woken.set
            self._monitors.start(stop)
        while not stop.is_set():
            try:
                self._woken.clear()
                self.step(time.monotonic())
                self._woken.wait(_TICK)
            except Exception:  # a node short of memory fails in many ways, and is the one that needs watching
                log.exception("the health watch failed, and goes on in a minute")
                stop.wait(_CALM)

    def cancel_task(self) -> None:
        if self._tasks:
            self._tasks.end()

    def poll_soon(self) -> None:
        self._poll_at = -math.inf

    def step(self, now: float) -> None:
        """Do whatever is due."""
        news = self._daemons.step(now), self._scan_for_killed(now), self._probe_mounts(now)
        told, self._has_news = self._has_news, False
        if any([*news, told, self._follow_monitors(now), self._health_check.dirt_has_gone()]):
            self._changed_at, self._poll_at, self._examined_at = now, now, -math.inf
        if self._jobs_churn(now):
            self._poll_at = min(self._poll_at, now + _CHURN_PERIOD)
        if now >= self._poll_at:
            self._poll(now)
            self._poll_at = now + self._period(now) * random.uniform(1, 1.1)

    def _look_again(self) -> None:
        self._has_news = True
        self._woken.set()

    def _follow_monitors(self, now: float) -> bool:
        """True if the faults have changed. What is only recorded is reported a little later."""
        found = self._monitors.findings if self._monitors else ()
        before, after = self._findings, [each for each in found if each.severity > Severity.INFO]
        self._findings = after
        for each in after:
            if each not in before:
                log.info("found: %s", each)
                self._poll_at = min(self._poll_at, now + _RECORD_DELAY)
        return [each for each in before if each.is_fault] != [each for each in after if each.is_fault]

    def _jobs_churn(self, now: float) -> bool:
        """True while jobs come and go as on a black hole, about which the controller may have a question."""
        changes, spool = self._spool_changes, self._monitors.layout.spool if self._monitors else ""
        if not self._watches_churn or not spool:
            return False
        with suppress(OSError):
            changed = os.stat(spool).st_mtime_ns  # noqa: PTH116 (once a second)
            if not changes or changes[-1][1] != changed:
                changes.append((now, changed))
        return len(changes) == _CHURN and now - changes[0][0] < _CHURN_SECONDS

    def _scan_for_killed(self, now: float) -> bool:
        if now < self._scan_at:
            return False
        began = time.thread_time()
        killed = killed_processes()
        self._scan_at = now + max(_SCAN, (time.thread_time() - began) / _SCAN_SHARE)
        before, self._stuck, self._killed = self._stuck, killed & self._killed, killed
        return self._stuck != before

    def _probe_mounts(self, now: float) -> bool:
        if now < self._probe_at or not self._checks.mounts:
            return False
        before, self._faults = self._faults, check_mounts(self._checks.mounts, self._checks.mount_seconds)
        self._probe_at = now + (self._checks.mount_seconds + _FAILING_MOUNT if self._faults else MOUNT_PERIOD)
        return self._faults != before

    def _poll(self, now: float) -> None:
        node = self._read_node(now)
        if node is None:
            return
        if node.in_maintenance:  # the controller leaves its question on such a node
            node = replace(node, question=None)
        self._steer_monitors(node, now)
        if self._on_node:
            self._on_node(node)
        self._end_old_runs(node)
        if node.question and (node.question.has_expired(time.time()) or not node.may_kill_leftovers):
            node = replace(node, question=replace(node.question, kill=False))
        before, self._node = self._node, node
        if self._has_task or not _is_in_care(node):
            health = health_in_service(self._faults, self._findings)
        elif before is None or (before.drain, before.question) != (node.drain, node.question):
            self._changed_at = now
            health = self._examine(node, now)
        elif self._health is None or now - self._examined_at >= min((now - self._changed_at) / 2, _CALM):
            health = self._examine(node, now)
        else:
            health = self._health
        if self._health and health.verdict != self._health.verdict:
            log.info("this node's health: %s", health.gist)
            self._changed_at = now
        self._health = health
        self._reporter.set_health(node, replace(health, in_service=bool(health.faults) and not node.drain))

    def _steer_monitors(self, node: Node, now: float) -> None:
        monitors, before = self._monitors, self._node
        if monitors is None:
            return
        asked = node.question is not None and (before is None or before.question is None)
        if (now >= self._layout_at or asked) and monitors.read_layout(node.name):
            self._layout_at = now + _LAYOUT_SECONDS
        monitors.site_check.suspended = node.drain is not None
        if before and before.drain and not node.drain:
            # Whoever resumed it has judged the faults that it was drained for, but perhaps not later ones.
            ours = before.drained_for(*FOR_A_FAULT, Purpose.SET_ASIDE)
            monitors.pardon(self._seen_at if ours else (before.drain.since or 0) + 1)
            self._follow_monitors(now)
        self._seen_at = time.time()
        self._has_task = self._tasks is not None and self._tasks.follow(node)

    def _end_old_runs(self, node: Node) -> None:
        try:
            if self._old_runs and self._old_runs.end(node, slurmd_has_gone=self._daemons.slurmd_has_gone):
                self._examined_at = -math.inf
        except NodetenderError as error:
            log.warning("cannot tell whether the jobs here have been requeued: %s", error)

    def _examine(self, node: Node, now: float) -> Health:
        self._examined_at = now
        health = self._health_check.examine(node.question, now)
        burnt_in = self._tasks is not None and self._tasks.burnt_in(node.question)
        return replace(health, passed=(*health.passed, BURN_IN)) if burnt_in else health

    def _read_node(self, now: float) -> Node | None:
        node, trouble = None, ""
        try:
            node = self._own.read()
        except SchedulerError as error:
            trouble = str(error)
        except NodetenderError as error:  # no such node, or an orphan that must not answer for its namesake
            trouble = str(error)
            self._report_wrong_name(trouble)
        if trouble and trouble != self._trouble:
            log.warning("cannot report this node's health: %s", trouble)
        if node is None and self._node is None and self._changed_at == -math.inf:
            self._changed_at = now  # at boot, the agent may be up before the network or munge
        self._trouble = trouble
        return node

    def _report_wrong_name(self, trouble: str) -> None:
        """On the node that this machine really is, so that `doctor` can tell."""
        with suppress(NodetenderError):
            node = OwnNode(self._scheduler).read() if self._own.given else None
            if node and not (node.current_report and node.current_report.trouble):
                reporter = Reporter(self._scheduler, dry_run=self._dry_run)
                reporter.trouble = f"it was told that it is {self._own.given}, and {trouble}"
                reporter.set_health(node, health_in_service(()))

    def _period(self, now: float) -> float:
        if self._node and self._node.busy and (self._daemons.slurmd_has_gone or not self._node.reachable):
            return min(max((now - self._changed_at) / 20, _JOBS_AT_STAKE), 3 * _JOBS_AT_STAKE)
        faulty = self._stuck or self._faults or any(each.is_fault for each in self._findings)
        if self._node and not (_is_in_care(self._node) or faulty):
            return _CALM
        asked = self._node is not None and self._node.question is not None
        clean = self._health is not None and self._health.verdict is Verdict.CLEAN
        keen = self._has_task or (asked and clean)
        longest = _ABOUT_TO_RETURN if keen and not self._trouble else _CALM
        return min(max((now - self._changed_at) / 8, _KEENEST), longest)


def _is_in_care(node: Node) -> bool:
    """True if the node is drained for a repair or has a question, and so is to be inspected."""
    schedulers = node.drain is not None and node.drain.by is DrainedBy.SCHEDULER
    ours = node.drained_for(*REBOOTABLE, Purpose.MOUNT, Purpose.FENCED, Purpose.SET_ASIDE)
    return schedulers or ours or node.question is not None
