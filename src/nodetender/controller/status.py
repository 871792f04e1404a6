"""What the controller shows of itself to other threads. Only the thread that decides writes here."""

from dataclasses import dataclass

from nodetender.controller.event_log import log
from nodetender.model.snapshot import Snapshot
from nodetender.settings.tables import Settings
from nodetender.text import duration

_LEAST_PATIENCE = 30


@dataclass
class ControllerStatus:
    stepped_at: float  # the loop's last turn, whether or not there was anything to decide
    passes: int = 0
    pass_seconds: float = 0.0  # how long the last pass took to decide
    snapshot: Snapshot | None = None  # of the last pass that could see the scheduler
    ledger_trouble: str | None = None
    settings: Settings | None = None  # as last reloaded
    standby: bool = False  # another controller leads

    @property
    def patience(self) -> float:
        """The longest that a healthy loop goes without a turn."""
        return max(3 * self.settings.interval if self.settings else 0, _LEAST_PATIENCE)

    def ledger_failed(self, trouble: str) -> None:
        if trouble != self.ledger_trouble:
            log.error("%s; nothing is done until it works again", trouble)
        self.ledger_trouble = trouble

    def problem(self, now: float) -> str | None:
        """Why the controller cannot do its work. A scheduler or a cloud that is down is not its fault."""
        silence = now - self.stepped_at
        if silence > self.patience and not self.standby:
            return f"the controller's loop has not turned for {duration(silence)}"
        return self.ledger_trouble
