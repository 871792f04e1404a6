"""What a scheduler can be asked to do to a node."""

from dataclasses import dataclass, replace

from nodetender.model.nodes import Node
from nodetender.model.reports import NodeReport, Question


@dataclass(frozen=True, slots=True)
class NodeCall:
    node: Node


@dataclass(frozen=True, slots=True)
class Close(NodeCall):
    """No new jobs; those that run go on."""

    reason: str


@dataclass(frozen=True, slots=True)
class Park(NodeCall):
    """Close a node that is powered down, and clear its being down."""

    reason: str


@dataclass(frozen=True, slots=True)
class Retire(NodeCall):
    """Close it, and release it once its jobs have ended."""

    reason: str


@dataclass(frozen=True, slots=True)
class MarkDown(NodeCall):
    """Give up on it now: its jobs are requeued, or end if they cannot be."""

    reason: str


@dataclass(frozen=True, slots=True)
class PowerDown(NodeCall):
    """Release a node that is down."""

    keep_drain: bool = False  # mark it so, since the scheduler may erase the drain and the ledger be lost


@dataclass(frozen=True, slots=True)
class UnmarkDrain(NodeCall):
    """Take away the mark that PowerDown left."""


@dataclass(frozen=True, slots=True)
class PowerDownAgain(NodeCall):
    """Power down a node that is off already, which alone ends its counting as unreachable. It is left down.

    It fails if the node has been given a job, and leaves that job alone.
    """

    reason: str


@dataclass(frozen=True, slots=True)
class PowerUp(NodeCall):
    pass


@dataclass(frozen=True, slots=True)
class Reboot(NodeCall):
    """Reboot a closed node once it runs no job. It stays closed."""


@dataclass(frozen=True, slots=True)
class Reopen(NodeCall):
    """Its reason is cleared, even if it is open already, and any question to its agent is withdrawn."""


@dataclass(frozen=True, slots=True)
class GiveAddress(NodeCall):
    address: str


@dataclass(frozen=True, slots=True)
class MarkSingleUse(NodeCall):
    single_use: bool


@dataclass(frozen=True, slots=True)
class Ask(NodeCall):
    """Put a question to the node's agent, or withdraw it."""

    question: Question | None


@dataclass(frozen=True, slots=True)
class PostReport(NodeCall):
    """The agent's call. Only the node's name and boot time matter, so it is never overtaken."""

    report: NodeReport
    keep_notice: bool = False  # as the same boot last wrote it
    keep_health: bool = False

    def over(self, node: Node) -> NodeReport:
        """What to write, given the node as it is now."""
        # A slow clock must not make this boot's report look like the last one's.
        report = replace(self.report, written_at=max(self.report.written_at, self.node.booted_at or 0))
        if node.report is None or node.report.boot != report.boot:
            return report
        return replace(
            report,
            notice=node.report.notice if self.keep_notice else report.notice,
            health=node.report.health if self.keep_health else report.health,
        )
