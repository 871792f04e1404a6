"""What the web thread may see of the controller: its pulse, and the ledger for reading."""

import time
from dataclasses import dataclass

from nodetender.controller.pulse import Pulse
from nodetender.ledger import queries
from nodetender.ledger.store import Ledger
from nodetender.settings.root import Settings
from nodetender.text import duration
from nodetender.views.present import Present

_LEAST_PATIENCE = 30


@dataclass(frozen=True)
class Source:
    first_settings: Settings
    pulse: Pulse
    ledger: Ledger

    @property
    def settings(self) -> Settings:
        return self.pulse.settings or self.first_settings

    @property
    def patience(self) -> float:
        """The loop turns at least once an interval."""
        return max(3 * self.settings.interval, _LEAST_PATIENCE)

    def ailment(self) -> str | None:
        """Why the controller cannot do its work. A scheduler or a cloud that is down is not its fault."""
        silence = time.time() - self.pulse.stepped_at
        if silence > self.patience and not self.pulse.standby:
            return f"the controller's loop has not turned for {duration(silence)}"
        return self.pulse.ledger_trouble

    def present(self) -> Present:
        """The scheduler is never asked: this is what the controller last read of it."""
        now, snapshot = time.time(), self.pulse.snapshot
        troubles = [ailment] if (ailment := self.ailment()) else []
        if self.pulse.standby:
            troubles.append("this controller stands by; the one that leads has the nodes and jobs")
        elif snapshot is None:
            troubles.append("the scheduler has not been read yet")
        elif now - snapshot.now > self.patience:
            troubles.append(f"nodes and jobs are shown as they were {duration(now - snapshot.now)} ago")
        scheduler = snapshot.scheduler if snapshot and not self.pulse.standby else None
        standing = queries.standing(self.ledger, now)
        return Present(now, self.settings, scheduler, standing, True, tuple(troubles))
