"""Whether a job may be run again, and how often it has been. Only `qstat -j` and the queues can tell."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from nodetender.batches import batches
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.garbled import GarbledField, sentence
from nodetender.schedulers.gridengine.jobs import Entry
from nodetender.schedulers.gridengine.records import MALFORMED, is_number, is_whole
from nodetender.schedulers.gridengine.tools import GridTools, parse_xml

_ROOT = "detailed_job_info"
_UNKNOWN_JOBS = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?<unknown_jobs")
_INTERACTIVE = 2 | 4 | 8 | 16  # in JB_type: qsh, qlogin, qrsh and qrlogin
_RERUN = {"1": True, "2": False}  # JB_restart; without -r, its queue decides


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
