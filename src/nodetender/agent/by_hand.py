"""An evacuation that a person asks for, from any machine that can reach the scheduler."""

import getpass
import logging
import time
from collections.abc import Sequence

from nodetender import hostlists
from nodetender.agent.evacuator import Evacuator
from nodetender.agent.setup import Setup
from nodetender.errors import NodetenderError, UsageError
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Power
from nodetender.model.ports import SchedulerError
from nodetender.model.snapshot import SchedulerView

log = logging.getLogger(__name__)

_PATIENCE = 60  # beyond the deadline, for jobs that ignore TERM until the scheduler kills them
_REFUSALS = 3


class HandEvacuation:
    def __init__(self, setup: Setup, names: Sequence[str]) -> None:
        self._evacuator = Evacuator(setup)
        view = self._evacuator.read(names)
        if unknown := [name for name in names if name not in view.nodes]:
            raise UsageError(f"the scheduler has no node {hostlists.fold(unknown)}")
        self.nodes = [name for name in names if view.nodes[name].power is Power.ON]
        self.off = [name for name in names if view.nodes[name].power is not Power.ON]
        self._evacuator.learn_signals(view, self.nodes)
        self.jobs = [(job, self._evacuator.treatment(job)) for job in self._jobs_left(view)]

    def run(self, within: float) -> None:
        """Returns when the nodes are closed and empty. Raises NodetenderError if they will not be."""
        deadline, why = time.time() + within, f"by {getpass.getuser()}"
        evacuations = [
            Evacuation(name, Occasion.BY_HAND, why, deadline, survives=True) for name in self.nodes
        ]
        refusals = 0
        while True:
            overdue = time.time() > deadline + _PATIENCE
            try:
                view = self._evacuator.read(self.nodes)
                pause = self._evacuator.advance(evacuations, view, {})
            except SchedulerError as error:
                if overdue:
                    raise
                log.warning("%s; trying again", error)
                time.sleep(2)
                continue
            nodes = (view.nodes[name] for name in self.nodes if name in view.nodes)
            still_open = [n.name for n in nodes if n.power is Power.ON and not n.closure and not n.rebooting]
            refusals = refusals + 1 if still_open else 0
            if refusals > _REFUSALS:
                raise NodetenderError(
                    f"cannot close {hostlists.fold(still_open)}; run this as root or SlurmUser"
                )
            if pause is None or overdue:
                break
            time.sleep(pause)
        if left := self._jobs_left(view):
            raise NodetenderError(
                "the nodes are closed, but " + "; ".join(_why_left(job, view) for job in left)
            )

    def _jobs_left(self, view: SchedulerView) -> list[Job]:
        return list({job.id: job for name in self.nodes for job in view.jobs_on(name)}.values())


def _why_left(job: Job, view: SchedulerView) -> str:
    if any(not view.nodes[name].reachable for name in job.nodes if name in view.nodes):
        return f"job {job.id} is on a node that does not answer (set it down, and the job is requeued)"
    if job.phase is Phase.COMPLETING:
        return f"job {job.id} is still ending"
    return f"job {job.id} runs on" + ("" if job.requeueable else ": it cannot be requeued, and ignored TERM")
