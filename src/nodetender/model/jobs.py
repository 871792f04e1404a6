"""A job as any scheduler sees it. Nothing here is text that the job's owner wrote."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    PENDING = "pending"
    CONFIGURING = "configuring"  # has its nodes, and waits for them to boot
    RUNNING = "running"  # or suspended
    COMPLETING = "completing"
    ENDED = "ended"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Job:
    id: str  # names this job and no other: one task of an array, one component of a heterogeneous job
    phase: Phase
    state: str  # the scheduler's own word, for people and for the history
    user: str = ""
    partitions: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()  # those it holds, or held when it ended
    leader: str | None = None  # of a heterogeneous job: the first component
    requeueable: bool = True
    restarts: int = 0
    held: bool = False
    in_requeue_delay: bool = False  # waits only because it was requeued, not because somebody deferred it
    waits_for_nodes: bool = False  # could start now if a node were free
    submitted_at: float | None = None  # or last requeued
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None  # 128 + N after signal N

    @property
    def holds_nodes(self) -> bool:
        return bool(self.nodes) and self.phase is not Phase.ENDED
