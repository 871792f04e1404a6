"""What the web thread may see of the controller: its status, and the ledger for reading."""

import time
from dataclasses import dataclass

from nodetender.controller.status import ControllerStatus
from nodetender.ledger import queries
from nodetender.ledger.store import Ledger
from nodetender.settings.tables import Settings
from nodetender.text import duration
from nodetender.views.present import CurrentState


@dataclass(frozen=True)
class ControllerView:
    first_settings: Settings
    status: ControllerStatus
    ledger: Ledger

    @property
    def settings(self) -> Settings:
        return self.status.settings or self.first_settings

    def problem(self) -> str | None:
        return self.status.problem(time.time())

    def present(self) -> CurrentState:
        """The scheduler is never asked: this is what the controller last read of it."""
        now, snapshot = time.time(), self.status.snapshot
        troubles = [problem] if (problem := self.problem()) else []
        if self.status.standby:
            troubles.append("this controller stands by; the one that leads has the nodes and jobs")
        elif snapshot is None:
            troubles.append("the scheduler has not been read yet")
        elif now - snapshot.now > self.status.patience:
            troubles.append(f"nodes and jobs are shown as they were {duration(now - snapshot.now)} ago")
        scheduler = snapshot.scheduler if snapshot and not self.status.standby else None
        standing = queries.standing(self.ledger, now)
        return CurrentState(now, self.settings, scheduler, standing, True, tuple(troubles))
