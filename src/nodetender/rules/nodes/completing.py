"""Jobs that are slow to end. The scheduler does not say how long each has been at it."""

from collections.abc import Iterator

from nodetender.model.decisions import Decision, Report, Target, note
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node
from nodetender.model.records import Forget, Memo
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings
from nodetender.text import duration

_TOPIC = "completing"


def time_completing_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    memos = dict(snapshot.ledger.memos.get(_TOPIC, {}))
    for node in snapshot.scheduler.nodes.values():
        if node.completing:
            memo = memos.pop(node.name, None)
            known = memo.data if memo else {}
            since = {_run(job): known.get(_run(job), snapshot.now) for job in _completing(snapshot, node)}
            if since != known:
                yield note(Memo(_TOPIC, node.name, snapshot.now, data=since))
    if memos:
        yield note(*map(Forget, memos.values()))


def stuck_jobs(snapshot: Snapshot, settings: Settings, node: Node) -> list[Job]:
    memo = snapshot.memo(_TOPIC, node.name) if node.completing else None
    if memo is None:
        return []
    limit = snapshot.now - settings.drains.completing_timeout
    return [job for job in _completing(snapshot, node) if memo.data.get(_run(job), snapshot.now) <= limit]


def report_blocked_reboots(snapshot: Snapshot, settings: Settings) -> Iterator[Report]:
    """Somebody else's reboot is not ours to hasten, but it waits for ever on a job that never ends."""
    if snapshot.scheduler is None or settings.repairs.mode("drains") == "off":
        return
    for node in snapshot.scheduler.nodes.values():
        if (
            node.rebooted_by_others
            and not node.in_maintenance
            and (stuck := stuck_jobs(snapshot, settings, node))
        ):
            why = (
                f"job {stuck[0].id} has been completing for over "
                f"{duration(settings.drains.completing_timeout)}, and a reboot that somebody asked for waits "
                "on it; `nodetender inspect` on the node shows what is left of the job"
            )
            yield Report("completing", Target.of_node(node.name), why, needs_person=True)


def _completing(snapshot: Snapshot, node: Node) -> list[Job]:
    jobs = snapshot.scheduler.jobs_on(node.name) if snapshot.scheduler else ()
    return [job for job in jobs if job.phase is Phase.COMPLETING]


def _run(job: Job) -> str:
    return f"{job.id}/{job.restarts}"
