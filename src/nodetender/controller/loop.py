"""The controller's turn: take in results, decide if there is news, and begin the reads that are due."""

from collections.abc import Collection, Sequence

from nodetender.controller.applier import Applier
from nodetender.controller.concerns import announce
from nodetender.controller.deciding import Decided, decide
from nodetender.controller.journal import Journal, log
from nodetender.controller.lookout import Lookout
from nodetender.controller.pulse import Pulse
from nodetender.controller.world import World
from nodetender.ledger.pruning import prune
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.snapshot import LedgerView, Snapshot
from nodetender.settings.root import Settings

_PRUNING_SECONDS = 3600


class Controller:
    """It never waits and never sleeps: whoever runs it calls `step` after each result and when it is due."""

    def __init__(
        self,
        world: World,
        settings: Settings,
        ledger: Ledger,
        pulse: Pulse,
        *,
        installation: str = "",
        dry_run: bool = False,
    ) -> None:
        self._world, self._settings, self._ledger, self._dry_run = world, settings, ledger, dry_run
        self._installation = installation
        self._journal = Journal(ledger)
        self._books = LedgerView()
        self._pulse = pulse
        self._prune_at = 0.0
        self.lookout = Lookout(world, settings, self._known, installation)
        self._applier = Applier(world, settings, self._journal, self.lookout)
        self.last_pass: Decided | None = None

    def reload(self, world: World, settings: Settings) -> None:
        """Every reading is taken afresh. The calls that are under way are still recorded when they end."""
        self._world, self._settings = world, settings
        self.lookout = Lookout(world, settings, self._known, self._installation)
        self._applier.reload(world, settings, self.lookout)

    def step(self) -> float:
        """Gives the time at which it is next due."""
        try:
            if self.last_pass is None:
                self._read_books()  # the first listing must ask after the instances that we know
            self._applier.record_results(self._books_only)
            if self.lookout.ready:
                self._pass()
                self._prune()
        except LedgerError as error:
            self._pulse.ledger_failed(str(error))
            self.lookout.snapshot(self._books, frozenset())  # this reading must not serve a later pass
        return self.lookout.poll(scheduler_is_free=self._applier.scheduler_is_free)

    def wind_down(self) -> bool:
        """Record what has come back, and begin nothing. True once no call is outstanding."""
        self._applier.record_results(self._books_only)
        return not self._applier.in_flight

    def _pass(self) -> None:
        began_at = self._world.now()
        books = self._read_books()
        self._applier.record_unanswered(books)
        snapshot = self.lookout.snapshot(books, frozenset(self._applier.in_flight))
        decided = decide(
            snapshot, list(self.lookout.troubles()), self._settings, self._journal, self._read_books
        )
        allowed = decided.verdict.allowed
        rehearsed = [action for action in allowed if self._dry_run and action.call]
        self._journal.commit(list(announce(decided.snapshot, decided.verdict, rehearsed)))
        self._applier.apply(
            [action for action in allowed if not (self._dry_run and action.call)], snapshot.now
        )
        for look in decided.looks:
            self.lookout.look(look)
        self.lookout.probe(decided.probes)
        if snapshot.scheduler is not None:
            self._pulse.snapshot = decided.snapshot
        self._pulse.passes += 1
        self._pulse.pass_seconds = self._world.now() - began_at
        self.last_pass = decided
        if self._pulse.ledger_trouble:
            log.info("the ledger works again")
            self._pulse.ledger_trouble = None

    def _prune(self) -> None:
        keep, now = self._settings.keep_history, self._world.now()
        if keep is not None and now >= self._prune_at and not prune(self._ledger, now - keep):
            self._prune_at = now + _PRUNING_SECONDS

    def _read_books(self) -> LedgerView:
        self._books = self._ledger.view(self.lookout.listed(self._ledger.view().launches))
        return self._books

    def _books_only(self, instances: Sequence[tuple[str, str]]) -> Snapshot:
        return self.lookout.snapshot(self._ledger.view(instances), frozenset(), consume=False)

    def _known(self, provider: str) -> Collection[str]:
        return [r.id for r in self._books.instances.values() if r.provider == provider and r.exists]
