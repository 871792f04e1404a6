"""Evacuating a machine that is being shut down, within a time that nothing can stretch."""

import logging
import threading
import time
from enum import StrEnum
from pathlib import Path

from nodetender.agent.inspection import local_jobs
from nodetender.agent.notices import Kind, Watcher, source_for
from nodetender.agent.own_evacuation import OwnEvacuation
from nodetender.agent.reporter import Reporter
from nodetender.agent.setup import Setup
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.programs import run_program
from nodetender.text import duration

log = logging.getLogger(__name__)

_REBOOTS = ("reboot.target", "kexec.target", "soft-reboot.target")
_LEAST_SECONDS = 5


class Shutdown(StrEnum):
    POWER_OFF = "the machine is powering off"
    REBOOT = "the machine is rebooting"


def shutdown_under_way() -> Shutdown | None:
    """None if our unit is merely being stopped. Without systemd, whoever calls us is taken at their word."""
    if not Path("/run/systemd/system").is_dir():
        return Shutdown.POWER_OFF
    if run_program(["systemctl", "is-system-running"], timeout=5).stdout.strip() != "stopping":
        return None
    jobs = run_program(["systemctl", "list-jobs", "--no-legend", "--full"], timeout=5).stdout.split()
    return Shutdown.REBOOT if any(target in jobs for target in _REBOOTS) else Shutdown.POWER_OFF


def evacuate_at_shutdown(setup: Setup, node: str, shutdown: Shutdown, began: float, *, dry_run: bool) -> None:
    if setup.evacuations == "off":
        return
    evacuation = _evacuation(setup, node, shutdown, began)
    log.info("%s; evacuating within %s", evacuation.why, duration(evacuation.deadline - time.time()))
    dry_run = dry_run or setup.evacuations != "act"
    own = OwnEvacuation(setup, Reporter(setup.scheduler, node, dry_run=dry_run), evacuation, dry_run=dry_run)

    def work() -> None:
        while (pause := own.advance()) is not None:
            time.sleep(pause)

    worker = threading.Thread(target=work, name="evacuation", daemon=True)
    worker.start()
    while worker.is_alive() and time.time() < evacuation.deadline:
        worker.join(0.25)
        if own.cut_off and not local_jobs():
            log.warning("the scheduler cannot be reached, and no job is left here")
            return
    log.info("the time is up" if worker.is_alive() else "the evacuation has nothing more to do")


def _evacuation(setup: Setup, node: str, shutdown: Shutdown, began: float) -> Evacuation:
    deadline = began + setup.shutdown_within
    if setup.cloud:
        # Compute Engine announces a preemption and presses the power button in the same moment.
        source = source_for(setup.cloud, setup.metadata_url)
        for notice in Watcher(source, lambda _: None).read_now().notices:
            if notice.kind is Kind.PREEMPTION:
                deadline = max(min(deadline, notice.deadline or deadline), time.time() + _LEAST_SECONDS)
                return Evacuation(node, Occasion.PREEMPTION, notice.summary, deadline)
    return Evacuation(node, Occasion.SHUTDOWN, shutdown, deadline, survives=shutdown is Shutdown.REBOOT)
