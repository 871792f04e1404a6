"""Jobs, from `squeue`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from nodetender.model.jobs import Job, PastRun, Phase, Stall, dependents_of
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.garbled import is_nameless, nameless_id
from nodetender.schedulers.slurm.arrays import TaskGroups, in_few_calls, read_tasks
from nodetender.schedulers.slurm.job_records import DETAILS, FIELDS, SEVERAL_TASKS, parse_job
from nodetender.schedulers.slurm.placement import misfit_in, read_needs, read_partitions
from nodetender.schedulers.slurm.tools import SlurmTools, new_fence
from nodetender.text import printable

_MOST_NAMED = 2000  # beyond this, listing them all is quicker
_CHECK_SECONDS = 60  # each command parses slurm.conf, which takes 0.4 s if that has 10,000 lines
_COMPARISONS_IN_A_ROW = 200  # squeue compares so many ids with `--jobs` in the time that it prints one row

_JUDGED_IN_A_READ = 50
_JUDGING_SECONDS = 2
_VERDICT_SECONDS = 60


class JobReader:
    """Reads jobs again and again. Most print just as they did last time, and are not parsed anew."""

    def __init__(self, tools: SlurmTools, *, details: bool = False) -> None:
        self._tools = tools
        self._names = (*DETAILS, *FIELDS) if details else FIELDS
        self._fence = new_fence()  # stands in for each call's own, which `ps` shows to anybody
        self._groups = TaskGroups()
        self._known: dict[str, Job] = {}  # by record, from the last read
        self._parsed: dict[str, Job] = {}  # likewise, from this one
        self._requeue_delay, self._now = 0, 0.0
        self._checked: dict[str, Sequence[int]] = {}  # by array: tasks that were all in one record
        self._period = 0.0  # in which that was seen

    def check_arrays_again(self) -> None:
        """After a change, which may have given a task a record of its own."""
        self._checked = {}

    def read(self, requeue_delay: int, *filters: str, each_task: bool = False) -> dict[str, Job]:
        """Jobs that have ended stay listed for MinJobAge, which is how we learn their exit codes.

        Without `each_task`, an array's tasks that never started come in groups, such as "7_[3-100]".
        """
        self._known = self._parsed if requeue_delay == self._requeue_delay else {}
        self._parsed, self._requeue_delay = {}, requeue_delay
        jobs = self._parse(self._records(*["--array"] * each_task, *filters))
        if arrays := {str(job.array): job for job in jobs if job.id.endswith(SEVERAL_TASKS)}:
            jobs = self._with_tasks(jobs, arrays, [each for each in filters if each.startswith("--states=")])
        return _by_id(jobs)

    def _with_tasks(self, jobs: Sequence[Job], arrays: dict[str, Job], states: Sequence[str]) -> list[Job]:
        """squeue shows an array's pending tasks in one row, even those that are requeued, held or changed."""
        period = self._tools.elapsed() // _CHECK_SECONDS
        checked = self._checked if period == self._period else {}
        plain = {id: row.tasks for id, row in arrays.items() if _is_one_record(row.tasks, checked.get(id))}
        tasks, unreadable = read_tasks(self._tools, arrays.keys() - plain.keys(), *states)
        agreed = {id: row.tasks for id, row in arrays.items() if row.tasks == tasks.get(id)}
        self._checked = {id: each for id, each in (plain | agreed).items() if each[-1] - each[0] < len(each)}
        self._period = period
        groups = self._groups.of({row: plain.get(id) or tasks.get(id, ()) for id, row in arrays.items()})
        listed = [each for job in jobs for each in groups.get(job.id, (job,))]
        hidden = tasks.keys() - arrays.keys() - {job.raw_id for job in jobs if job.array}
        rows = sum(map(len, tasks.values()))
        if len(hidden) * (len(jobs) + len(hidden)) <= _COMPARISONS_IN_A_ROW * rows:
            records = [each for named in in_few_calls(hidden) for each in self._records(named)]
        else:
            place = self._names.index("JobID")
            every = (each for named in in_few_calls(arrays) for each in self._records("--array", named))
            records = [
                each for each in every if not hidden.isdisjoint(each.split("|", place + 1)[place:][:1])
            ]
        return [*listed, *self._parse(records), *unreadable]

    def _records(self, *options: str) -> list[str]:
        # AdminComment and Account may hold anything, so each ends at a fence that it cannot contain.
        fence = new_fence()
        layout = (
            ",".join(f"{field}:|" for field in self._names)
            + f"{fence}=,admin_comment:{fence}+,Account:{fence}"
        )
        finished = self._tools.attempt(
            "squeue", "--noheader", "--local", "--all", "--states=all", f"--Format={layout}", *options
        )
        if finished.status == 0:
            return _split(finished.stdout.replace(fence, self._fence), self._fence)
        if options and "Invalid job id" in finished.stderr:  # the one job that was asked for is forgotten
            return []
        raise SchedulerError(f"squeue failed: {finished.complaint}")

    def _parse(self, records: Sequence[str]) -> list[Job]:
        """Of a job's facts, only those that follow from `not_before` change with the time."""
        now = self._tools.now()
        if now < self._now:
            self._known = {}
        self._now = now
        jobs = [
            job
            if job and (job.not_before is None or job.not_before > now)
            else parse_job(record, self._fence, self._requeue_delay, now, self._names)
            for record, job in zip(records, map(self._known.get, records), strict=True)
        ]
        self._parsed.update(zip(records, jobs, strict=True))
        return jobs


def read_jobs(
    tools: SlurmTools, requeue_delay: int, *filters: str, each_task: bool = True, details: bool = False
) -> dict[str, Job]:
    """One `JobReader.read`."""
    return JobReader(tools, details=details).read(requeue_delay, *filters, each_task=each_task)


def read_named_jobs(
    tools: SlurmTools, requeue_delay: int, ids: Collection[str], *, details: bool = False
) -> dict[str, Job]:
    """At least these jobs, as far as Slurm still knows them. A group that has lost a task has a new id."""
    arrays = {id.partition("_")[0] for id in ids if "[" in id}
    single = [id for id in ids if "[" not in id and not is_nameless(id)]
    jobs: dict[str, Job] = {}
    for wanted, each_task in ((sorted(arrays), False), (single, True)):
        if wanted:
            named = [f"--jobs={','.join(wanted)}"] if len(wanted) <= _MOST_NAMED else []
            jobs |= read_jobs(tools, requeue_delay, *named, each_task=each_task, details=details)
    return jobs


def parse_jobs(output: str, fence: str, requeue_delay: int, now: float) -> dict[str, Job]:
    return _by_id([parse_job(record, fence, requeue_delay, now) for record in _split(output, fence)])


def _is_one_record(tasks: Sequence[int], checked: Sequence[int] | None) -> bool:
    """Whether a row's range needs no check. squeue never writes one in steps that takes in other records.

    A range that has only shrunk since its check hides no task that was seen to run. At worst, a task that
    somebody changed shows as its group does until the next check, and every call looks again first.
    """
    if len(tasks) < 2:
        return False
    return tasks[1] - tasks[0] > 1 or (checked is not None and tasks[0] in checked and tasks[-1] in checked)


def _split(output: str, fence: str) -> list[str]:
    *records, rest = output.split(f"{fence}\n")
    if rest.strip():
        raise SchedulerError(f"squeue was cut short at: {printable(rest, 120)}")
    return records


def _by_id(jobs: Collection[Job]) -> dict[str, Job]:
    listed = {job.id: job for job in jobs}
    if listed.pop("", None):
        for number, job in enumerate((job for job in jobs if not job.id), 1):
            listed[nameless_id(number)] = replace(job, id=nameless_id(number))
    return listed


# A few jobs, for those who should not parse a whole queue.
#
# squeue fetches every job from slurmctld unless it is given exactly one. With `--array` it then prints a line
# for each task that has yet to start.


def read_components(tools: SlurmTools, requeue_delay: int, raw_id: str) -> list[Job]:
    """The first component of a heterogeneous job lists the others, and an array's last task its siblings."""
    listed = read_jobs(tools, requeue_delay, f"--jobs={raw_id}", each_task=False, details=True).values()
    job = next((each for each in listed if each.raw_id == raw_id), None)
    if job is None and (unreadable := next((each for each in listed if not each.raw_id), None)):
        raise SchedulerError(unreadable.garbled)  # it is not forgotten
    if job is None or job.leader is None:
        return [job] if job else []
    if job.leader != raw_id:
        return read_components(tools, requeue_delay, job.leader)
    return sorted(listed, key=lambda part: part is not job)


def read_again(tools: SlurmTools, jobs: Sequence[Job]) -> dict[str, Job]:
    """At least these jobs, as they are now. One that cannot be understood is left out, and so left alone."""
    ids, job = {job.id for job in jobs}, jobs[0]
    if len(ids) == 1 and job.array and job.raw_id and (job.nodes or job.restarts):
        listed = read_jobs(tools, 0, f"--jobs={job.raw_id}", each_task=False)  # "7_3" would fetch all of 7
    else:
        listed = read_named_jobs(tools, 0, ids)
    return {id: each for id, each in listed.items() if not each.garbled}


def read_on(
    tools: SlurmTools, requeue_delay: int, nodes: Collection[str], ids: Collection[str]
) -> dict[str, Job]:
    """The jobs on these nodes, and these jobs. squeue's filters narrow each other, so each takes a call."""
    named = ["--nodelist=" + ",".join(nodes)] if len(nodes) <= _MOST_NAMED else []
    # In this order, a job that is requeued meanwhile is found by the later call.
    jobs = read_jobs(tools, requeue_delay, *named, each_task=False, details=True) if nodes else {}
    # Naming a heterogeneous job lists all its components.
    leaders = {job.leader for job in jobs.values() if job.leader and job.nodes}
    if missing := sorted({*ids} - jobs.keys() | leaders):
        jobs |= read_named_jobs(tools, requeue_delay, missing, details=True)
    return jobs


def read_pending(tools: SlurmTools) -> Collection[Job]:
    return read_jobs(tools, 0, "--states=PENDING", each_task=False).values()


def read_dependents(
    tools: SlurmTools, jobs: Sequence[Job], pending: Collection[Job], most: int
) -> list[Job] | None:
    dependents = dependents_of(jobs, pending)
    if sum(job.size for job in dependents) > most:
        return None
    return [each for job in dependents for each in ([*map(job.task, job.tasks)] or [job])]


# Facts about a few jobs that one listing cannot give. Losing them at a restart only makes us do less.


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
