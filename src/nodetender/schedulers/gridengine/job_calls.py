"""Taking jobs off their hosts."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from nodetender.batches import batches
from nodetender.model.calls import JobCall, Requeue
from nodetender.model.ports import OVERTAKEN, Declined, SchedulerError
from nodetender.schedulers.gridengine.hosts import read_hosts
from nodetender.schedulers.gridengine.jobs import Entry, Reruns, count_variable, read_entries, read_reruns
from nodetender.schedulers.gridengine.tools import GridTools


def change_jobs(tools: GridTools, wanted: Sequence[JobCall]) -> Mapping[JobCall, str]:
    """The error of each call that failed."""
    errors: dict[JobCall, str] = {
        call: Declined.because("Grid Engine cannot do that") for call in wanted if type(call) is not Requeue
    }
    requeues = [call for call in wanted if call not in errors]
    try:
        listed = read_entries(tools) if requeues else {}
        current = {call: listed[call.job.id] for call in requeues if _is_same_run(call, listed)}
        errors |= {call: OVERTAKEN for call in requeues if call not in current}
        refusals = _reschedule(tools, current.values(), read_reruns(tools, current.values()))
    except SchedulerError as error:
        return dict.fromkeys(requeues, str(error)) | errors
    return errors | {call: refusals[entry.id] for call, entry in current.items() if entry.id in refusals}


def clear_hosts(tools: GridTools, hosts: Collection[str]) -> dict[str, str]:
    """Reschedule their jobs, and delete those that may not be rerun. Gives the errors, by host."""
    entries = [entry for entry in read_entries(tools).values() if any(h in hosts for h in entry.hosts)]
    reruns = read_reruns(tools, entries)
    refusals = _reschedule(tools, [entry for entry in entries if not entry.deleted], reruns)
    final = {id for id in refusals if id in reruns and not reruns[id].allowed}
    doomed = [entry for entry in entries if entry.deleted or entry.id in final]
    for batch in batches(entry.id for entry in doomed):
        tools.attempt("qdel", *batch)  # for what still runs; the job then waits for its host's word
    # This also drops a dead daemon's connection, beside which qmaster would refuse its successor's.
    for batch in batches(hosts):
        tools.attempt("qconf", "-ke", ",".join(batch))
    refusals = {id: said for id, said in refusals.items() if id not in final} | _force(tools, doomed, hosts)
    return {host: f"job {e.id}: {refusals[e.id]}" for e in entries if e.id in refusals for host in e.hosts}


def _force(tools: GridTools, entries: Collection[Entry], hosts: Collection[str]) -> dict[str, str]:
    """qmaster 8.1.9 aborts if `qdel -f` cannot send its signal. To a queue in state u it sends none."""
    listed = read_hosts(tools) if entries else []
    unknown = {f"{q.name}@{host.name}" for host in listed for q in host.queues if "u" in q.states}
    safe = {e.id for e in entries if e.queues[0] in unknown or e.hosts[0] not in hosts}
    errors = {e.id: "it is deleted once qmaster has given its host up" for e in entries if e.id not in safe}
    for batch in batches(sorted(safe)):
        forced = tools.attempt("qdel", "-f", *batch)
        if forced.status != 0:
            errors |= dict.fromkeys(batch, f"qdel failed: {forced.complaint}")
    # A job on a live host may have ended by now, and one such fails its whole batch.
    left = read_entries(tools) if errors else {}
    return {id: error for id, error in errors.items() if id in left}


def _is_same_run(call: JobCall, listed: Mapping[str, Entry]) -> bool:
    entry = listed.get(call.job.id)
    return bool(entry and entry.queues and not entry.deleted and entry.at == call.job.started_at)


def _reschedule(tools: GridTools, entries: Collection[Entry], reruns: Mapping[str, Reruns]) -> dict[str, str]:
    """What qmod said, for each job that runs on. It exits 0 for one that it will not reschedule."""
    said: dict[str, str] = {}
    for batch in batches(entry.id for entry in entries):
        said |= dict.fromkeys(batch, tools.attempt("qmod", "-rj", *batch).complaint)
    after = read_entries(tools) if entries else {}
    stayed = {e.id for e in entries if (now := after.get(e.id)) and (now.queues, now.at) == (e.queues, e.at)}
    counts = defaultdict(list)
    for entry in entries:
        if entry.rescheduled and entry.id in reruns and entry.id not in stayed:
            counts[f"{count_variable(entry)}={reruns[entry.id].count + 1}"].append(entry.number)
    for count, numbers in counts.items():
        for batch in batches(numbers):
            tools.attempt("qalter", "-ac", count, ",".join(batch))
    return {id: said[id] for id in stayed}
