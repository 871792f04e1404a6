"""One pass: bring the ledger up to date, ask the rules, and ask the guard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nodetender.controller import guard
from nodetender.controller.event_log import EventLog
from nodetender.controller.guard import RefusalReason, Review
from nodetender.model.actions import BY_NAME, ActionType
from nodetender.model.decisions import (
    Action,
    Decision,
    LookAgain,
    Note,
    Probe,
    Query,
    Report,
    Target,
    TargetKind,
)
from nodetender.model.records import Alert, Event, Forget, Outcome, Write
from nodetender.model.snapshot import LedgerView, Snapshot
from nodetender.rules.isolation import RULE_FAILED, failure
from nodetender.rules.order import RULES, SYNC_RULES, Rule
from nodetender.rules.unexplained import report_unexplained
from nodetender.settings.tables import Settings

UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Decided:
    snapshot: Snapshot
    verdict: Review
    looks: Sequence[LookAgain]
    probes: frozenset[Probe]
    queries: Sequence[Query]


def decide(
    snapshot: Snapshot,
    read_failures: Sequence[Report],
    settings: Settings,
    event_log: EventLog,
    reread: Callable[[], LedgerView],
) -> Decided:
    """Notes are committed here; actions are left to the caller."""
    decisions: list[Decision] = []
    for sync_rule in SYNC_RULES:
        found = _run(sync_rule, snapshot, settings)
        decisions += _reports(found)
        if writes := _writes(found):
            event_log.commit(writes)
            snapshot = replace(snapshot, ledger=reread())
    decisions += [decision for rule in RULES for decision in _run(rule, snapshot, settings)]
    actions = [decision for decision in decisions if isinstance(decision, Action)]
    reports = [_escalated(failed_read, snapshot, settings) for failed_read in read_failures] + _reports(
        decisions
    )
    verdict = guard.review(actions, reports, snapshot, settings)
    unexplained = _catch_all(verdict, snapshot, settings)
    verdict.reports += guard.in_view(_reports(unexplained), snapshot, settings)
    event_log.commit([*_writes(decisions), *verdict.writes, *_writes(unexplained)])
    looks = [decision for decision in decisions if isinstance(decision, LookAgain)]
    if verdict.retry_in is not None:
        looks.append(LookAgain(verdict.retry_in))
    probes = frozenset((*verdict.probes, *(d for d in decisions if isinstance(d, Probe))))
    return Decided(snapshot, verdict, looks, probes, [d for d in decisions if isinstance(d, Query)])


def _run(rule: Rule, snapshot: Snapshot, settings: Settings) -> list[Decision]:
    try:
        return list(rule(snapshot, settings))
    except Exception as error:
        return [failure(error, Target(TargetKind.CLUSTER, rule.__name__))]


def _catch_all(verdict: Review, snapshot: Snapshot, settings: Settings) -> list[Decision]:
    told = {report.target for report in verdict.reports if report.needs_person}
    told |= {
        Target.of_node(name) for report in verdict.reports if report.needs_person for name in report.covers
    }
    told |= {refused.action.target for refused in verdict.refused if refused.ground is RefusalReason.BUDGET}
    refused = [refused.action.target for refused in verdict.refused]

    def catch_all(snapshot: Snapshot, settings: Settings) -> Iterable[Decision]:
        return report_unexplained(snapshot, settings, told, set(refused))

    return _run(catch_all, snapshot, settings)


def _escalated(failed_read: Report, snapshot: Snapshot, settings: Settings) -> Report:
    """The same report, needing a person once the source has been unreadable for long."""
    alert = snapshot.ledger.alerts.get((failed_read.name, failed_read.target.kind, failed_read.target.name))
    lasting = alert is not None and snapshot.now - alert.since >= settings.unexplained_after
    return replace(failed_read, needs_person=lasting)


def _writes(decisions: Iterable[Decision]) -> list[Write]:
    return [write for decision in decisions if isinstance(decision, Note) for write in decision.writes]


def _reports(decisions: Iterable[Decision]) -> list[Report]:
    return [decision for decision in decisions if isinstance(decision, Report)]


# Saying a thing once: when it begins to hold, and not again while it does.


def announce(snapshot: Snapshot, verdict: Review, rehearsed: Sequence[Action] = ()) -> Iterator[Write]:
    """`rehearsed` are the actions that a dry run would have taken."""
    standing = dict(snapshot.ledger.alerts)
    holding = {(e.action, e.kind, e.target): e for e in _conditions(snapshot.now, verdict, rehearsed)}
    for key, event in holding.items():
        why = not_done(BY_NAME[event.action], event.why, event.detail) if event.detail else event.why
        known = standing.pop(key, None)
        if known is None or event.needs_person > known.needs_person:
            yield event
        if known is None or (known.why, known.needs_person) != (why, event.needs_person):
            yield Alert(*key, why, known.since if known else snapshot.now, event.needs_person)
    # A rule that cannot see says nothing, and that does not mean that all is well.
    blind = snapshot.scheduler is None or any(
        report.name == UNREADABLE or (report.name == RULE_FAILED and report.target.kind is TargetKind.CLUSTER)
        for report in verdict.reports
    )
    for alert in standing.values():
        if not blind or (alert.name in (UNREADABLE, RULE_FAILED) and snapshot.scheduler is not None):
            yield Forget(alert)
            if alert.needs_person or alert.name == UNREADABLE:
                kind, name = TargetKind(alert.kind), alert.target
                target = Target(kind, name, name if kind is TargetKind.NODE else None)
                was = alert.why.partition(". ")[0]
                yield target.event(snapshot.now, alert.name, f"this is over: {was}", Outcome.CLEARED)


def not_done(what: ActionType, why: str, because: str) -> str:
    return f"{why}. nodetender would {what.to_do.format('it')}, but {because}"


def _conditions(now: float, verdict: Review, rehearsed: Sequence[Action]) -> Iterator[Event]:
    for report in verdict.reports:
        yield report.target.event(
            now,
            report.name,
            report.why,
            Outcome.REPORTED,
            needs_person=report.needs_person,
            fault=report.fault,
        )
    for refused in verdict.refused:
        spent = refused.ground is RefusalReason.BUDGET
        yield refused.action.event(now, Outcome.REFUSED, refused.in_words, needs_person=spent)
    for action in rehearsed:
        yield action.event(now, Outcome.DRY_RUN)
