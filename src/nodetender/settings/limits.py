"""[scope], [repairs] and [breaker]: what the guard lets nodetender do."""

from pydantic import Field

from nodetender.settings.values import Count, Hosts, Mode, Table


class ScopeSettings(Table):
    nodes: Hosts | None = None
    partitions: tuple[str, ...] | None = None


class RepairSettings(Table):
    launches: Mode = "act"
    power_downs: Mode = "act"
    lost_nodes: Mode = "act"
    restarts: Mode = "act"
    orphans: Mode = "act"
    evacuations: Mode = "act"
    held_jobs: Mode = "act"
    cancel_and_requeue: Mode = "act"
    stuck_jobs: Mode = "act"
    fallback: Mode = "act"
    drains: Mode = "act"
    mounts: Mode = "act"
    membership: Mode = "act"

    def mode(self, repair: str | None) -> Mode:
        """Undoing what nodetender did, which has no key, cannot be turned off."""
        mode: Mode = getattr(self, repair) if repair else "act"
        return mode


class BreakerSettings(Table):
    max_vanished: Count = 5
    max_orphans: Count = 20
    max_share: float = Field(default=0.2, ge=0, le=1)
