"""All of a scheduler's jobs, by id."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from nodetender.model.jobs import Job


class JobsById(dict[str, Job]):
    """A task that is listed only in a group is found by its own id too. Not to be changed once it is made."""

    def __missing__(self, id: str) -> Job:
        if task := self._task(id):
            return task
        raise KeyError(id)

    def __contains__(self, id: object) -> bool:
        return super().__contains__(id) or self._task(id) is not None

    def get(self, id: str, default: Any = None, /) -> Any:
        return super().get(id) or self._task(id) or default

    def _task(self, id: object) -> Job | None:
        array, _, number = str(id).partition("_")
        if not number.isdecimal() or len(number) > 10 or not (groups := self._groups.get(array)):
            return None
        group = groups[bisect_right(groups, int(number), key=lambda job: job.tasks[0]) - 1]
        return group.task(int(number)) if int(number) in group.tasks else None

    @cached_property
    def _groups(self) -> Mapping[str | None, Sequence[Job]]:
        index = defaultdict(list)
        for job in sorted((job for job in self.values() if job.tasks), key=lambda job: job.tasks[0]):
            index[job.array].append(job)
        return index
