"""An evacuation that a person asks for, from any machine that can reach the scheduler."""

import getpass
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from nodetender import hostlists
from nodetender.agent.config import AgentConfig
from nodetender.agent.dry_run import plan_evacuation
from nodetender.agent.evacuator import Gatekeeper, context_for
from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.own_node import OwnNode, find_slurmd
from nodetender.errors import NodetenderError, UsageError
from nodetender.evacuation import nodes
from nodetender.evacuation.evacuator import TICK
from nodetender.evacuation.holds import Holds
from nodetender.evacuation.job_eviction import JobEviction
from nodetender.evacuation.marks import awaits_rerun
from nodetender.evacuation.run import CallSlot
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Power
from nodetender.model.ports import OVERTAKEN
from nodetender.model.snapshot import SchedulerView
from nodetender.threads import Threads

_PATIENCE = 60  # beyond the deadline, for jobs that ignore TERM until the scheduler kills them
_TRIES = 3
_POLL = 0.5
_MOST_CALLS = 32  # at once
_MOST_POLLED = 16  # more jobs than this are read together


class HandEvacuation:
    def __init__(self, config: AgentConfig, names: Sequence[str], within: float) -> None:
        self._config, self._within = config, within
        self._view = view = config.scheduler.read_some(names)
        if unknown := [name for name in names if name not in view.nodes]:
            raise UsageError(f"the scheduler has no node {hostlists.fold(unknown)}")
        self.nodes = [name for name in names if view.nodes[name].power is Power.ON]
        self.off = [name for name in names if view.nodes[name].power is not Power.ON]
        self._own = _own_name(config)
        self._own = self._own if self._own in self.nodes else None
        self.jobs = plan_evacuation(config, view, self.nodes, self._evacuation(), self._own)
        self._evictions: dict[str, JobEviction] = {}
        self._listed_at = -math.inf

    def run(self) -> None:
        """Returns when the nodes are drained and empty. Raises NodetenderError if a job fell short."""
        evacuation = self._evacuation()
        self._drain_nodes(evacuation)
        gatekeeper = Gatekeeper(self._config, self._own)
        with closing(Threads()) as threads:
            self._move_jobs(evacuation, threads, StepDaemons(gatekeeper.start))
        if not any(each.local and each.local.has_gate for each in self._evictions.values()):
            gatekeeper.dismiss()
        if shortfalls := list(self._shortfalls()):
            raise NodetenderError("the nodes are drained, but " + "; ".join(shortfalls))

    def _evacuation(self) -> Evacuation:
        return Evacuation(
            "", Occasion.BY_HAND, f"by {getpass.getuser()}", time.time() + self._within, survives=True
        )

    def _drain_nodes(self, evacuation: Evacuation) -> None:
        scheduler = self._config.scheduler
        for tried in range(_TRIES + 1):
            self._view = scheduler.read_some(self.nodes)
            calls = [
                call for node in self._view.nodes.values() if (call := nodes.drain_call(node, evacuation))
            ]
            if not calls:
                return
            errors = [error for error in scheduler.perform(calls) if error not in (None, OVERTAKEN)]
            if errors and tried == _TRIES:
                undrained = hostlists.fold(call.node.name for call in calls)
                raise NodetenderError(f"cannot drain {undrained}: {errors[0]}; run this as root or SlurmUser")

    def _move_jobs(self, evacuation: Evacuation, threads: Threads, machine: StepDaemons) -> None:
        context = context_for(self._config, threads)
        holds, listing = Holds(context), CallSlot(context, "the nodes' jobs")
        for name in self.nodes:
            holds.take_over(name)  # from an `evacuate` that was interrupted
        busy_at = time.monotonic()
        while time.time() < evacuation.deadline + _PATIENCE:
            for name, job in self._untracked():
                here = machine if name == self._own else None
                eviction = JobEviction(context, holds, job.raw_id, replace(evacuation, node=name), here)
                eviction.run.warned = awaits_rerun(self._view, job)
                self._evictions[job.raw_id] = eviction
            active = [each for each in self._evictions.values() if not each.run.finished]
            self._advance(active)
            holds.advance([each.run for each in self._evictions.values()])
            if any(self._is_within_reach(each.run.evacuation.node) or each.run.over for each in active):
                busy_at = time.monotonic()
            elif holds.idle and self._listed_at > busy_at and not self._is_anything_ending():
                return
            if listing.free and time.monotonic() - self._listed_at > _POLL:
                self._list(listing, active)
            threads.wait(TICK)

    def _advance(self, active: Sequence[JobEviction]) -> None:
        calls = sum(each.run.slot.busy for each in active)
        for eviction in active:
            eviction.polls, name = len(active) <= _MOST_POLLED, eviction.run.evacuation.node
            if eviction.run.slot.busy or calls < _MOST_CALLS:
                calls -= eviction.run.slot.busy
                eviction.advance(name if self._is_within_reach(name) else None)
                calls += eviction.run.slot.busy

    def _list(self, listing: CallSlot, active: Sequence[JobEviction]) -> None:
        began, unpolled = time.monotonic(), [each.run for each in active if not each.polls and each.run.job]
        ids = [run.name for run in unpolled]

        def listed(view: SchedulerView) -> None:
            self._view, self._listed_at = view, began
            for run in unpolled:
                # Its own last read or call may be the later one.
                if not run.slot.busy and max([run.read_at, *run.made.values()]) < began:
                    job = view.jobs.get(run.name)
                    run.observe(
                        sorted(view.components_of(job), key=lambda part: part is not job) if job else ()
                    )

        listing.submit(lambda: self._config.scheduler.read_some(self.nodes, ids), listed)

    def _untracked(self) -> Iterator[tuple[str, Job]]:
        view = self._view
        for name in sorted(self.nodes, key=lambda name: name != self._own):
            for part in view.jobs_seen_on(name):
                job = view.leader_of(part)
                if job.raw_id not in self._evictions and (part.holds_nodes or awaits_rerun(view, job)):
                    yield name, job

    def _is_within_reach(self, name: str) -> bool:
        """True if the node answers. A job requeued from a dead one hangs, and on 22.05 is wedged for good."""
        node = self._view.nodes.get(name)
        return node is not None and node.understood and node.reachable and not node.down

    def _is_anything_ending(self) -> bool:
        reachable = filter(self._is_within_reach, self.nodes)
        return any(job.phase is Phase.COMPLETING for name in reachable for job in self._view.jobs_on(name))

    def _shortfalls(self) -> Iterator[str]:
        left = {job.id: job for name in self.nodes for job in self._view.jobs_on(name)}
        yield from (_why_left(job, self._view) for job in left.values())
        foretold = {each.job.raw_id for each in self.jobs if each.lacks_signal}
        for eviction in self._evictions.values():
            run, job = eviction.run, eviction.run.job
            if run.unwarned and run.declared and run.raw_id not in foretold:
                yield f"job {run.name} did not get its {run.declared.signal}: {run.unwarned}"
            if eviction.lost:
                yield f"job {run.name} ended on its signal and could not be requeued; submit it again"
            elif job and job.held and eviction.touched:
                yield f"job {run.name} is held since its requeue"


def _own_name(config: AgentConfig) -> str | None:
    """This machine's node, if gates can be closed here."""
    with suppress(NodetenderError):
        return OwnNode(config.scheduler).read().name if StepDaemons.privileged and find_slurmd() else None
    return None


def _why_left(job: Job, view: SchedulerView) -> str:
    if any(not view.nodes[name].reachable for name in job.nodes if name in view.nodes):
        return f"job {job.id} is on a node that does not answer (set it down, and the job is requeued)"
    if job.phase is Phase.COMPLETING:
        return f"job {job.id} is still ending"
    return f"job {job.id} runs on"
