"""Finding the nodes on which jobs die at once, or fail to launch, while their like live elsewhere.

Users choose where their jobs fail, and scripts are often broken. So a run of failures only makes a suspect.
It takes two users whose like jobs live on other nodes, or the node's own failed check, to make a black hole.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node, Power
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import Topic
from nodetender.settings.tables import Settings
from nodetender.text import counted

RECENT_SECONDS = 600  # older failures are not held against a node
DRAIN_SECONDS = 5  # a job may start for so long after the decision to drain its node

_FEWEST_OF_A_USER = 2
_FEWEST_LAUNCHES = 3  # no script is to blame for these, so fewer make a suspect
_LIVING_SECONDS = 5  # beyond twice the time in which its like die
_MOST_COMPARED = 3  # scripts of one user, of the dead and of the living
_MOST_FAILING = 0.1  # of like jobs, on the nodes where they can live

_Kin = tuple[str, str | None, tuple[str, ...]]  # the user, the array and the partitions


@dataclass(frozen=True, slots=True)
class Death:
    job: Job
    run: int
    at: float  # when that run was to start
    launched: bool = True


@dataclass(frozen=True)
class Streak:
    """A node's failures since the last job that lived on it."""

    deaths: Sequence[Death]
    witnesses: frozenset[str]  # the users whose like jobs live on other nodes
    compared: Sequence[str] = ()  # the raw ids of the jobs whose scripts could show that they are alike

    @property
    def is_proof(self) -> bool:
        return len(self.witnesses) > 1

    @property
    def failed_launches(self) -> int:
        return sum(not death.launched for death in self.deaths)

    def __str__(self) -> str:
        users = counted(len({death.job.user for death in self.deaths}), "user")
        if self.failed_launches == len(self.deaths):
            return f"{len(self.deaths):,} launches in a row of jobs of {users} failed on it"
        return f"{len(self.deaths):,} jobs in a row of {users} died on it at once"


def find_streaks(snapshot: Snapshot, settings: Settings) -> dict[str, Streak]:
    """Of the nodes in service."""
    if snapshot.scheduler is None or settings.repairs.black_holes == "off":
        return {}
    return dict(_Queue(snapshot, snapshot.scheduler, settings).streaks())


def _kin(job: Job) -> _Kin:
    return job.user, job.array, job.partitions


class _Queue:
    """Only jobs of one node count, since a wider one does not show where it failed."""

    def __init__(self, snapshot: Snapshot, scheduler: SchedulerView, settings: Settings) -> None:
        self._snapshot, self._scheduler, self._limits = snapshot, scheduler, settings.black_holes
        self._deaths: dict[str, list[Death]] = defaultdict(list)
        self._slowest: dict[_Kin, float] = defaultdict(float)
        self._graves: dict[_Kin, Counter[str]] = defaultdict(Counter)
        self._homes: dict[_Kin, Mapping[str, Job]] = {}
        self._broken: dict[_Kin, bool] = {}
        recent = snapshot.now - RECENT_SECONDS
        for job in [job for job in scheduler.jobs.values() if job.state == "FAILED"]:
            began, ended = job.started_at, job.ended_at
            if len(job.nodes) == 1 and began and ended and recent < began >= ended - self._limits.within:
                self._add(job.nodes[0], Death(job, job.restarts, began))
                self._slowest[_kin(job)] = max(self._slowest[_kin(job)], ended - began)
        for name, memo in snapshot.ledger.memos.get(Topic.LAUNCH_FAILURES, {}).items():
            known = Topic.LAUNCH_FAILURES.read_if_whole(memo)
            for id, run, at in known.failures if known else ():
                if id in scheduler.jobs and at > recent:
                    self._add(name, Death(scheduler.jobs[id], run, at, launched=False))

    def streaks(self) -> Iterator[tuple[str, Streak]]:
        for name, every in self._deaths.items():
            node = self._snapshot.node(name)
            if len(every) < _FEWEST_LAUNCHES or node is None or node.drain or node.power is not Power.ON:
                continue
            since = self._last_sign_of_life(node)
            deaths = [each for each in every if each.at > since and not self._is_broken(_kin(each.job))]
            deaths.sort(key=lambda each: each.at)
            unlaunched = sum(not each.launched for each in deaths)
            if len(deaths) >= self._limits.failures or unlaunched >= _FEWEST_LAUNCHES:
                yield name, self._streak(name, deaths)

    def _add(self, node: str, death: Death) -> None:
        self._deaths[node].append(death)
        self._graves[_kin(death.job)][node] += 1

    def _last_sign_of_life(self, node: Node) -> float:
        """Or the time of its boot, or of the drain that has dealt with its failures so far."""
        dealt_with = self._snapshot.memo(Topic.CONFIRMED_FAULT, node.name)
        starts = (job.started_at or 0 for job in self._scheduler.jobs_seen_on(node.name) if self._lives(job))
        return max([(node.booted_at or 0) - 1, dealt_with.at + DRAIN_SECONDS if dealt_with else 0, *starts])

    def _lives(self, job: Job) -> bool:
        if job.started_at is None or job.phase not in (Phase.RUNNING, Phase.ENDED):
            return False
        lasted = (job.ended_at or self._snapshot.now) - job.started_at
        return job.state == "COMPLETED" or lasted > 2 * self._slowest.get(_kin(job), 0) + _LIVING_SECONDS

    def _streak(self, node: str, deaths: Sequence[Death]) -> Streak:
        by_kin, witnesses, compared = defaultdict(list), set(), list[str]()
        for death in deaths:
            by_kin[_kin(death.job)].append(death)
        for kin, own in by_kin.items():
            homes = [job for name, job in self._homes_of(kin).items() if name != node]
            if len(own) < _FEWEST_OF_A_USER or not homes:
                continue
            if any(_was_queued_with(job, own) for job in homes):
                witnesses.add(kin[0])
                continue
            dead, living = [each.job for each in own[:_MOST_COMPARED]], homes[-_MOST_COMPARED:]
            compared += (job.raw_id for job in (*dead, *living) if job.has_script)
            alike = set(self._scripts(living))
            if sum(script in alike for script in self._scripts(dead)) >= _FEWEST_OF_A_USER:
                witnesses.add(kin[0])
        return Streak(deaths, frozenset(witnesses), compared)

    def _scripts(self, jobs: Sequence[Job]) -> list[str]:
        read = (self._snapshot.scripts.get(job.raw_id) for job in jobs)
        return [each.value for each in read if each and each.value]

    def _is_broken(self, kin: _Kin) -> bool:
        """True if these jobs die on more nodes than they live on, or often where others of them live."""
        if kin not in self._broken:
            graves, homes = self._graves[kin], self._homes_of(kin)
            sound = [name for name in homes if self._is_sound_for(name, homes[name])]
            failed = sum(graves[name] for name in sound)
            often = failed > _MOST_FAILING * (failed + len(self._living.get(kin, ())))
            self._broken[kin] = often or len(graves.keys() - sound) > max(len(homes), 2)
        return self._broken[kin]

    def _is_sound_for(self, name: str, latest: Job) -> bool:
        """False for a node that may have gone bad since this job began to live on it."""
        return (
            sum(each.at > (latest.started_at or 0) for each in self._deaths.get(name, ())) < _FEWEST_LAUNCHES
        )

    def _homes_of(self, kin: _Kin) -> Mapping[str, Job]:
        """For each node on which such a job lives, the latest."""
        if kin not in self._homes:
            by_start = sorted(self._living.get(kin, ()), key=lambda job: job.started_at or 0)
            self._homes[kin] = {job.nodes[0]: job for job in by_start}
        return self._homes[kin]

    @cached_property
    def _living(self) -> Mapping[_Kin, Sequence[Job]]:
        index = defaultdict(list)
        for job in self._scheduler.jobs.values():
            if len(job.nodes) == 1 and _kin(job) in self._graves and self._lives(job):
                index[_kin(job)].append(job)
        return index


def _was_queued_with(job: Job, deaths: Sequence[Death]) -> bool:
    """As a task of the same array was. An earlier job is like them only if it has their script."""
    first = min((death.job for death in deaths), key=_number)
    queued_at = min(first.submitted_at or deaths[0].at, deaths[0].at)
    return job.array is not None or _number(job) >= _number(first) or (job.started_at or 0) > queued_at


def _number(job: Job) -> int:
    return int(job.raw_id) if job.raw_id.isdecimal() else 0
