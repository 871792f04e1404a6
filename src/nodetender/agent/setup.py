"""What the agent takes from the settings."""

from dataclasses import dataclass
from pathlib import Path

from nodetender.model.checks import Checks
from nodetender.model.evacuations import JobSignal
from nodetender.model.ports import Scheduler
from nodetender.settings import DEFAULT_PATH

_LONGEST_CALL = 10  # a notice leaves no time to wait longer for one answer

Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class Setup:
    scheduler: Scheduler
    config: Path | None  # the file that was named, if any
    stamp: Stamp | None  # of the file that was read
    log_format: str
    checks: Checks
    cloud: str | None
    metadata_url: str | None
    rebalance: bool
    evacuate_before: float
    shutdown_within: float
    default_signal: JobSignal | None
    restart_after: float | None  # seconds from a job's requeue; None if it is to sit out the delay
    evacuations: str  # "act", "report" or "off"


def stamp_of(config: Path | None) -> Stamp | None:
    """It differs whenever the settings file does. None if there is none, or it is empty."""
    try:
        status = (config or DEFAULT_PATH).stat()
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status.st_size else None


def read_setup(config: Path | None, log_format: str = "text") -> Setup:
    # Imported here, since the running agent has this module and must do without those.
    from nodetender.schedulers.choice import make_scheduler
    from nodetender.settings.loading import load_settings

    stamp, settings = stamp_of(config), load_settings(config)
    agent, repairs = settings.agent, settings.repairs
    brisk = settings.scheduler.model_copy(update={"timeout": min(settings.scheduler.timeout, _LONGEST_CALL)})
    # A controller that moves jobs to another partition must get to see them pending.
    restart_after = settings.interval + 2 if settings.jobs.fallback else 0
    return Setup(
        scheduler=make_scheduler(settings.model_copy(update={"scheduler": brisk})),
        config=config and config.absolute(),
        stamp=stamp,
        log_format=log_format,
        checks=settings.drains.checks,
        cloud=agent.cloud,
        metadata_url=agent.metadata_url,
        rebalance=agent.rebalance,
        evacuate_before=agent.evacuate_before,
        shutdown_within=agent.shutdown_within,
        default_signal=agent.signal,
        restart_after=restart_after if repairs.restarts == "act" else None,
        evacuations=repairs.evacuations,
    )
