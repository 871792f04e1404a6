"""Jobs, from `squeue`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nodetender.model.jobs import Job
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.garbled import is_nameless, nameless_id
from nodetender.schedulers.slurm.arrays import TaskGroups, in_few_calls, read_tasks
from nodetender.schedulers.slurm.job_records import DETAILS, FIELDS, SEVERAL_TASKS, parse_job
from nodetender.schedulers.slurm.tools import SlurmTools, new_fence
from nodetender.text import printable

_MOST_NAMED = 2000  # beyond this, listing them all is quicker
_CHECK_SECONDS = 60  # each command parses slurm.conf, which takes 0.4 s if that has 10,000 lines
_COMPARISONS_IN_A_ROW = 200  # squeue compares so many ids with `--jobs` in the time that it prints one row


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
        # A site's own tools may put anything into AdminComment, so it ends at a fence that it cannot contain.
        fence = new_fence()
        layout = ",".join(f"{field}:|" for field in self._names) + f"{fence}=,admin_comment:{fence}"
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
