"""Jobs as the rules see them, those that have just ended included."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nodetender.model.jobs import Holder, Job, Phase
from nodetender.schedulers.garbled import is_nameless
from nodetender.schedulers.gridengine.jobs import Entry, Reruns, read_reruns
from nodetender.schedulers.gridengine.tools import GridTools

_FIELDS = 45
_RESCHEDULED = "25"
_MOST_BYTES = 1 << 22
_KEPT_SECONDS = 300
_LARGEST = 10**11  # beyond any of its numbers, and within any calendar

_FLUSH_SECONDS = 60  # for which a job's record is awaited; by default it is written within 15

NodeOf = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class JobEnding:
    id: str
    user: str
    queue: str
    host: str  # its master's
    started_at: float | None
    ended_at: float
    exit_code: int | None  # None if it was deleted by force, and its host never said
    failed: bool  # Grid Engine could not start it, or it was killed


class AccountingTail:
    """Follows the end of the accounting file. Where that cannot be read, no job's end is known."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode, self._offset = 0, 0
        self._endings: dict[str, JobEnding] = {}

    def recent(self, now: float) -> Mapping[str, JobEnding]:
        endings = {**self._endings, **{ending.id: ending for ending in self._news()}}
        self._endings = {id: each for id, each in endings.items() if each.ended_at > now - _KEPT_SECONDS}
        return self._endings

    def _news(self) -> Iterator[JobEnding]:
        with suppress(OSError), self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            rotated = status.st_ino != self._inode or status.st_size < self._offset
            start = file.seek(max(0 if rotated else self._offset, status.st_size - _MOST_BYTES))
            text = file.read()
            text = text[: text.rfind(b"\n") + 1]
            self._inode, self._offset = status.st_ino, start + len(text)
            yield from filter(None, map(_ending, text.decode(errors="replace").split("\n")))


def _ending(line: str) -> JobEnding | None:
    """The fields are those of accounting(5)."""
    fields = line.split(":")
    if len(fields) != _FIELDS or fields[11] == _RESCHEDULED or fields[41] != "NONE":  # a parallel job's part
        return None
    try:
        number, task, started, ended, failed, status = (int(fields[n]) for n in (5, 35, 9, 10, 11, 12))
        memory = float(fields[16])
    except ValueError:
        return None
    if not all(0 <= each < _LARGEST for each in (number, task, started, ended, failed, status)):
        return None
    # After `qdel -f` the record shows a success that used nothing at all.
    forced = not (failed or status or memory)
    id = f"{number}.{task}" if task else str(number)
    exit_code = None if forced or (failed and not status) else status
    return JobEnding(id, fields[3], fields[0], fields[1], started or None, ended, exit_code, bool(failed))


# Jobs as the rules see them, those that have just ended included.


class JobQueue:
    def __init__(self, tools: GridTools) -> None:
        self._tools = tools
        self._accounting = AccountingTail(tools.common / "accounting")
        self._reruns: Mapping[Entry, Reruns] = {}
        self._ran: Mapping[str, tuple[Job, float]] = {}  # and when it was last seen to

    def listed(self, entries: Collection[Entry], node_of: NodeOf) -> dict[str, Job]:
        """`qstat -j` is costly, so a job's first run is asked about once."""
        known = self._reruns
        reruns = {entry: known[entry] for entry in entries if entry in known and not entry.rescheduled}
        news = [e for e in entries if (e.queues or e.rescheduled) and e not in reruns and not e.garbled]
        read = read_reruns(self._tools, news)
        reruns |= {entry: read[entry.id] for entry in news if entry.id in read}
        self._reruns = {entry: each for entry, each in reruns.items() if not each.garbled}
        gone = {entry.id for entry in news} - read.keys()
        return {e.id: _job(e, reruns.get(e), node_of) for e in entries if e.id not in gone}

    def with_ended(self, listed: Mapping[str, Job], node_of: NodeOf, now: float) -> dict[str, Job]:
        """`listed` is the whole queue."""
        endings = {id: each for id, each in self._accounting.recent(now).items() if id not in listed}
        ran = {id: seen for id, seen in self._ran.items() if id in endings or seen[1] > now - _FLUSH_SECONDS}
        running = (job for job in listed.values() if job.nodes and not is_nameless(job.id))
        self._ran = ran | {job.id: (replace(job, garbled="") if job.garbled else job, now) for job in running}
        awaited = {
            id: replace(job, phase=Phase.COMPLETING, state="ENDING", nodes=()) for id, (job, _) in ran.items()
        }
        ended = {id: _ended(each, ran[id][0] if id in ran else None, node_of) for id, each in endings.items()}
        return {**awaited, **ended, **listed}


def _job(entry: Entry, reruns: Reruns | None, node_of: NodeOf) -> Job:
    garbled = entry.garbled or (reruns.garbled if reruns else "")
    phase = Phase.UNKNOWN if garbled else _phase(entry)
    held = phase is Phase.PENDING and not {"h", "E"}.isdisjoint(entry.states)
    return Job(
        id=entry.id,
        phase=phase,
        state=entry.states,
        user=entry.user,
        raw_id=entry.id,
        partitions=tuple(dict.fromkeys(queue.partition("@")[0] for queue in entry.queues)),
        nodes=tuple(map(node_of, entry.hosts)),
        array=entry.number if entry.task else None,
        requeueable=not entry.deleted and (reruns is None or reruns.allowed),
        restarts=reruns.count if reruns else 0,
        held=held,
        holder=Holder.OTHER if held else None,
        submitted_at=None if entry.queues else entry.at,
        started_at=entry.at if entry.queues else None,
        cancelled=entry.deleted,
        garbled=garbled,
    )


def _phase(entry: Entry) -> Phase:
    if entry.deleted:
        return Phase.COMPLETING
    return Phase.RUNNING if entry.queues else Phase.PENDING


def _ended(ending: JobEnding, last: Job | None, node_of: NodeOf) -> Job:
    job = last or Job(ending.id, Phase.ENDED, "", ending.user, (ending.queue,))
    state = "FAILED" if ending.failed or ending.exit_code else "COMPLETED"
    return replace(
        job,
        phase=Phase.ENDED,
        state="DELETED" if ending.exit_code is None and not ending.failed else state,
        nodes=tuple(dict.fromkeys((node_of(ending.host), *job.nodes))),
        started_at=ending.started_at,
        ended_at=ending.ended_at,
        exit_code=ending.exit_code,
    )
