"""One pass: bring the books up to date, ask the rules, and ask the guard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nodetender.controller import guard
from nodetender.controller.guard import Verdict
from nodetender.controller.journal import Journal
from nodetender.model.decisions import Action, LookAgain, Note, Probe, Report
from nodetender.model.snapshot import LedgerView, Snapshot
from nodetender.rules.order import BOOKKEEPERS, RULES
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
    for bookkeeper in BOOKKEEPERS:
        if writes := [write for note in bookkeeper(snapshot, settings) for write in note.writes]:
            journal.commit(writes)
            snapshot = replace(snapshot, ledger=reread())
    decisions = [decision for rule in RULES for decision in rule(snapshot, settings)]
    actions = [decision for decision in decisions if isinstance(decision, Action)]
    reports = [decision for decision in decisions if isinstance(decision, Report)]
    verdict = guard.review(actions, [*troubles, *reports], snapshot, settings)
    notes = [write for decision in decisions if isinstance(decision, Note) for write in decision.writes]
    journal.commit([*notes, *verdict.writes])
    looks = [decision for decision in decisions if isinstance(decision, LookAgain)]
    if verdict.retry_in is not None:
        looks.append(LookAgain(verdict.retry_in))
    return Decided(snapshot, verdict, looks, frozenset(d for d in decisions if isinstance(d, Probe)))
