"""What the agent takes from the settings, and how it notices that they have changed."""

import json
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from nodetender.agent.notices import source_for
from nodetender.errors import NodetenderError
from nodetender.model.evacuations import JobSignal
from nodetender.model.ports import Scheduler
from nodetender.model.reports import Checks
from nodetender.redaction import redacted
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings import DEFAULT_PATH
from nodetender.settings.health import HealthSettings
from nodetender.settings.loading import load_settings
from nodetender.settings.tables import SchedulerSettings, Settings

_LONGEST_CALL = 10  # a notice leaves no time to wait longer for one answer

Stamp = tuple[int, int, int]

log = logging.getLogger(__name__)

_PERIOD = 3


@dataclass(frozen=True)
class AgentConfig:
    scheduler: Scheduler
    scheduler_settings: SchedulerSettings
    path: Path | None  # the file that was named, if any
    stamp: Stamp | None  # of the file that was read
    log_format: str
    checks: Checks
    health: HealthSettings | None  # None if the checks of a node in service are off
    watches_churn: bool  # the controller may ask for the site's check when jobs die here at once
    cloud: str | None
    metadata_url: str | None
    rebalance: bool
    preemption_notice: float
    evacuate_before: float
    shutdown_within: float
    default_signal: JobSignal | None
    restart_after: float | None  # seconds from a job's requeue; None if it is to sit out the delay
    evacuations: str  # "act", "report" or "off"
    silent_nodes: str  # likewise
    restart_daemons: bool


def stamp_of(path: Path | None) -> Stamp | None:
    """A value that changes whenever the settings file does. None if the file is missing or empty."""
    try:
        status = (path or DEFAULT_PATH).stat()
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status.st_size else None


def load_config(path: Path | None, log_format: str = "text") -> AgentConfig:
    stamp = stamp_of(path)
    return replace(_config_of(load_settings(path), log_format), path=path and path.absolute(), stamp=stamp)


def hand_over(config: AgentConfig, node: str | None) -> str:
    """What the gatekeeper needs, as JSON. By the time it runs, the settings file may be unreadable."""
    scheduler = config.scheduler_settings.model_dump(mode="json", include={"conf", "bin_dir"})
    tables = {
        "scheduler": scheduler | {"timeout": f"{config.scheduler_settings.timeout:f}s"},
        "agent": {"default_signal": config.default_signal and str(config.default_signal)},
    }
    return json.dumps([tables, config.log_format, config.restart_after, node])


def take_over(handover: str) -> tuple[AgentConfig, str | None]:
    tables, log_format, restart_after, node = json.loads(handover)
    return replace(_config_of(Settings.model_validate(tables), log_format), restart_after=restart_after), node


def _config_of(settings: Settings, log_format: str) -> AgentConfig:
    agent, repairs = settings.agent, settings.repairs
    brisk = settings.scheduler.model_copy(update={"timeout": min(settings.scheduler.timeout, _LONGEST_CALL)})
    # A controller that moves jobs to another partition must get to see them pending.
    restart_after = settings.interval + 2 if settings.jobs.fallback else 0
    return AgentConfig(
        scheduler=make_scheduler(settings.model_copy(update={"scheduler": brisk})),
        scheduler_settings=brisk,
        path=None,
        stamp=None,
        log_format=log_format,
        checks=settings.checks,
        health=None if repairs.health == "off" else settings.health,
        watches_churn=repairs.black_holes == "act" and settings.drains.check is not None,
        cloud=agent.cloud,
        metadata_url=agent.metadata_url,
        rebalance=agent.rebalance,
        preemption_notice=agent.preemption_notice,
        evacuate_before=agent.evacuate_before,
        shutdown_within=agent.shutdown_within,
        default_signal=agent.signal,
        restart_after=restart_after if repairs.restarts == "act" else None,
        evacuations=repairs.evacuations,
        silent_nodes=repairs.silent_nodes,
        restart_daemons=agent.restart_daemons,
    )


# Noticing that the settings have changed. It has a thread of its own, since the file may be on NFS.


class SettingsWatch:
    def __init__(self, config: AgentConfig, on_trouble: Callable[[str], None]) -> None:
        self.changed: AgentConfig | None = None  # sound settings, which the agent is to start again with
        self._config, self._on_trouble = config, on_trouble
        self._asked = threading.Event()
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._watch, name="settings", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        self._asked.set()

    def ask(self) -> None:
        """Read them now, changed or not."""
        self._asked.set()

    def _watch(self) -> None:
        read = last = self._config.stamp
        while True:
            asked = self._asked.wait(_PERIOD)
            self._asked.clear()
            if self._stopping:
                return
            # A file that is gone or still being written would pass for one that asks for the defaults.
            last, before = stamp_of(self._config.path), last
            if asked or (last and last == before and last != read):
                read = last
                self._read()

    def _read(self) -> None:
        try:
            changed = load_config(self._config.path, self._config.log_format)
            if changed.stamp is None and self._config.stamp is not None:
                raise NodetenderError("the file has gone")
            if changed.cloud:
                source_for(changed.cloud, changed.metadata_url)
            self.changed = changed
        except NodetenderError as error:
            log.error("the agent keeps its old settings: %s", error)
            self.changed = None
            self._on_trouble(f"it keeps its old settings: {redacted(str(error))}")
