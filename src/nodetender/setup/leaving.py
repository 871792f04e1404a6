"""What nodetender must let go of before it is removed, since nobody would afterwards."""

from collections.abc import Iterator
from dataclasses import dataclass

from nodetender.model.calls import SchedulerCall
from nodetender.model.job_calls import Release
from nodetender.model.jobs import Holder, Job, Phase
from nodetender.model.node_calls import MarkSingleUse, Reopen
from nodetender.model.nodes import OUR_PREFIX, Closer, Node, Power, Purpose
from nodetender.model.reports import Verdict
from nodetender.model.snapshot import SchedulerView

_IN_DOUBT = {
    Purpose.SET_ASIDE: "it kept failing",
    Purpose.REPAIRING: "it has not been found clean",
    Purpose.MOUNT: "a mount may still be missing",
    Purpose.RETIRING: "its instance was to be terminated",
    Purpose.LOST: "no instance is behind it",
}


@dataclass(frozen=True, slots=True)
class Parting:
    """What becomes of one node or job. With no calls, it is left as it is."""

    action: str
    target: str
    why: str
    calls: tuple[SchedulerCall, ...] = ()


def partings(view: SchedulerView, *, everything: bool) -> list[Parting]:
    """With `everything`, nodes that may be unfit are returned too."""
    nodes = [parting for node in view.nodes.values() for parting in _node(node, everything)]
    return nodes + [_job(job) for job in view.jobs.values() if job.claims and job.phase is not Phase.ENDED]


def _node(node: Node, everything: bool) -> Iterator[Parting]:
    if node.single_use:
        yield Parting("unmark", node.name, "it is marked as single-use", (MarkSingleUse(node, False),))
    closure = node.closure
    if closure is None or not (closure.by is Closer.US or closure.text.startswith(OUR_PREFIX)):
        return
    if ground := _not_ours_to_open(node):
        yield Parting("leave", node.name, f"{ground} ({closure.text})")
    elif (doubt := _doubt(node)) and not everything:
        yield Parting("leave", node.name, f"{doubt}; --all returns it ({closure.text})")
    else:
        why = f"although {doubt} ({closure.text})" if doubt else closure.text
        yield Parting("resume", node.name, why, (Reopen(node),))


def _not_ours_to_open(node: Node) -> str | None:
    if node.closed_by_others:
        return "somebody else had a hand in its reason"
    if node.closed_for(Purpose.BY_HAND):
        return "a person asked for this"
    if node.in_maintenance:
        return "it is in a maintenance reservation"
    if node.rebooting:
        return "resuming it would cancel its reboot"
    return None if node.understood else "its state is unknown"


def _doubt(node: Node) -> str | None:
    if node.power is Power.OFF and node.closed_for(Purpose.LOST, Purpose.RETIRING, Purpose.PARKED):
        return None  # whatever was wrong went with the instance
    report = node.current_report
    if report and report.notice:
        return "the cloud is about to take it"
    if report and report.health and report.health.verdict in (Verdict.DIRTY, Verdict.UNFIT):
        return f"its agent finds it {report.health.verdict}"
    return next((doubt for purpose, doubt in _IN_DOUBT.items() if node.closed_for(purpose)), None)


def _job(job: Job) -> Parting:
    calls = tuple(Release(job, claim.key) for claim in job.claims)
    if job.holder is Holder.US:
        return Parting("release", job.id, "nodetender holds this job", calls)
    return Parting("unmark", job.id, "this job carries the mark of a hold that is no longer ours", calls)
