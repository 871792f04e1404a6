"""The care of nodes in trouble: keep a case for each, get evidence, and hand it to the step that fits."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from nodetender.model.decisions import Action, Decision, LookAgain, Target, note
from nodetender.model.node_calls import Ask
from nodetender.model.nodes import Closer, Node
from nodetender.model.records import Forget, Repair
from nodetender.model.reports import Health, Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.rules.isolation import each
from nodetender.rules.nodes import ladder, mounts, obstacles, questions, reboots, returns
from nodetender.rules.nodes.cases import CARE, Case, Step, Visit
from nodetender.rules.nodes.outages import find_outages
from nodetender.rules.nodes.troubles import MOUNT, UNDER_REPAIR, Trouble, health_of, trouble_of
from nodetender.settings.root import Settings


def tend_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    nodes, rows = snapshot.scheduler.nodes, snapshot.ledger.repairs_of(CARE)
    troubles = {
        name: found for name, node in nodes.items() if (found := trouble_of(snapshot, settings, node))
    }
    outages = list(find_outages(snapshot.scheduler, troubles, settings.drains))
    yield from (outage.report() for outage in outages)
    struck = {name for outage in outages for name in outage.nodes}
    # Nodes in service are left as they are, and after the outage they get their full time to recover.
    troubles = {name: found for name, found in troubles.items() if name not in struck or nodes[name].closure}

    def care_for(name: str) -> Iterator[Decision]:
        case = _case(snapshot.now, nodes[name], troubles[name], rows.get(name))
        if name in struck:
            case = replace(case, verdict=None, confirming=False)
        if name not in rows or case != Case.of(rows[name]):
            yield note(case.row(name))
        visit = Visit(snapshot, settings, nodes[name], troubles[name], case)
        if not nodes[name].in_maintenance:
            yield from _tend(visit, in_outage=name in struck)

    yield from each(troubles, care_for, Target.of_node)
    for name, row in rows.items():
        if name not in troubles and (name not in nodes or nodes[name].understood):
            yield note(Forget(row))
    for name, node in nodes.items():
        if node.question and name not in troubles and node.understood and not _is_anothers(node):
            why = "the question to its agent needs no answer any more"
            yield Action("withdraw", Target.of_node(name), why, None, Ask(node, None))


def _is_anothers(node: Node) -> bool:
    return node.in_maintenance or node.rebooting


def _case(now: float, node: Node, trouble: Trouble, row: Repair | None) -> Case:
    case = Case.of(row) if row else Case(trouble.cause, now, now)
    if trouble.cause not in (case.cause, UNDER_REPAIR):
        case = replace(case.afresh(), cause=trouble.cause)
    if node.closure and node.closure.by is Closer.SCHEDULER and node.closure.since != case.closed_at:
        case = replace(case.afresh(), closed_at=node.closure.since, step=Step.WATCH)  # it has failed anew
    return case


def _tend(visit: Visit, *, in_outage: bool) -> Iterator[Decision]:
    health = health_of(visit.node)
    if visit.case.step != Step.WATCH:
        yield from reboots.follow_reboot(visit)
    elif visit.node.rebooting:
        return  # somebody else's doing
    elif visit.node.closure is None and visit.trouble.cause == MOUNT:
        yield from mounts.tend_failing_mount(visit)
    elif health and _is_first_evidence(visit, health):
        facts = {"cause": visit.case.cause, "culprits": [asdict(culprit) for culprit in health.culprits]}
        event = visit.target.event(visit.now, "drained", f"{visit.trouble.text}: {health.gist}", facts=facts)
        yield note(visit.row(recorded=True), event)
        yield from _tend(replace(visit, case=replace(visit.case, recorded=True)), in_outage=in_outage)
    elif in_outage:
        return
    elif obstacle := obstacles.find_obstacle(visit):
        yield obstacle
    elif answer := questions.answer(visit):
        yield from _act_on(visit, answer)
    else:
        yield from questions.await_answer(visit)


def _is_first_evidence(visit: Visit, health: Health) -> bool:
    """Dirt counts even unasked, since it may be gone by the time of the answer."""
    telling = health.verdict is Verdict.DIRTY or questions.answer(visit) is not None
    return telling and visit.node.closure is not None and not visit.case.recorded


def _act_on(visit: Visit, health: Health) -> Iterator[Decision]:
    if health.verdict != visit.case.verdict:
        visit = replace(
            visit, case=replace(visit.case, verdict=health.verdict, found_at=visit.now, confirming=False)
        )
        yield visit.note()
    settling = visit.case.found_at + visit.settings.drains.settle - visit.now
    if settling > 0:
        yield LookAgain(settling)
    if health.verdict is Verdict.DIRTY:
        yield from ladder.climb(visit, health, settled=settling <= 0)
    else:
        yield from returns.return_if_fit(visit, health, settled=settling <= 0)
