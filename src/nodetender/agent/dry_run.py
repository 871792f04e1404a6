"""Saying what an evacuation would do to each job, before it does or in place of it."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from nodetender.agent.config import AgentConfig
from nodetender.agent.own_node import OwnNode
from nodetender.evacuation.timing import ends_in_time
from nodetender.evacuation.warnings import has_exit_gate, why_not_ungated
from nodetender.model.evacuations import Declarations, Evacuation
from nodetender.model.jobs import Job, Phase
from nodetender.model.ports import SchedulerError
from nodetender.model.snapshot import SchedulerView

log = logging.getLogger(__name__)

_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class JobPlan:
    job: Job
    words: str
    lacks_signal: bool = False  # the words say that it will not get the one that it asked for


def plan_evacuation(
    config: AgentConfig, view: SchedulerView, nodes: Collection[str], evacuation: Evacuation, own: str | None
) -> list[JobPlan]:
    """`own` is the node on which this process can close gates itself."""
    here = (view.leader_of(part) for name in nodes for part in view.jobs_on(name))

    def treat(job: Job) -> JobPlan:
        if job.phase is Phase.COMPLETING or ends_in_time(job, evacuation):
            return JobPlan(job, "leave it to finish: it ends in time")
        end = "requeue it" if job.requeueable else "cancel it, since it cannot be requeued"
        declared, host = Declarations(), None
        with suppress(SchedulerError):  # it is asked again
            declared = config.scheduler.declarations(job.raw_id, config.default_signal)
            if declared.signal and job.batch_host and job.has_script:
                host = view.nodes.get(job.batch_host) or config.scheduler.read_node_state(job.batch_host)
        if declared.signal is None:
            return JobPlan(job, end)
        if has_exit_gate(host) or (own and (job.batch_host == own if job.has_script else own in job.nodes)):
            return JobPlan(job, f"send it {declared.signal}, then {end}")
        if why := why_not_ungated(job, declared):
            return JobPlan(job, f"{end}; it gets no {declared.signal}: {why}", lacks_signal=True)
        aside = f"with no agent on {job.batch_host}, it may show as COMPLETED for a moment"
        return JobPlan(job, f"send it {declared.signal}, then {end}; {aside}")

    with ThreadPoolExecutor(_AT_ONCE) as workers:
        return list(workers.map(treat, dict.fromkeys(here)))


def rehearse(config: AgentConfig, own: OwnNode, evacuation: Evacuation) -> None:
    """Raises NodetenderError."""
    name = own.read().name
    view = config.scheduler.read_some([name])
    log.info("would close node %s: %s", name, evacuation.why)
    for each in plan_evacuation(config, view, [name], evacuation, name):
        log.info("job %s: would %s", each.job.id, each.words)
