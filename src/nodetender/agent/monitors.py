"""The checks of a node in service. Each has a thread of its own, so that none can hold up another."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nodetender.agent.checks.clock import Clock
from nodetender.agent.checks.disks import Disks
from nodetender.agent.checks.fabric import Fabric
from nodetender.agent.checks.gpus import Gpus
from nodetender.agent.checks.kernel_log import KernelLog
from nodetender.agent.checks.monitor import Monitor, MonitorState
from nodetender.agent.checks.site_check import BurnIn, PeriodicSiteCheck
from nodetender.agent.own_node import boot_id
from nodetender.model.findings import Finding, rated
from nodetender.model.nodes import NodeLayout
from nodetender.model.ports import Scheduler, SchedulerError
from nodetender.model.reports import Checks
from nodetender.settings.health import HealthSettings

log = logging.getLogger(__name__)

STATE_FILE = Path("/var/lib/nodetender-agent/health.json")

_PAUSE_AFTER_FAILURE = 60
_LONGEST_CATCHING_UP = 10


@dataclass
class _Slot:
    monitor: Monitor
    lock: threading.Lock = field(default_factory=threading.Lock)
    findings: tuple[Finding, ...] = ()


class Monitors:
    """Any thread may use it. Only a `lasting` one writes the state file, and runs the site's check."""

    def __init__(
        self, scheduler: Scheduler, settings: HealthSettings, checks: Checks, *, lasting: bool
    ) -> None:
        self.layout = NodeLayout()
        self.on_news: Callable[[], None] = lambda: None
        self._scheduler, self.settings, self._severities = scheduler, settings, checks.severities
        state = MonitorState(STATE_FILE, boot_id(), writes=lasting)
        self._log = KernelLog(settings.kernel_log, checks, state)
        self._gpus = Gpus(lambda: self._log.gpu_lines, patient=lasting)
        self._burn_in = BurnIn(settings.burn_in or (), settings.burn_in_timeout)
        self.site_check = PeriodicSiteCheck(checks, settings.check_every if lasting else None)
        clock = Clock(scheduler.read_time, settings.max_clock_skew)
        every = (self._log, self._gpus, Fabric(state), Disks(settings.disks), clock, self._burn_in)
        self._slots = {monitor: _Slot(monitor) for monitor in (*every, self.site_check)}

    @property
    def findings(self) -> tuple[Finding, ...]:
        """As of each one's last look."""
        return tuple(finding for slot in self._slots.values() for finding in slot.findings)

    def start(self, stop: threading.Event) -> None:
        for slot in self._slots.values():
            name = type(slot.monitor).__name__
            threading.Thread(target=self._run, args=(slot, stop), name=name, daemon=True).start()

    def read_layout(self, node: str) -> bool:
        with suppress(SchedulerError):
            self.layout = self._scheduler.read_layout(node)
            return True
        return False

    def look_now(self) -> None:
        """Each but the site's check, which an inspection runs by itself. A hung GPU takes its time limit."""
        self._gpus.outdate()
        for slot in self._slots.values():
            if slot.monitor is not self.site_check:
                self._look(slot)
        until = time.monotonic() + _LONGEST_CATCHING_UP
        while self._log.is_behind and time.monotonic() < until:
            self._look(self._slots[self._log])

    def pardon(self, before: float) -> None:
        """Only those that remember faults are waited for, and none of them runs a program."""
        for slot in self._slots.values():
            if type(slot.monitor).pardon is not Monitor.pardon:
                with slot.lock:
                    slot.monitor.pardon(before)
                self._look(slot)

    def reset_gpus(self, cancel: threading.Event) -> None:
        began = time.time()
        with self._slots[self._gpus].lock:  # nvidia-smi would hold the devices open
            result = self._gpus.reset(self.settings.gpu_reset or (), cancel)
        if result.status == 0:
            log.info("the GPUs have been reset")
            with self._slots[self._log].lock:
                self._log.gpus_were_reset(began)
        else:
            log.warning("the reset of the GPUs %s", result.failure)
        self.look_now()

    def burn_in(self, cancel: threading.Event) -> bool:
        """True if it passed. A failure stands as a finding."""
        passed = self._burn_in.run(cancel)
        self.look_now()
        return passed

    def _run(self, slot: _Slot, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            try:
                self._look(slot)
                pause = slot.monitor.period
            except Exception:
                log.exception("the check %s failed, and goes on in a minute", type(slot.monitor).__name__)
                slot.findings, pause = tuple(f for f in slot.findings if f.is_fault), _PAUSE_AFTER_FAILURE
        with slot.lock:
            slot.monitor.close()

    def _look(self, slot: _Slot) -> None:
        with slot.lock:
            before, slot.findings = slot.findings, self._rated(slot.monitor.look(self.layout))
        if slot.findings != before:
            self.on_news()

    def _rated(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(rated(each, self._severities) for each in findings)
