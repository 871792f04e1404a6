"""Why a node leaves service. The ledger, JSON and the metrics hold these words, so they never change."""

from enum import StrEnum


class IncidentCause(StrEnum):
    RECLAIMED = "reclaimed"
    CLOUD_MAINTENANCE = "cloud maintenance"
    SHUTDOWN = "shutdown"
    INSTANCE_ENDED = "instance ended"
    FAILED_BOOT = "failed boot"
    POWER_LOST = "power lost"
    NOT_RESPONDING = "not responding"
    REBOOTED = "unexpected reboot"
    STUCK = "stuck processes"
    HEALTH = "failed health check"
    BLACK_HOLE = "black hole"
    MOUNT = "failed mount"
    REGISTRATION = "invalid registration"
    SCRIPT = "prolog or epilog"
    LAUNCH = "failed launch"
    SET_ASIDE = "set aside"
    OTHERS = "drained by others"
    UNKNOWN = "unknown"
    MAINTENANCE = "maintenance"
    REQUESTED_REBOOT = "requested reboot"
    ROLL = "roll"
    BY_HAND = "taken out by hand"


PLANNED = frozenset(
    (IncidentCause.MAINTENANCE, IncidentCause.REQUESTED_REBOOT, IncidentCause.ROLL, IncidentCause.BY_HAND)
)
ANNOUNCED = frozenset((IncidentCause.RECLAIMED, IncidentCause.CLOUD_MAINTENANCE, IncidentCause.SHUTDOWN))

_HAPPENED: dict[str, str] = {
    IncidentCause.RECLAIMED: "was reclaimed by the cloud",
    IncidentCause.CLOUD_MAINTENANCE: "was taken out for the cloud's maintenance",
    IncidentCause.SHUTDOWN: "was shut down",
    IncidentCause.INSTANCE_ENDED: "lost its instance",
    IncidentCause.FAILED_BOOT: "failed to boot",
    IncidentCause.POWER_LOST: "lost its power",
    IncidentCause.NOT_RESPONDING: "stopped responding",
    IncidentCause.REBOOTED: "rebooted unexpectedly",
    IncidentCause.STUCK: "was drained for processes that outlived their job",
    IncidentCause.HEALTH: "failed a health check",
    IncidentCause.BLACK_HOLE: "failed every job that it was given",
    IncidentCause.MOUNT: "lost a required mount",
    IncidentCause.REGISTRATION: "came up with less than it should have",
    IncidentCause.SCRIPT: "was drained for a failed prolog or epilog",
    IncidentCause.LAUNCH: "was drained for failing to start a job",
    IncidentCause.SET_ASIDE: "was set aside for a person",
    IncidentCause.OTHERS: "was drained by a person or another tool",
    IncidentCause.MAINTENANCE: "went into a maintenance reservation",
    IncidentCause.REQUESTED_REBOOT: "was taken out for a reboot that somebody asked for",
    IncidentCause.ROLL: "was taken out for its turn in a roll",
    IncidentCause.BY_HAND: "was taken out by an administrator",
}


def what_happened(node: str, cause: str) -> str:
    """As in "n1 lost its power". It tells nothing of any job, so every user may read it."""
    return f"{node} {_HAPPENED.get(cause, 'left service')}"


class Ending(StrEnum):
    RETURNED = "returned"
    OVERTAKEN = "overtaken"  # by the node's next incident, before it had returned
    REMOVED = "removed"  # the scheduler no longer lists the node


class Fate(StrEnum):
    """Of a job that an incident has hit."""

    WAITING = "waiting"  # it was requeued
    RESTARTED = "restarted"
    ENDED = "ended"  # and did not run again
    UNKNOWN = "unknown"  # the scheduler forgot it while no controller watched


def what_follows(fate: str) -> str:
    """For a job's owner, just after its run was cut short."""
    if fate in (Fate.WAITING, Fate.RESTARTED):
        return "It was requeued, and starts again from the top of its script"
    if fate == Fate.ENDED:
        return "It was not requeued, so it must be submitted again"
    return "What became of it is not known"
