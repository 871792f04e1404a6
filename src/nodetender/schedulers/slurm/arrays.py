"""The tasks of an array that never started. Slurm keeps them in one record, and we in a few groups.

squeue's own range for that record is seldom of use. It is cut short, at times with no sign of that; it takes
in pending tasks that have records of their own; and scontrol accepts neither its steps nor its throttle.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from nodetender.batches import batches
from nodetender.model.jobs import Job, Phase
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.garbled import GarbledField, sentence
from nodetender.schedulers.slurm.tools import SlurmTools

# The rows of one record; or the row of an array that was cancelled whole; or a garbled one.
_ROWS = re.compile(
    r"(?P<raw_id>[0-9]{1,10})_[0-9]{1,10}\n(?:(?P=raw_id)_[0-9]{1,10}\n)*+|[0-9]+_N/A\n|(?P<garbled>.*)\n"
)
_EACH_TASK = ("--noheader", "--local", "--all", "--states=all", "--array", "--Format=JobID:_,ArrayTaskID:")
_FEWEST_IN_STEPS = 5  # Slurm writes six tasks or more so, and lists all but one
_MOST_IN_A_CALL = 5000  # the kernel limits an argument to 128 KiB
_MOST_SCATTERED = 25  # in one group, so that a batch of their ids keeps within that limit too


def in_few_calls(raw_ids: Collection[str]) -> list[str]:
    """Options that name these jobs."""
    return [f"--jobs={','.join(batch)}" for batch in batches(sorted(raw_ids), _MOST_IN_A_CALL)]


def read_tasks(
    tools: SlurmTools, arrays: Collection[str], *filters: str
) -> tuple[dict[str, Sequence[int]], list[Job]]:
    """The tasks in each record of these arrays, by its raw id; and an unknown job for each garbled row."""
    tasks: dict[str, Sequence[int]] = {}
    unreadable = []

    def add(rows: str) -> None:
        for found in _ROWS.finditer(rows):
            if raw_id := found["raw_id"]:
                numbers = _numbers(found[0], f"{raw_id}_")
                tasks[raw_id] = sorted({*tasks[raw_id], *numbers}) if raw_id in tasks else numbers
            elif found["garbled"]:
                why = sentence("job", None, GarbledField("id", found["garbled"]))
                unreadable.append(Job("", Phase.UNKNOWN, "PENDING", garbled=why))

    for named in in_few_calls(arrays):
        finished = tools.attempt("squeue", *_EACH_TASK, *filters, named)
        if finished.status != 0 and "Invalid job id" not in finished.stderr:
            raise SchedulerError(f"squeue failed: {finished.complaint}")
        if finished.stdout.rpartition("\n")[2]:
            raise SchedulerError("squeue was cut short in the tasks of an array")
        add(finished.stdout)
    # Where a record's tasks come in steps, `--array` leaves the last one out unless it is named. The name is
    # a guess, so its failure does not count.
    guesses = [f"{id}_{task}" for id, numbers in tasks.items() if (task := _next_step(numbers))]
    for named in in_few_calls(guesses):
        add(tools.attempt("squeue", *_EACH_TASK, *filters, named).stdout)
    return tasks, unreadable


def _next_step(tasks: Sequence[int]) -> int | None:
    step = tasks[1] - tasks[0] if len(tasks) >= _FEWEST_IN_STEPS else 0
    return tasks[-1] + step if step > 1 and tasks[-1] - tasks[0] == step * (len(tasks) - 1) else None


def _numbers(rows: str, prefix: str) -> Sequence[int]:
    """They ascend, so the count tells whether any is left out."""
    first, last = int(rows[len(prefix) : rows.index("\n")]), int(rows[rows.rindex("_") + 1 :])
    if last - first + 1 == rows.count("\n"):
        return range(first, last + 1)
    return list(map(int, rows.replace(prefix, "").split()))


class TaskGroups:
    """Makes a job of each group, with an id that scontrol accepts. Those that stay the same are reused."""

    def __init__(self) -> None:
        self._made: dict[Job, dict[Sequence[int], Job]] = {}

    def of(self, arrays: Mapping[Job, Sequence[int]]) -> dict[str, list[Job]]:
        """From each array's row and its tasks. By the row's id, and in the order of the tasks."""
        before, self._made = self._made, {}
        for row, tasks in arrays.items():
            alike = replace(row, tasks=())
            known = before.get(alike, {})
            self._made[alike] = {group: known.get(group) or _job(row, group) for group in _groups(tasks)}
        return {row.id: list(reversed(made.values())) for row, made in self._made.items()}


def _groups(tasks: Sequence[int]) -> Iterator[Sequence[int]]:
    """From the last backwards, so that only the first group changes as tasks start."""
    end = len(tasks)
    while end:
        start = max(end - _MOST_SCATTERED, 0)
        offset = tasks[end - 1] - (end - 1)
        if tasks[start] - start == offset:
            start = bisect_left(range(start), offset, key=lambda place: tasks[place] - place)
            yield range(tasks[start], tasks[end - 1] + 1)
        else:
            yield tuple(tasks[start:end])
        end = start


def _job(row: Job, tasks: Sequence[int]) -> Job:
    if len(tasks) == 1:
        return row.task(tasks[0])
    listed = f"{tasks[0]}-{tasks[-1]}" if isinstance(tasks, range) else ",".join(map(str, tasks))
    return replace(row, id=f"{row.array}_[{listed}]", tasks=tasks)
