"""This node's clock against the scheduler's. Past five minutes munge refuses the node, and so our report."""

import math
import time
from collections.abc import Callable, Iterator

from nodetender.agent.checks.monitor import Monitor
from nodetender.model.findings import Advice, Finding, Severity, well
from nodetender.model.nodes import NodeLayout
from nodetender.model.ports import SchedulerError
from nodetender.text import duration

SUBJECT = "clock"

_CALM_SECONDS, _KEEN_SECONDS = 3600, 60  # between calls to the scheduler
_STEP = 2  # seconds by which the clock must have been set for it to be compared at once


class Clock(Monitor):
    period = 5.0

    def __init__(self, schedulers_time: Callable[[], float | None], most: float) -> None:
        self._schedulers_time, self._most = schedulers_time, most
        self._skew: float | None = None
        self._ask_at, self._epoch = -math.inf, 0.0

    def look(self, layout: NodeLayout) -> Iterator[Finding]:
        now = time.monotonic()
        if now >= self._ask_at or abs(time.time() - now - self._epoch) > _STEP:
            self._epoch, self._ask_at = time.time() - now, now + _CALM_SECONDS
            self._compare()
            if abs(self._skew or 0) > self._most / 2:
                self._ask_at = now + _KEEN_SECONDS
        if self._skew is None:
            yield Finding("clock", Severity.INFO, "it is not checked: the scheduler does not tell its time")
        elif abs(self._skew) > self._most:
            way = "ahead of" if self._skew > 0 else "behind"
            evidence = f"its clock is over {duration(self._most)} {way} the scheduler's"
            yield Finding("clock-skew", Severity.DEGRADED, evidence, Advice.WAIT, SUBJECT)
        else:
            yield well("clock", SUBJECT, "it agrees with the scheduler's")

    def _compare(self) -> None:
        """A slow answer is no skew: only what lies outside the call counts."""
        before = time.time()
        try:
            theirs = self._schedulers_time()
        except SchedulerError:
            return
        self._skew = None if theirs is None else min(max(theirs, before), time.time()) - theirs
