"""Saying a thing once: when it begins to hold, and not again while it does."""

from collections.abc import Iterator, Sequence

from nodetender.controller.guard import Ground, Verdict
from nodetender.model.decisions import Action, Kind, Target
from nodetender.model.records import Concern, Event, Forget, Outcome, Write
from nodetender.model.snapshot import Snapshot
from nodetender.rules.isolation import RULE_FAILED

UNREADABLE = "unreadable"


def announce(snapshot: Snapshot, verdict: Verdict, rehearsed: Sequence[Action] = ()) -> Iterator[Write]:
    """`rehearsed` are the actions that a dry run would have taken."""
    standing = dict(snapshot.ledger.concerns)
    holding = {(e.action, e.kind, e.target): e for e in _conditions(snapshot.now, verdict, rehearsed)}
    for key, event in holding.items():
        why = f"{event.why} [not done: {event.detail}]" if event.detail else event.why
        known = standing.pop(key, None)
        if known is None or event.needs_person > known.needs_person:
            yield event
        if known is None or (known.why, known.needs_person) != (why, event.needs_person):
            yield Concern(*key, why, known.since if known else snapshot.now, event.needs_person)
    # A rule that cannot see says nothing, and that does not mean that all is well.
    blind = snapshot.scheduler is None or any(
        report.name == UNREADABLE or (report.name == RULE_FAILED and report.target.kind is Kind.CLUSTER)
        for report in verdict.reports
    )
    for concern in standing.values():
        if not blind or (concern.name in (UNREADABLE, RULE_FAILED) and snapshot.scheduler is not None):
            yield Forget(concern)
            if concern.needs_person or concern.name == UNREADABLE:
                kind, name = Kind(concern.kind), concern.target
                target = Target(kind, name, name if kind is Kind.NODE else None)
                yield target.event(snapshot.now, concern.name, "this is over", Outcome.CLEARED)


def _conditions(now: float, verdict: Verdict, rehearsed: Sequence[Action]) -> Iterator[Event]:
    for report in verdict.reports:
        yield report.target.event(
            now, report.name, report.why, Outcome.REPORTED, needs_person=report.needs_person
        )
    for refused in verdict.refused:
        action, spent = refused.action, refused.ground is Ground.BUDGET
        detail = refused.in_words
        yield action.target.event(now, action.name, action.why, Outcome.REFUSED, detail, needs_person=spent)
    for action in rehearsed:
        yield action.target.event(now, action.name, action.why, Outcome.DRY_RUN)
