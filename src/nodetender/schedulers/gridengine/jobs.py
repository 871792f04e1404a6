"""The jobs that Grid Engine lists, from `qstat -f`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from xml.etree.ElementTree import Element

from nodetender.batches import batches
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.garbled import GarbledField, is_nameless, nameless_id, sentence
from nodetender.schedulers.gridengine.tools import (
    MALFORMED,
    GridTools,
    is_host,
    is_number,
    is_whole,
    parse_records,
    parse_xml,
)
from nodetender.text import printable

JOB_STATES = frozenset("dEhqrRsStTw")
_TASKS = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}):([1-9][0-9]{0,9}))?")
_MOST_TASKS = 1_000_000  # in one row, of those that have run
_KEPT = ("JB_job_number", "JB_owner", "queue_name", "tasks")  # of a row that is not XML

_ROOT = "detailed_job_info"
_UNKNOWN_JOBS = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?<unknown_jobs")
_INTERACTIVE = 2 | 4 | 8 | 16  # in JB_type: qsh, qlogin, qrsh and qrlogin
_RERUN = {"1": True, "2": False}  # JB_restart; without -r, its queue decides


@dataclass(frozen=True, slots=True)
class Entry:
    """A job, or one task of an array. An array's tasks that have never run share one entry."""

    number: str
    task: str | None
    user: str
    states: str  # Grid Engine's letters, as in "hRq"
    queues: tuple[str, ...]  # those it holds, each as QUEUE@HOST, its master's first
    at: float | None  # when it started, or else was submitted or rescheduled
    garbled: str = ""  # why its row could not be understood. Its states are then "?"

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


def read_entries(tools: GridTools, *, nameless: bool = False) -> dict[str, Entry]:
    """Rows without an id come only if asked for: a command would take the stand-in for a job's name."""
    # "-u" and "-s" override what a site has made qstat's defaults.
    entries = parse_entries(tools.run("qstat", "-xml", "-f", "-u", "*", "-s", "a"))
    return entries if nameless else {id: entry for id, entry in entries.items() if not is_nameless(id)}


def parse_entries(output: str) -> dict[str, Entry]:
    document = parse_records(output, "qstat", "job_info", "job_list", _KEPT)
    rows = [(row, row.findtext("queue_name")) for row in document.findall("*/job_list")]
    for queue in document.iter("Queue-List"):
        rows += [(row, queue.findtext("name") or "?") for row in queue.findall("job_list")]
    rows.sort(key=lambda pair: pair[0].findtext("master") == "SLAVE")
    entries: dict[str, Entry] = {}
    nameless = (nameless_id(number) for number in count(1))
    for row, place in rows:
        try:
            found = _entries(row, place)
        except Exception as error:
            found = [_unknown_entry(row, place, error, nameless)]
        for entry in found:
            if earlier := entries.get(entry.id):  # a parallel job has a row in each of its queues
                queues = tuple(dict.fromkeys(earlier.queues + entry.queues))
                entry = replace(entry if entry.garbled else earlier, queues=queues)
            entries[entry.id] = entry
    return entries


def _entries(row: Element, queue: str | None) -> list[Entry]:
    number, states, tasks, user = (
        row.findtext(tag) or "" for tag in ("JB_job_number", "state", "tasks", "JB_owner")
    )
    if row.get(MALFORMED):
        raise GarbledField("well-formed XML", None)
    if not is_number(number):
        raise GarbledField("JB_job_number", number)
    if not states or not JOB_STATES.issuperset(states):
        raise GarbledField("state", states)
    if not user.isprintable():
        raise GarbledField("JB_owner", user)
    if queue and not _is_queue(queue):
        raise GarbledField("queue", queue)
    entry = Entry(number, None, user, states, (queue,) if queue else (), _moment(row))
    if not tasks or not (queue or entry.rescheduled):
        return [entry]
    return [replace(entry, task=str(task)) for each in _task_ranges(tasks) for task in each]


def _unknown_entry(row: Element, queue: str | None, error: Exception, nameless: Iterator[str]) -> Entry:
    number, task, user = (row.findtext(tag) or "" for tag in ("JB_job_number", "tasks", "JB_owner"))
    said = sentence("job", number if is_number(number) else None, error)
    if not is_number(number) or (queue and task and not is_number(task)):  # "7" would name all its tasks
        number, task = next(nameless), ""
    queues = (queue,) if queue and _is_queue(queue) else ()
    return Entry(number, task if is_number(task) else None, printable(user, 40), "?", queues, None, said)


def _is_queue(text: str) -> bool:
    return text.isprintable() and is_host(text.partition("@")[2])


def _task_ranges(tasks: str) -> list[range]:
    parts = [_TASKS.fullmatch(part) for part in tasks.split(",")]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1, int(part[3] or 1)) for part in parts if part]
    if len(ranges) < len(parts) or not 0 < sum(map(len, ranges)) <= _MOST_TASKS:
        raise GarbledField("tasks", tasks)
    return ranges


def _moment(row: Element) -> float | None:
    tag = "JAT_start_time" if row.findtext("JAT_start_time") else "JB_submission_time"
    text = row.findtext(tag)
    try:
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() if text else None
    except ValueError:
        raise GarbledField(tag, text) from None


# Whether a job may be run again, and how often it has been. Only `qstat -j` and the queues can tell.


@dataclass(frozen=True, slots=True)
class Reruns:
    allowed: bool
    count: int
    garbled: str = ""  # why the job's details could not be understood


def count_variable(entry: Entry) -> str:
    """Grid Engine shows only whether a job was ever rescheduled, so the count is kept in its context."""
    return f"nodetender_reruns_{entry.task}" if entry.task else "nodetender_reruns"


def read_reruns(tools: GridTools, entries: Collection[Entry]) -> dict[str, Reruns]:
    """By id. A job that has ended meanwhile is left out."""
    details: dict[str, Element] = {}
    for batch in batches(sorted({entry.number for entry in entries})):
        details |= _read_details(tools, batch)
    found = [(entry, details[entry.number]) for entry in entries if entry.number in details]
    undecided = {entry.queues[0] for entry, job in found if entry.queues and _own_wish(job) is None}
    by_default = {
        f"{queue.get('qname')}@{queue.get('hostname')}": queue.get("rerun", "").upper() == "TRUE"
        for queue in tools.objects("-sq", sorted(undecided))
    }
    return {
        entry.id: Reruns(_allowed(entry, job, by_default), _count(entry, job), _garbled(entry, job))
        for entry, job in found
    }


def _read_details(tools: GridTools, numbers: Sequence[str]) -> dict[str, Element]:
    """They hold what the owners wrote. If an answer is whole and yet unreadable, halving finds the job."""
    output = tools.run("qstat", "-xml", "-j", ",".join(numbers))
    try:
        details = parse_details(output)
        if details.keys() <= set(numbers):
            return details
    except SchedulerError:
        if not is_whole(output, _ROOT):
            raise
    if len(numbers) == 1:
        return {numbers[0]: Element("element", {MALFORMED: "yes"})}
    half = len(numbers) // 2
    return _read_details(tools, numbers[:half]) | _read_details(tools, numbers[half:])


def parse_details(output: str) -> dict[str, Element]:
    if _UNKNOWN_JOBS.match(output):  # which some versions print as malformed XML
        return {}
    jobs = parse_xml(output, "qstat", _ROOT).findall("djob_info/*")
    return {job.findtext("JB_job_number") or "": job for job in jobs}


def _garbled(entry: Entry, job: Element) -> str:
    if job.get(MALFORMED):
        return sentence("job", entry.id, GarbledField("well-formed XML in `qstat -j`", None))
    kind = job.findtext("JB_type") or "0"
    return "" if is_number(kind) else sentence("job", entry.id, GarbledField("JB_type", kind))


def _own_wish(job: Element) -> bool | None:
    kind = job.findtext("JB_type") or "0"
    if job.get(MALFORMED) or not is_number(kind):
        return True  # as whenever there is doubt
    if int(kind) & _INTERACTIVE:
        return False
    return _RERUN.get(job.findtext("JB_restart") or "")


def _allowed(entry: Entry, job: Element, by_default: Mapping[str, bool]) -> bool:
    wish = _own_wish(job)
    if wish is None:  # in doubt, say yes: only a job that may not be rerun is ever deleted
        return by_default.get(entry.queues[0], True) if entry.queues else True
    return wish


def _count(entry: Entry, job: Element) -> int:
    if not entry.rescheduled:
        return 0
    context = {v.findtext("VA_variable"): v.findtext("VA_value") or "" for v in job.findall("JB_context/*")}
    noted = context.get(count_variable(entry), "")  # its owner can write this too
    return max(int(noted), 1) if noted.isascii() and noted.isdigit() and len(noted) < 7 else 1
