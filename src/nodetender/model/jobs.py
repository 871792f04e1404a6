"""A job as any scheduler sees it. But for its account, nothing here is text that its owner wrote."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from nodetender.model.evacuations import Eviction


class Phase(StrEnum):
    PENDING = "pending"
    CONFIGURING = "configuring"  # has its nodes, and waits for them to boot
    RUNNING = "running"  # or suspended
    COMPLETING = "completing"
    ENDED = "ended"
    UNKNOWN = "unknown"


class Holder(StrEnum):
    US = "nodetender"
    SCHEDULER = "scheduler"
    OTHER = "other"  # a person or another tool: never released


class Stall(StrEnum):
    """Why the scheduler holds a job by itself, with no end in sight."""

    UNPLACEABLE = "unplaceable"  # it believes that no node suits the job
    LAUNCH_FAILED = "launch failed"


@dataclass(frozen=True, slots=True)
class Claim:
    """One ground for our hold on a job. The hold ends with the last of them."""

    key: str
    until: float


@dataclass(frozen=True, slots=True)
class Interruptions:
    """What our note on a job says."""

    count: int = 0
    last_run: int = -1  # the job's `restarts` during the run that was interrupted last
    cause: str = ""


@dataclass(frozen=True, slots=True)
class Moved:
    """What our note says of its fall-back."""

    source: tuple[str, ...]
    destination: tuple[str, ...]
    cause: str


@dataclass(frozen=True, slots=True)
class PastRun:
    nodes: tuple[str, ...]
    started_at: float | None  # None if it was last seen waiting for them to boot


@dataclass(frozen=True, slots=True)
class Job:
    id: str  # names this job and no other: one task of an array, a group of them, or one component of a job
    phase: Phase
    state: str  # the scheduler's own word, for people and for the history
    user: str = ""
    partitions: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()  # those it holds, or held when it ended
    raw_id: str = ""  # what its processes go by on a node; an array's task has one of its own once it starts
    leader: str | None = None  # of a heterogeneous job: the first component
    array: str | None = None  # of an array's task: the array
    has_script: bool = True  # unlike a job of srun or salloc
    batch_host: str | None = None  # where its script runs; the listing of the whole queue leaves this out
    cpus: int = 0  # on all its nodes together; while it is pending, the least that it asks for
    node_count: int = 1  # likewise
    one_zone: bool = False  # it wants all its nodes close together, or none
    account: str = ""  # where accounting is not enforced, any text
    suspended: bool = False
    stopped: bool = False  # it has been sent STOP, and no CONT since
    requeueable: bool = True
    restarts: int = 0
    priority: int = 0
    held: bool = False
    holder: Holder | None = None
    claims: tuple[Claim, ...] = ()  # they can outlast the hold, if a person released it or took it over
    stall: Stall | None = None  # when held by the scheduler
    misfit: str | None = None  # when unplaceable: why no node could run it; "" if one could, None if unknown
    depends_on: tuple[str, ...] = ()  # jobs, and whole arrays, that it still waits for
    afterok_arrays: tuple[str, ...] = ()  # those arrays of which it asks whether every task succeeded
    singleton: bool = False  # waits for its owner's earlier jobs of the same name
    takes_notes: bool = False  # the scheduler has a place where its owner can read what we did
    interruptions: Interruptions = Interruptions()
    eviction: Eviction | None = None  # the latest, of whichever run
    past_run: PastRun | None = None  # the one before the latest requeue, if we saw it
    moved: Moved | None = None
    not_before: float | None = None  # while it is pending, and that time is still to come
    in_requeue_delay: bool = False  # waits only because it was requeued, not because somebody deferred it
    waits_for_nodes: bool = False  # could start now if a node were free
    reason: str = field(default="", compare=False)  # why it is pending, in the scheduler's word; for people
    submitted_at: float | None = None  # or last requeued
    started_at: float | None = None
    time_limit_at: float | None = None  # while it runs: when its time limit ends
    ended_at: float | None = None
    exit_code: int | None = None  # 128 + N after signal N
    cancelled: bool = False
    cancelled_by_us: bool = False  # as far as the job shows: it ended just after a Resubmit began
    dependency: str = ""  # in the scheduler's words; only the adapter looks inside
    annotation: str = ""  # the administrators' comment, which holds our marks; only the adapter looks inside
    tasks: Sequence[int] = ()  # of a group: an array's tasks that never started and are alike, ascending
    garbled: str = ""  # why its record could not be understood. Its phase is then UNKNOWN

    def task(self, number: int) -> "Job":
        """One task of this group."""
        return replace(self, id=f"{self.array}_{number}", tasks=())

    @property
    def size(self) -> int:
        """How many jobs it counts as."""
        return len(self.tasks) or 1

    @property
    def holds_nodes(self) -> bool:
        return bool(self.nodes) and self.phase is not Phase.ENDED

    @property
    def may_be_requeueing(self) -> bool:
        """It is ending, perhaps in order to run again. The scheduler shows no more than its restarts."""
        return self.phase is Phase.COMPLETING and self.restarts > 0

    @property
    def deferred(self) -> bool:
        """Somebody has chosen a later start for it."""
        return self.not_before is not None and not self.in_requeue_delay

    @property
    def held_until(self) -> float | None:
        """When our hold expires."""
        return max(claim.until for claim in self.claims) if self.holder is Holder.US else None


@dataclass(frozen=True, slots=True)
class AccountedRun:
    """One run, or a job that never had one, as the scheduler's accounting has it."""

    job: str  # as in "7", "7_3" or "7+1"
    raw_id: str
    user: str
    state: str
    nodes: str  # a host list
    submitted_at: float  # or requeued
    started_at: float | None
    ended_at: float | None
    exit_code: int | None


def dependents_of(jobs: Iterable[Job], queue: Iterable[Job]) -> list[Job]:
    """The pending jobs that might start, or be given up, if one of `jobs` seemed to end.

    Names are their owners' text and are not read, so every singleton job of the same owner is included. A job
    whose state is unknown may be pending.
    """
    jobs = list(jobs)
    own = {job.id for job in jobs}
    names = own | {name for job in jobs for name in (job.array, job.leader) if name}
    users = {job.user for job in jobs}
    return [
        job
        for job in queue
        if job.phase in (Phase.PENDING, Phase.UNKNOWN)
        and job.id not in own
        and (not names.isdisjoint(job.depends_on) or (job.singleton and job.user in users))
    ]


# All of a scheduler's jobs, by id.


class JobsById(dict[str, Job]):
    """A task that is listed only in a group is found by its own id too. Not to be changed once it is made."""

    def __missing__(self, id: str) -> Job:
        if task := self._task(id):
            return task
        raise KeyError(id)

    def __contains__(self, id: object) -> bool:
        return super().__contains__(id) or self._task(id) is not None

    def get(self, id: str, default: Any = None, /) -> Any:
        return super().get(id) or self._task(id) or default

    def _task(self, id: object) -> Job | None:
        array, _, number = str(id).partition("_")
        if not number.isdecimal() or len(number) > 10 or not (groups := self._groups.get(array)):
            return None
        group = groups[bisect_right(groups, int(number), key=lambda job: job.tasks[0]) - 1]
        return group.task(int(number)) if int(number) in group.tasks else None

    @cached_property
    def _groups(self) -> Mapping[str | None, Sequence[Job]]:
        index = defaultdict(list)
        for job in sorted((job for job in self.values() if job.tasks), key=lambda job: job.tasks[0]):
            index[job.array].append(job)
        return index
