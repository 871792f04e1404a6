"""Which rules there are, and in what order they run."""

from collections.abc import Callable, Iterable

from nodetender.model.decisions import Decision, Note
from nodetender.model.snapshot import Snapshot
from nodetender.rules import evacuations, jobs, nodes, pools
from nodetender.rules.books import adoption, boots, clock, closing, runs, settings_changes, sightings
from nodetender.rules.pools import stopped
from nodetender.settings.root import Settings

Bookkeeper = Callable[[Snapshot, Settings], Iterable[Note]]
Rule = Callable[[Snapshot, Settings], Iterable[Decision]]

# These bring the ledger up to date. Each sees what those before it wrote.
BOOKKEEPERS: tuple[Bookkeeper, ...] = (
    clock.bring_times_back,
    settings_changes.follow_settings,
    sightings.record_sightings,
    adoption.adopt,
    stopped.remember_kept,
    boots.record_boots,
    runs.record_runs,
    closing.close_books,
)

# These all see one snapshot. A target gets the first action proposed for it.
RULES: tuple[Rule, ...] = (*pools.RULES, *evacuations.RULES, *nodes.RULES, *jobs.RULES)
