"""What the controller shows of itself to other threads. Only the thread that decides writes here."""

from dataclasses import dataclass

from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings


@dataclass
class Pulse:
    stepped_at: float  # the loop's last turn, whether or not there was anything to decide
    passes: int = 0
    pass_seconds: float = 0.0  # how long the last pass took to decide
    snapshot: Snapshot | None = None  # of the last pass that could see the scheduler
    ledger_trouble: str | None = None
    settings: Settings | None = None  # as last reloaded
    standby: bool = False  # another controller leads
