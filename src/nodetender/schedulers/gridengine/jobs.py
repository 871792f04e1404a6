"""The jobs that Grid Engine lists, from `qstat -f`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from xml.etree.ElementTree import Element

from nodetender.model.ports import SchedulerError
from nodetender.schedulers.gridengine.tools import GridTools, parse_xml


@dataclass(frozen=True, slots=True)
class Entry:
    """A job, or one task of an array. An array's tasks that have never run share one entry."""

    number: str
    task: str | None
    user: str
    states: str  # Grid Engine's letters, as in "hRq"
    queues: tuple[str, ...]  # those it holds, each as QUEUE@HOST, its master's first
    at: float | None  # when it started, or else was submitted or rescheduled

    @property
    def id(self) -> str:
        return f"{self.number}.{self.task}" if self.task else self.number

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(queue.partition("@")[2] for queue in self.queues))

    @property
    def rescheduled(self) -> bool:
        return "R" in self.states

    @property
    def deleted(self) -> bool:
        return "d" in self.states


def read_entries(tools: GridTools) -> dict[str, Entry]:
    # "-u" and "-s" override what a site has made qstat's defaults.
    return parse_entries(tools.run("qstat", "-xml", "-f", "-u", "*", "-s", "a"))


def parse_entries(output: str) -> dict[str, Entry]:
    document = parse_xml(output, "qstat", "job_info")
    rows = [(row, row.findtext("queue_name")) for row in document.findall("*/job_list")]
    for queue in document.iter("Queue-List"):
        rows += [(row, queue.findtext("name")) for row in queue.findall("job_list")]
    rows.sort(key=lambda pair: pair[0].findtext("master") == "SLAVE")
    entries: dict[str, Entry] = {}
    for row, place in rows:
        for entry in _entries(row, place):
            if earlier := entries.get(entry.id):  # a parallel job has a row in each of its queues
                entry = replace(earlier, queues=tuple(dict.fromkeys(earlier.queues + entry.queues)))
            entries[entry.id] = entry
    return entries


def _entries(row: Element, queue: str | None) -> Iterator[Entry]:
    number, states, tasks = (row.findtext(tag) or "" for tag in ("JB_job_number", "state", "tasks"))
    if not number.isdigit() or not states:
        raise SchedulerError("qstat listed a job without a number or a state")
    at = _moment(row.findtext("JAT_start_time") or row.findtext("JB_submission_time"))
    entry = Entry(number, None, row.findtext("JB_owner") or "", states, (queue,) if queue else (), at)
    if not tasks or not (queue or entry.rescheduled):
        yield entry
        return
    for first, last, step in re.findall(r"(\d+)(?:-(\d+):(\d+))?", tasks):
        for task in range(int(first), int(last or first) + 1, int(step or 1) or 1):
            yield replace(entry, task=str(task))


def _moment(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat(text or "").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
