"""The evacuation of the node that we run on, with or without the scheduler."""

import logging
from collections.abc import Collection, Mapping

from nodetender.agent.evacuator import Evacuator
from nodetender.agent.last_resort import LastResort, Situation
from nodetender.agent.reporter import Reporter
from nodetender.agent.setup import Setup
from nodetender.agent.this_machine import is_another_machine
from nodetender.model.evacuations import Evacuation, Occasion, Progress
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Power
from nodetender.model.ports import SchedulerError
from nodetender.model.reports import NoticeReport
from nodetender.model.snapshot import SchedulerView

log = logging.getLogger(__name__)

_RETRY = 1.0


class OwnEvacuation:
    def __init__(self, setup: Setup, reporter: Reporter, evacuation: Evacuation, *, dry_run: bool) -> None:
        self.evacuation = evacuation  # its deadline may move, and it may be called off
        self._setup, self._reporter = setup, reporter
        self._evacuator = Evacuator(setup)
        self._last_resort = None if dry_run else LastResort(setup, evacuation)
        self._raw_ids: Mapping[str, str] = {}
        self._warned_locally: dict[str, int] = {}
        self._trouble = ""

    @property
    def cut_off(self) -> bool:
        """The scheduler and this node have not heard from each other for a while."""
        return self._last_resort is not None and self._last_resort.cut_off

    def advance(self) -> float | None:
        """The seconds until it wants to be called again, or None when nothing is left to do."""
        try:
            return self._advance(self.evacuation)
        except SchedulerError as error:
            if str(error) != self._trouble:
                log.warning("cannot evacuate through the scheduler, and will keep trying: %s", error)
            self._trouble = str(error)
            return _RETRY

    def stop(self) -> None:
        if self._last_resort:
            self._last_resort.stop()

    def _advance(self, evacuation: Evacuation) -> float | None:
        last_resort, name = self._last_resort, evacuation.node
        if last_resort:
            last_resort.asking(evacuation)
        view = self._evacuator.read([name])
        node = view.nodes.get(name)
        if node is None:
            raise SchedulerError(f"the scheduler has no node {name}; name this one with --node")
        if is_another_machine(node):
            log.info("%s is another machine now, at %s; its jobs are left alone", name, node.address)
            self.stop()
            return None
        if last_resort is None:
            self._rehearse(view)
            return None
        if node.reachable:
            last_resort.situation = self._situation(view)
        if last_resort.signalled:
            self._learn_raw_ids(view)
            self._recall_local_warnings(view, last_resort.signalled)
        pause = self._evacuator.advance([evacuation], view, self._warned_locally)
        if not evacuation.called_off and node.power is Power.ON:
            deadline = None if evacuation.occasion is Occasion.REBALANCE else evacuation.deadline
            self._reporter.set_notice(NoticeReport(evacuation.occasion, deadline, evacuation.survives))
        self._learn_raw_ids(view)
        stranded = not node.reachable and view.jobs_on(name) and not evacuation.called_off
        return _RETRY if pause is None and stranded else pause

    def _learn_raw_ids(self, view: SchedulerView) -> None:
        if {job.id for job in view.jobs_seen_on(self.evacuation.node)} - self._raw_ids.keys():
            self._raw_ids = {**self._raw_ids, **self._setup.scheduler.local_job_ids(self.evacuation.node)}

    def _recall_local_warnings(self, view: SchedulerView, signalled: Collection[str]) -> None:
        for job in view.jobs_seen_on(self.evacuation.node):
            # A job that is completing may have been requeued, and count as its next run already.
            if self._raw_ids.get(job.id) in signalled and job.phase is not Phase.COMPLETING:
                self._warned_locally.setdefault(job.leader or job.id, job.restarts)
        self._evacuator.watch(self._warned_locally)

    def _situation(self, view: SchedulerView) -> Situation:
        warned, requeued = set(), set()
        for job in view.jobs_on(self.evacuation.node):
            eviction, raw = view.evictions.get(job.leader or job.id), self._raw_ids.get(job.id)
            if eviction and raw and job.phase is Phase.COMPLETING and job.restarts == eviction.run + 1:
                requeued.add(raw)
            elif (
                eviction
                and raw
                and job.restarts == eviction.run
                and eviction.progress is not Progress.CLAIMED
            ):
                warned.add(raw)
        return Situation(self.evacuation, None, frozenset(warned), frozenset(requeued))

    def _rehearse(self, view: SchedulerView) -> None:
        if self.evacuation.called_off:
            return
        name = self.evacuation.node
        log.info("would close node %s: %s", name, self.evacuation.why)
        self._evacuator.learn_signals(view, [name])
        for job in view.jobs_on(name):
            log.info("job %s: would %s", job.id, self._evacuator.treatment(job))
