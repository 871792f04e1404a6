"""Evacuating a machine that is being shut down, within a time that nothing can stretch."""

import logging
import time
from enum import StrEnum
from pathlib import Path

from nodetender.agent.config import AgentConfig
from nodetender.agent.dry_run import rehearse
from nodetender.agent.evacuator import LocalEvacuator
from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.notices import NoticeKind, Watcher, source_for
from nodetender.agent.own_node import OwnNode
from nodetender.agent.reporter import Reporter
from nodetender.errors import NodetenderError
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


def evacuate_at_shutdown(
    config: AgentConfig, node: str | None, shutdown: Shutdown, began: float, *, dry_run: bool
) -> None:
    if config.evacuations == "off":
        return
    own = OwnNode(config.scheduler, node)
    evacuation = _evacuation(config, own.name, shutdown, began)
    log.info("%s; evacuating within %s", evacuation.why, duration(evacuation.deadline - time.time()))
    if dry_run or config.evacuations != "act":
        try:
            rehearse(config, own, evacuation)
        except NodetenderError as error:
            log.warning("cannot say what would be done: %s", error)
        return
    evacuator = LocalEvacuator(
        config, own, Reporter(config.scheduler, exit_gate=StepDaemons.privileged).set_notice
    )
    evacuator.evacuate(evacuation)
    until = time.monotonic() + evacuation.deadline - time.time()
    while not evacuator.idle and time.monotonic() < until:
        if evacuator.helpless and not evacuator.machine.jobs():
            log.warning("the scheduler cannot be asked, and no job is left here")
            return
        evacuator.step()
    log.info("the evacuation has nothing more to do" if evacuator.idle else "the time is up")
    # The rest of the shutdown sends CONT to every process, perhaps while the network is still up.
    for job in evacuator.machine.destroy_closed_gates():
        log.warning("kill the step daemon of job %s: its exit must not be reported", job)


def _evacuation(config: AgentConfig, node: str, shutdown: Shutdown, began: float) -> Evacuation:
    deadline = began + config.shutdown_within
    if config.cloud:
        # Compute Engine announces a preemption and presses the power button in the same moment.
        source = source_for(config.cloud, config.metadata_url)
        for notice in Watcher(source, lambda _: None).read_now().notices:
            if notice.kind is NoticeKind.PREEMPTION:
                deadline = max(min(deadline, notice.deadline or deadline), time.time() + _LEAST_SECONDS)
                return Evacuation(node, Occasion.PREEMPTION, notice.summary, deadline)
    return Evacuation(node, Occasion.SHUTDOWN, shutdown, deadline, survives=shutdown is Shutdown.REBOOT)
