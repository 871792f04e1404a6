"""Facts about a few jobs that one listing cannot give. Losing them at a restart only makes us do less."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from nodetender.model.jobs import Job, PastRun, Phase, Stall
from nodetender.schedulers.slurm.job_needs import read_needs
from nodetender.schedulers.slurm.partitions import misfit_in, read_partitions
from nodetender.schedulers.slurm.tools import SlurmTools

_JUDGED_IN_A_READ = 50
_JUDGING_SECONDS = 2
_VERDICT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class _Verdict:
    about: tuple[int, tuple[str, ...]]  # the run and the partitions
    at: float
    misfit: str | None


class JobMemory:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._listed: Mapping[str, Job] = {}
        self._runs: dict[str, tuple[int, PastRun]] = {}
        self._requeued: dict[str, Job] = {}  # with `past_run`
        self._stalled: dict[str, Job] = {}
        self._verdicts: dict[str, _Verdict] = {}

    def recall(self, jobs: Mapping[str, Job]) -> dict[str, Job]:
        """From a listing of all jobs: those that have a `past_run` or a `misfit`, with that filled in."""
        before, self._listed = self._listed, jobs
        for id in before.keys() - jobs.keys():
            for facts in (self._runs, self._requeued, self._stalled):
                facts.pop(id, None)
        for job in [job for id, job in jobs.items() if before.get(id) is not job]:
            self._follow(job)
        return self._requeued | self._judge()

    def _follow(self, job: Job) -> None:
        """Slurm forgets where a job ran as soon as it is pending again."""
        self._requeued.pop(job.id, None)
        self._stalled.pop(job.id, None)
        if job.phase in (Phase.RUNNING, Phase.CONFIGURING):
            started_at = job.started_at if job.phase is Phase.RUNNING else None
            self._runs[job.id] = (job.restarts, PastRun(job.nodes, started_at))
        elif job.phase is Phase.ENDED:
            self._runs.pop(job.id, None)
        elif (known := self._runs.get(job.id)) and known[0] == job.restarts - 1:
            self._requeued[job.id] = job = replace(job, past_run=known[1])
        if job.stall is Stall.UNPLACEABLE and job.restarts:
            self._stalled[job.id] = job

    def _judge(self) -> dict[str, Job]:
        """Whether any node could run a requeued job in BadConstraints. It takes two calls for each job."""
        jobs, stalled = self._stalled, self._stalled.values()
        began = self._tools.elapsed()
        verdicts = {
            job.id: verdict
            for job in stalled
            if (verdict := self._verdicts.get(job.id)) and verdict.about == (job.restarts, job.partitions)
        }
        due = [job for job in stalled if job.id not in verdicts]
        due += [jobs[id] for id, verdict in verdicts.items() if began - verdict.at > _VERDICT_SECONDS]
        partitions = cache(lambda: read_partitions(self._tools))
        for job in due[:_JUDGED_IN_A_READ]:
            try:
                misfit = misfit_in(partitions(), job.partitions, read_needs(self._tools, job.id)) or ""
            except Exception:
                misfit = None  # one job's odd request must not cost us the whole listing
            verdicts[job.id] = _Verdict((job.restarts, job.partitions), self._tools.elapsed(), misfit)
            if self._tools.elapsed() - began > _JUDGING_SECONDS:
                break
        self._verdicts = verdicts
        return {id: replace(jobs[id], misfit=verdict.misfit) for id, verdict in verdicts.items()}
