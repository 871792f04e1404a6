"""What is the matter with a node, if it is anything for these rules."""

from dataclasses import dataclass

from nodetender.model.nodes import Cause, Closer, Node, Power, Purpose
from nodetender.model.reports import Health
from nodetender.model.snapshot import Snapshot
from nodetender.rules.nodes.completing import stuck_jobs
from nodetender.rules.nodes.overwritten import was_overwritten
from nodetender.settings.drains import Policy
from nodetender.settings.root import Settings
from nodetender.text import duration

# Causes besides the scheduler's own.
MOUNT = "mount"
COMPLETING = "stuck completing"
UNDER_REPAIR = "under repair"


@dataclass(frozen=True, slots=True)
class Trouble:
    cause: str
    policy: Policy
    text: str  # begins every sentence about the node

    @property
    def repair(self) -> str:
        """Its key in [repairs]."""
        return "mounts" if self.cause == MOUNT else "drains"


def health_of(node: Node) -> Health | None:
    report = node.current_report
    return report.health if report else None


def trouble_of(snapshot: Snapshot, settings: Settings, node: Node) -> Trouble | None:
    if not node.understood or (node.power is not Power.ON and node.name in settings.pool_of):
        return None
    trouble = _of_closed(snapshot, settings, node) if node.closure else _of_open(snapshot, settings, node)
    if trouble is None or "off" in (trouble.policy, settings.repairs.mode(trouble.repair)):
        return None
    return trouble


def _of_closed(snapshot: Snapshot, settings: Settings, node: Node) -> Trouble | None:
    closure = node.closure
    assert closure
    if closure.purpose is Purpose.REPAIRING:
        return Trouble(UNDER_REPAIR, "repair", UNDER_REPAIR)
    if closure.purpose is Purpose.MOUNT:
        return Trouble(MOUNT, "return", "drained for a required mount")
    if closure.purpose is Purpose.LOST and node.power is Power.ON and node.name not in settings.pool_of:
        return Trouble(Cause.UNRESPONSIVE.value, "check", "given up for lost")
    if closure.purpose is Purpose.RETIRING and node.name in settings.pool_of:
        return _of_stuck_job(snapshot, settings, node)  # until that has gone, neither can its instance
    if closure.by is Closer.SCHEDULER and not was_overwritten(snapshot, node):
        return Trouble(str(closure.cause), settings.drains.policy_for(closure), closure.text)
    if node.misregistered and closure.by is Closer.OTHER:  # its reasons for this are too many to know
        return Trouble(Cause.INVALID_REGISTRATION.value, "report", closure.text)
    return None


def _of_open(snapshot: Snapshot, settings: Settings, node: Node) -> Trouble | None:
    if trouble := _of_stuck_job(snapshot, settings, node):
        return trouble
    if (health := health_of(node)) and health.failed_mounts:
        return Trouble(MOUNT, "return", "a required mount has failed")
    return None


def _of_stuck_job(snapshot: Snapshot, settings: Settings, node: Node) -> Trouble | None:
    if not node.reachable or not (stuck := stuck_jobs(snapshot, settings, node)):
        return None
    span = duration(settings.drains.completing_timeout)
    return Trouble(COMPLETING, "repair", f"job {stuck[0].id} has been completing for over {span}")
