"""Noticing that slurmd or munged has gone and, as an opt-in, having systemd start it again."""

import logging
import math
from dataclasses import dataclass, field

from nodetender.agent.processes import daemon_pids, is_daemon
from nodetender.programs import ProgramError, run_program

log = logging.getLogger(__name__)

_KEEN_SECONDS = 2  # between looks, which cost one read while both daemons run
_CALM_SECONDS = 60  # between searches for one that has long been away, or never was here
_RECENT_SECONDS = 600
_RESTARTS_AN_HOUR = 3
_SYSTEMCTL_SECONDS = 30


@dataclass
class _Daemon:
    program: str
    unit: str
    pid: int | None = None
    seen_at: float = -math.inf
    look_at: float = -math.inf
    restarts: list[float] = field(default_factory=list)


class DaemonWatch:
    def __init__(self, *, restart: bool, dry_run: bool = False) -> None:
        self._restart, self._dry_run = restart, dry_run
        self._slurmd = _Daemon("slurmd", "slurmd.service")
        self._daemons = (_Daemon("munged", "munge.service"), self._slurmd) if restart else (self._slurmd,)

    @property
    def slurmd_has_gone(self) -> bool:
        return self._slurmd.pid is None and self._slurmd.seen_at > -math.inf

    def step(self, now: float) -> bool:
        """True if slurmd has gone or come back."""
        had_gone = self.slurmd_has_gone
        for daemon in self._daemons:
            if now >= daemon.look_at:
                self._look(daemon, now)
        return had_gone != self.slurmd_has_gone

    def _look(self, daemon: _Daemon, now: float) -> None:
        if daemon.pid is None or not is_daemon(daemon.pid, daemon.program):
            daemon.pid = min(daemon_pids(daemon.program), default=None)
        if daemon.pid is not None:
            daemon.seen_at = now
        elif self._restart:
            self._start_again(daemon, now)
        daemon.look_at = now + (_KEEN_SECONDS if now - daemon.seen_at < _RECENT_SECONDS else _CALM_SECONDS)

    def _start_again(self, daemon: _Daemon, now: float) -> None:
        """Only a unit that has failed. One that is merely inactive was stopped by somebody."""
        daemon.restarts = [at for at in daemon.restarts if at > now - 3600]
        if len(daemon.restarts) >= _RESTARTS_AN_HOUR:
            return
        try:
            if run_program(
                ["systemctl", "is-failed", "--quiet", daemon.unit], timeout=_SYSTEMCTL_SECONDS
            ).status:
                return
            daemon.restarts.append(now)
            last = "; that is the last time this hour" if len(daemon.restarts) == _RESTARTS_AN_HOUR else ""
            log.warning(
                "%s has died, and %s started again%s",
                daemon.program,
                "would be" if self._dry_run else "is",
                last,
            )
            if not self._dry_run:
                done = run_program(
                    ["systemctl", "restart", "--no-block", daemon.unit], timeout=_SYSTEMCTL_SECONDS
                )
                if done.status:
                    raise ProgramError(done.complaint)
        except ProgramError as error:
            daemon.restarts.append(now)
            log.error("cannot start %s again: %s", daemon.program, error)
