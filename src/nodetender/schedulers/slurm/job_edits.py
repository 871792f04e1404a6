"""Commands on many jobs at once, which remember the calls that failed and leave those out from then on."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from nodetender.batches import batches
from nodetender.model.calls import JobCall
from nodetender.model.jobs import Job
from nodetender.model.ports import OVERTAKEN, Declined, SchedulerError
from nodetender.schedulers.slurm.tools import SlurmTools

C = TypeVar("C", bound=JobCall)

_MOST_TRIES = 80
_TRY_AGAIN = "Resource temporarily unavailable"


class JobEdits:
    def __init__(self, tools: SlurmTools, current: dict[str, Job]) -> None:
        self.tools = tools
        self.errors: dict[JobCall, str] = {}
        self._current = current

    def now(self, call: JobCall) -> Job:
        """The call's job at the last look."""
        return self._current[call.job.id]

    def sound(self, calls: Iterable[C]) -> list[C]:
        return [call for call in calls if call not in self.errors]

    def require(self, calls: Iterable[C], condition: Callable[[C, Job], object]) -> None:
        """Refuse the calls whose job is no longer as the rule saw it."""
        for call in self.sound(calls):
            if call.job.id not in self._current or not condition(call, self.now(call)):
                self.errors[call] = OVERTAKEN

    def decline(self, calls: Iterable[C], objection: Callable[[C], str | None]) -> None:
        """Refuse the calls to which there is an objection, or which could not be checked."""
        for call in self.sound(calls):
            try:
                if ground := objection(call):
                    self.errors[call] = Declined.because(ground)
            except SchedulerError as error:
                self.errors[call] = str(error)

    def annotate(self, calls: Iterable[C], rewrite: Callable[[C, str], str]) -> None:
        """Rewrite each job's AdminComment."""
        calls = self.sound(calls)
        comments: dict[str, str] = {}
        for call in calls:
            comments[call.job.id] = rewrite(call, comments.get(call.job.id, self.now(call).annotation))
        changed = [call for call in calls if comments[call.job.id] != self.now(call).annotation]
        self.update(changed, lambda call: f"admincomment={comments[call.job.id]}")
        for call in self.sound(changed):
            self._current[call.job.id] = replace(self.now(call), annotation=comments[call.job.id])

    def update(self, calls: Iterable[C], change: Callable[[C], str]) -> None:
        alike = defaultdict(list)
        for call in self.sound(calls):
            alike[change(call)].append(call)
        for setting, group in alike.items():
            for batch in batches(group):
                self._update(batch, setting)

    def command(self, calls: Iterable[JobCall], *words: str) -> None:
        """As in `scontrol release 7,8_2`."""
        for batch in batches(self.sound(calls)):
            self._run(batch, *words, _ids(batch, whole=words[0] == "requeue"))

    def cancel(self, calls: Iterable[JobCall]) -> None:
        """A job that had ended already is overtaken. Only with --verbose does scancel say so."""
        for batch in batches(self.sound(calls)):
            try:
                finished = self.tools.attempt("scancel", "--verbose", *_ids(batch, whole=True).split(","))
            except SchedulerError as error:
                self.errors.update(dict.fromkeys(batch, str(error)))
                continue
            over = set(
                re.findall(r"job id (\S+): (?:Job/step already complet|Invalid job id)", finished.stderr)
            )
            for call in batch:
                if (call.job.leader or call.job.id) in over:
                    self.errors[call] = OVERTAKEN
                elif finished.status != 0 and not over:
                    self.errors[call] = finished.complaint

    def _update(self, batch: Sequence[JobCall], setting: str) -> None:
        # 26.05 without accounting turns down four in five changes of partition, at random, with EAGAIN.
        for _ in range(_MOST_TRIES):
            for call in batch:
                self.errors.pop(call, None)
            self._run(batch, "update", f"jobid={_ids(batch)}", setting)
            batch = [call for call in batch if _TRY_AGAIN in self.errors.get(call, "")]
            if not batch:
                return

    def _run(self, batch: Sequence[JobCall], *arguments: str) -> None:
        try:
            finished = self.tools.attempt("scontrol", *arguments)
        except SchedulerError as error:
            self.errors.update(dict.fromkeys(batch, str(error)))
            return
        if finished.status != 0:
            named = set(re.findall(r"\d+(?:_\d+)?", finished.stderr))
            arrays = {each.partition("_")[0] for each in named}  # a group's tasks are named in many ways
            failed = [
                c for c in batch if c.job.id in named or (c.job.tasks and c.job.array in arrays)
            ] or batch
            self.errors.update(dict.fromkeys(failed, finished.complaint))


def not_put_off(call: JobCall, job: Job) -> bool:
    """Nobody has given the job a later start since the rule saw it."""
    return job.not_before in (None, call.job.not_before)


def _ids(batch: Sequence[JobCall], *, whole: bool = False) -> str:
    # A heterogeneous job's own id stands for all its components, and only all of them can be requeued.
    jobs = (call.job for call in batch)
    if whole:
        return ",".join(dict.fromkeys(job.leader or job.id for job in jobs))
    return ",".join(dict.fromkeys(f"{job.id}+0" if job.id == job.leader else job.id for job in jobs))
