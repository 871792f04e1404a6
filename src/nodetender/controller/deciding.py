"""One pass: bring the books up to date, ask the rules, and ask the guard."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from nodetender.controller import guard
from nodetender.controller.guard import Ground, Verdict
from nodetender.controller.journal import Journal
from nodetender.model.decisions import Action, Decision, Kind, LookAgain, Note, Probe, Report, Target
from nodetender.model.records import Write
from nodetender.model.snapshot import LedgerView, Snapshot
from nodetender.rules.isolation import failure
from nodetender.rules.order import BOOKKEEPERS, RULES, Rule
from nodetender.rules.unexplained import report_unexplained
from nodetender.settings.root import Settings


@dataclass(frozen=True)
class Decided:
    snapshot: Snapshot
    verdict: Verdict
    looks: Sequence[LookAgain]
    probes: frozenset[Probe]


def decide(
    snapshot: Snapshot,
    troubles: Sequence[Report],
    settings: Settings,
    journal: Journal,
    reread: Callable[[], LedgerView],
) -> Decided:
    """`troubles` are the reads that failed. Notes are committed here; actions are left to the caller."""
    decisions: list[Decision] = []
    for bookkeeper in BOOKKEEPERS:
        found = _run(bookkeeper, snapshot, settings)
        decisions += _reports(found)
        if writes := _writes(found):
            journal.commit(writes)
            snapshot = replace(snapshot, ledger=reread())
    decisions += [decision for rule in RULES for decision in _run(rule, snapshot, settings)]
    actions = [decision for decision in decisions if isinstance(decision, Action)]
    reports = [_escalated(trouble, snapshot, settings) for trouble in troubles] + _reports(decisions)
    verdict = guard.review(actions, reports, snapshot, settings)
    unexplained = _catch_all(verdict, snapshot, settings)
    verdict.reports += guard.in_view(_reports(unexplained), snapshot, settings)
    journal.commit([*_writes(decisions), *verdict.writes, *_writes(unexplained)])
    looks = [decision for decision in decisions if isinstance(decision, LookAgain)]
    if verdict.retry_in is not None:
        looks.append(LookAgain(verdict.retry_in))
    probes = frozenset((*verdict.probes, *(d for d in decisions if isinstance(d, Probe))))
    return Decided(snapshot, verdict, looks, probes)


def _run(rule: Rule, snapshot: Snapshot, settings: Settings) -> list[Decision]:
    try:
        return list(rule(snapshot, settings))
    except Exception as error:
        return [failure(error, Target(Kind.CLUSTER, rule.__name__))]


def _catch_all(verdict: Verdict, snapshot: Snapshot, settings: Settings) -> list[Decision]:
    told = {report.target for report in verdict.reports if report.needs_person}
    told |= {refused.action.target for refused in verdict.refused if refused.ground is Ground.BUDGET}
    refused = [refused.action.target for refused in verdict.refused]

    def catch_all(snapshot: Snapshot, settings: Settings) -> Iterable[Decision]:
        return report_unexplained(snapshot, settings, told, set(refused))

    return _run(catch_all, snapshot, settings)


def _escalated(trouble: Report, snapshot: Snapshot, settings: Settings) -> Report:
    """A source that stays unreadable needs a person."""
    concern = snapshot.ledger.concerns.get((trouble.name, trouble.target.kind, trouble.target.name))
    lasting = concern is not None and snapshot.now - concern.since >= settings.unexplained_after
    return replace(trouble, needs_person=lasting)


def _writes(decisions: Iterable[Decision]) -> list[Write]:
    return [write for decision in decisions if isinstance(decision, Note) for write in decision.writes]


def _reports(decisions: Iterable[Decision]) -> list[Report]:
    return [decision for decision in decisions if isinstance(decision, Report)]
