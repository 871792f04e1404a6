"""`uninstall`: releasing the drains and holds that nobody would release once nodetender is gone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodetender.errors import NodetenderError
from nodetender.hostlists import fold
from nodetender.ledger.opening import open_for_reading
from nodetender.ledger.running import controller_is_running
from nodetender.model.calls import MarkSingleUse, Release, Resume, SchedulerCall
from nodetender.model.jobs import Holder, Job, Phase
from nodetender.model.nodes import OUR_PREFIX, DrainedBy, Node, Power, Purpose
from nodetender.model.reports import Verdict
from nodetender.model.snapshot import SchedulerView
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.tables import Settings
from nodetender.text import counted, first_few

_IN_DOUBT = {
    Purpose.SET_ASIDE: "it kept failing",
    Purpose.REPAIRING: "it has not been found clean",
    Purpose.FENCED: "it was switched off, and has not been found clean",
    Purpose.HEALTH: "it failed a health check",
    Purpose.BLACK_HOLE: "it failed the jobs that it was given",
    Purpose.ROLLING: "it has not been checked since its roll began",
    Purpose.MOUNT: "a mount may still be missing",
    Purpose.RETIRING: "its instance was to be terminated",
    Purpose.LOST: "no instance is behind it",
}


@dataclass(frozen=True, slots=True)
class CleanUp:
    """What becomes of one node or job. With no calls, it is left as it is."""

    action: str
    target: str
    why: str
    calls: tuple[SchedulerCall, ...] = ()


def plan_clean_up(view: SchedulerView, *, everything: bool) -> list[CleanUp]:
    """With `everything`, nodes that may be unfit are returned too."""
    nodes = [parting for node in view.nodes.values() for parting in _node(node, everything)]
    return nodes + [_job(job) for job in view.jobs.values() if job.claims and job.phase is not Phase.ENDED]


def _node(node: Node, everything: bool) -> Iterator[CleanUp]:
    if node.single_use:
        yield CleanUp("unmark", node.name, "it is marked as single-use", (MarkSingleUse(node, False),))
    drain = node.drain
    if drain is None or not (drain.by is DrainedBy.US or drain.text.startswith(OUR_PREFIX)):
        return
    if ground := _not_ours_to_open(node):
        yield CleanUp("leave", node.name, f"{ground} ({drain.text})")
    elif (doubt := _doubt(node)) and not everything:
        yield CleanUp("leave", node.name, f"{doubt}; --all returns it ({drain.text})")
    else:
        why = f"although {doubt} ({drain.text})" if doubt else drain.text
        yield CleanUp("resume", node.name, why, (Resume(node),))


def _not_ours_to_open(node: Node) -> str | None:
    if node.drained_by_others:
        return "somebody else had a hand in its reason"
    if node.drained_for(Purpose.BY_HAND):
        return "a person asked for this"
    if node.in_maintenance:
        return "it is in a maintenance reservation"
    if node.rebooting:
        return "resuming it would cancel its reboot"
    return None if node.understood else "its state is unknown"


def _doubt(node: Node) -> str | None:
    if node.power is Power.OFF and node.drained_for(Purpose.LOST, Purpose.RETIRING, Purpose.PARKED):
        return None  # whatever was wrong went with the instance
    report = node.current_report
    if report and report.notice:
        return "the cloud is about to take it"
    if report and report.health and report.health.verdict in (Verdict.DIRTY, Verdict.UNFIT):
        return f"its agent finds it {report.health.verdict}"
    return next((doubt for purpose, doubt in _IN_DOUBT.items() if node.drained_for(purpose)), None)


def _job(job: Job) -> CleanUp:
    calls = tuple(Release(job, claim.key) for claim in job.claims)
    if job.holder is Holder.US:
        return CleanUp("release", job.id, "nodetender holds this job", calls)
    return CleanUp("unmark", job.id, "this job carries the mark of a hold that is no longer ours", calls)


# Releasing our drains and holds.


def plan_uninstall(settings: Settings, *, everything: bool) -> list[CleanUp]:
    return plan_clean_up(make_scheduler(settings).read(), everything=everything)


def refuse_beside_a_controller(settings: Settings) -> None:
    running = controller_is_running(settings)
    if running is None:
        raise NodetenderError(
            "cannot tell whether the controller is running; `nodetender doctor` may say why"
        )
    if running:
        raise NodetenderError("the controller is running; stop it first: systemctl disable --now nodetender")


def carry_out(settings: Settings, chosen: Sequence[CleanUp]) -> list[str]:
    """Gives the failures. What changed hands since it was planned is left alone, and is one of them."""
    refuse_beside_a_controller(settings)
    calls = [(parting, call) for parting in chosen for call in parting.calls]
    errors = make_scheduler(settings).perform([call for _, call in calls])
    failures = (f"cannot {p.action} {p.target}: {e}" for (p, _), e in zip(calls, errors, strict=True) if e)
    return list(dict.fromkeys(failures))


def loose_ends(settings: Settings) -> Iterator[str]:
    """What only a controller could finish."""
    try:
        with open_for_reading(settings) as ledger:
            books = ledger.view()
    except NodetenderError as error:
        yield f"Instances may still be running: {error}."
        return
    if live := [record for record in books.instances.values() if record.exists]:
        nodes = fold(record.node for record in live if record.node)
        yield (
            f"Nobody will terminate {counted(len(live), 'instance')} ({nodes}). "
            "`nodetender remove` does, while the controller runs."
        )
    for kind, repairs in books.repairs.items():
        yield f"Unfinished ({kind}): {first_few(sorted(repairs), 20)}."
