"""Jobs as the rules see them, those that have just ended included."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from nodetender.model.jobs import Holder, Job, Phase
from nodetender.schedulers.garbled import is_nameless
from nodetender.schedulers.gridengine.accounting import AccountingTail, Ending
from nodetender.schedulers.gridengine.jobs import Entry
from nodetender.schedulers.gridengine.reruns import Reruns, read_reruns
from nodetender.schedulers.gridengine.tools import GridTools

_FLUSH_SECONDS = 60  # for which a job's record is awaited; by default it is written within 15

NodeOf = Callable[[str], str]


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


def _ended(ending: Ending, last: Job | None, node_of: NodeOf) -> Job:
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
