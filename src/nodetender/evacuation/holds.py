"""Holding the dependents of jobs that are signalled with no exit gate, and so may seem to end.

Jobs share dependents, and a dependent's claims are rewritten whole, so one object holds for all of them.
"""

import math
from collections.abc import Sequence

from nodetender.evacuation.run import CallSlot, Context, EvictedRun
from nodetender.evacuation.timing import AFTERMATH
from nodetender.model.calls import Hold, Release
from nodetender.model.jobs import Holder, Job, Phase
from nodetender.model.ports import OVERTAKEN, SchedulerError

MOST_HELD = 100  # each costs the scheduler two requests, and two more for its release
_RENEWAL_SECONDS = 10  # for dependents that are submitted meanwhile
_MOST_FAILURES = 5  # then the holds are left to expire


class Holds:
    def __init__(self, context: Context) -> None:
        self._context, self._slot = context, CallSlot(context, "dependents")
        self._obstacles: dict[EvictedRun, str | None] = {}
        self._keys: set[str] = set()
        self._held_at = -math.inf
        self._failures = 0

    @property
    def idle(self) -> bool:
        return not self._keys and not self._slot.busy

    def guard(self, run: EvictedRun) -> str | None:
        """Why its dependents will not be held; empty once they are, and None until that is known."""
        self._keys.add(run.evacuation.node)
        return self._obstacles.setdefault(run, None)

    def take_over(self, key: str) -> None:
        """Release, in the end, whatever an earlier process held on behalf of this node."""
        self._keys.add(key)

    def advance(self, runs: Sequence[EvictedRun]) -> None:
        """`runs` are all that are being evicted."""
        if not self._keys or not self._slot.free:
            return
        exposed = [run for run in runs if _is_exposed(run) and (run.warned or run in self._obstacles)]
        guarded = [run for run in exposed if run.job and run in self._obstacles and not self._obstacles[run]]
        renew = self._context.elapsed() - self._held_at > _RENEWAL_SECONDS
        if guarded and (renew or any(self._obstacles[run] is None for run in guarded)):
            self._slot.submit(lambda: self._hold(guarded), self._held)
        elif not exposed and all(run.finished or run.parts is not None for run in runs):
            keys = frozenset(self._keys)
            self._slot.submit(lambda: self._release(keys), self._released, self._release_failed)

    def _hold(self, runs: Sequence[EvictedRun]) -> dict[EvictedRun, str]:
        scheduler, obstacles = self._context.scheduler, dict.fromkeys(runs, "")
        found = scheduler.read_dependents([run.parts or () for run in runs], MOST_HELD)
        calls: dict[EvictedRun, list[Hold]] = {}
        chosen: set[str] = set()
        for run, dependents in sorted(zip(runs, found, strict=True), key=lambda pair: len(pair[1] or ())):
            if dependents is None or len(chosen | {job.id for job in dependents}) > MOST_HELD:
                obstacles[run] = (
                    f"its batch host has no agent, and more than {MOST_HELD} jobs would have to be held"
                )
                continue
            chosen.update(job.id for job in dependents)
            key, until = run.evacuation.node, int(run.evacuation.deadline) + AFTERMATH
            calls[run] = [Hold(job, key, until) for job in dependents if _needs_hold(job, key)]
        wanted = list(dict.fromkeys(call for each in calls.values() for call in each))
        errors = dict(zip(wanted, scheduler.perform(wanted), strict=True))
        for run, own in calls.items():
            if refused := next((call for call in own if errors[call] not in (None, OVERTAKEN)), None):
                obstacles[run] = (
                    f"job {refused.job.id} waits for it, and could not be held: {errors[refused]}"
                )
        for call in (call for call in wanted if errors[call] is None):
            self._context.log.info(
                "hold job %s: a job that it waits for is about to be cut short", call.job.id
            )
        return obstacles

    def _held(self, obstacles: dict[EvictedRun, str]) -> None:
        self._held_at = self._context.elapsed()
        self._obstacles.update((run, obstacle) for run, obstacle in obstacles.items() if not run.warned)

    def _release(self, keys: frozenset[str]) -> frozenset[str]:
        scheduler = self._context.scheduler
        calls = [Release(job, c.key) for job in scheduler.read_held() for c in job.claims if c.key in keys]
        for call, error in zip(calls, scheduler.perform(calls), strict=True):
            if error not in (None, OVERTAKEN):
                raise SchedulerError(f"could not release job {call.job.id}: {error}")
            self._context.log.info("release job %s: no job that it waits for is being cut short", call.job.id)
        return keys

    def _released(self, keys: frozenset[str]) -> None:
        self._obstacles = {
            run: None for run, obstacle in self._obstacles.items() if obstacle is None and not run.finished
        }
        self._keys = (self._keys - keys) | {run.evacuation.node for run in self._obstacles}
        self._failures = 0

    def _release_failed(self) -> None:
        self._failures += 1
        if self._failures >= _MOST_FAILURES:
            self._released(frozenset(self._keys))


def _is_exposed(run: EvictedRun) -> bool:
    """True if the run could still seem to end."""
    job = run.job
    return not run.finished and (
        job is None or (job.restarts == run.number and job.phase is not Phase.PENDING)
    )


def _needs_hold(job: Job, key: str) -> bool:
    return job.holder is None or (job.holder is Holder.US and all(claim.key != key for claim in job.claims))
