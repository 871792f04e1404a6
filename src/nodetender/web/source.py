"""What the web thread may see of the controller: its pulse, and the ledger for reading."""

import time
from dataclasses import dataclass

from nodetender.controller.pulse import Pulse
from nodetender.ledger import queries
from nodetender.ledger.store import Ledger
from nodetender.settings.root import Settings
from nodetender.text import duration
from nodetender.views.present import Present


@dataclass(frozen=True)
class Source:
    first_settings: Settings
    pulse: Pulse
    ledger: Ledger

    @property
    def settings(self) -> Settings:
        return self.pulse.settings or self.first_settings

    def ailment(self) -> str | None:
        return self.pulse.ailment(time.time())

    def present(self) -> Present:
        """The scheduler is never asked: this is what the controller last read of it."""
        now, snapshot = time.time(), self.pulse.snapshot
        troubles = [ailment] if (ailment := self.ailment()) else []
        if self.pulse.standby:
            troubles.append("this controller stands by; the one that leads has the nodes and jobs")
        elif snapshot is None:
            troubles.append("the scheduler has not been read yet")
        elif now - snapshot.now > self.pulse.patience:
            troubles.append(f"nodes and jobs are shown as they were {duration(now - snapshot.now)} ago")
        scheduler = snapshot.scheduler if snapshot and not self.pulse.standby else None
        standing = queries.standing(self.ledger, now)
        return Present(now, self.settings, scheduler, standing, True, tuple(troubles))
