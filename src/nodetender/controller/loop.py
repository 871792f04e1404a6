"""The controller's turn: take in results, decide if there is news, and begin the reads that are due."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import closing

from nodetender.controller.applier import Applier
from nodetender.controller.deciding import Decided, announce, decide
from nodetender.controller.event_log import EventLog, log
from nodetender.controller.poller import Poller
from nodetender.controller.status import ControllerStatus
from nodetender.controller.world import World, real_world
from nodetender.ledger.installation import read_installation
from nodetender.ledger.opening import scratch_copy
from nodetender.ledger.queries import prune
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.model.decisions import LookAgain
from nodetender.model.snapshot import LedgerView, Snapshot
from nodetender.rules.silence import hosts_to_watch
from nodetender.settings.tables import Settings
from nodetender.threads import Threads

_PRUNING_SECONDS = 3600


class Controller:
    """It never waits or sleeps. Whoever runs it calls `step` after each result, and when it is due."""

    def __init__(
        self,
        world: World,
        settings: Settings,
        ledger: Ledger,
        status: ControllerStatus,
        *,
        installation: str = "",
        dry_run: bool = False,
    ) -> None:
        self._world, self._settings, self._ledger, self._dry_run = world, settings, ledger, dry_run
        self._installation = installation
        self._event_log = EventLog(ledger)
        self._rows = LedgerView()
        self._status = status
        self._prune_at = 0.0
        self.poller = Poller(world, settings, self._known, installation)
        self._applier = Applier(world, settings, self._event_log, self.poller)
        self.last_pass: Decided | None = None

    def reload(self, world: World, settings: Settings) -> None:
        """Every reading is taken afresh. The calls that are under way are still recorded when they end."""
        self._world, self._settings = world, settings
        self.poller = Poller(world, settings, self._known, self._installation)
        self._applier.reload(world, settings, self.poller)

    def step(self) -> float:
        """Take in results, make a pass if there is news, and return the time at which it is next due."""
        try:
            if self.last_pass is None:
                self._read_ledger()  # the first listing must ask after the instances that we know
            self._applier.record_results(self._ledger_only)
            if self.poller.ready:
                self._pass()
                self._prune()
        except LedgerError as error:
            self._status.ledger_failed(str(error))
            self.poller.snapshot(self._rows, frozenset())  # this reading must not serve a later pass
        return self.poller.poll(scheduler_is_free=self._applier.scheduler_is_free)

    def wind_down(self) -> bool:
        """Record what has come back, and begin nothing. True once no call is outstanding."""
        self._applier.record_results(self._ledger_only)
        return not self._applier.in_flight

    def _pass(self) -> None:
        began_at = self._world.now()
        rows = self._read_ledger()
        self._applier.record_unanswered(rows)
        snapshot = self.poller.snapshot(rows, frozenset(self._applier.in_flight))
        if snapshot.scheduler and snapshot.scheduler.private_jobs:
            self._ledger.close_to_others()
        decided = decide(
            snapshot, list(self.poller.read_failures()), self._settings, self._event_log, self._read_ledger
        )
        allowed = decided.verdict.allowed
        rehearsed = [action for action in allowed if self._dry_run and action.call]
        self._event_log.commit(list(announce(decided.snapshot, decided.verdict, rehearsed)))
        self._applier.apply(
            [action for action in allowed if not (self._dry_run and action.call)], snapshot.now
        )
        for look in decided.looks:
            self.poller.look(look)
        self.poller.probe(decided.probes)
        if snapshot.scheduler is not None:
            self.poller.query(decided.queries)
            self.poller.heartbeat.watch(hosts_to_watch(decided.snapshot, self._settings))
            self._status.snapshot = decided.snapshot
        self._status.passes += 1
        self._status.pass_seconds = self._world.now() - began_at
        self.last_pass = decided
        if self._status.ledger_trouble:
            log.info("the ledger works again")
            self._status.ledger_trouble = None

    def _prune(self) -> None:
        keep, now = self._settings.keep_history, self._world.now()
        if keep is not None and now >= self._prune_at and not prune(self._ledger, now - keep):
            self._prune_at = now + _PRUNING_SECONDS

    def _read_ledger(self) -> LedgerView:
        self._rows = self._ledger.view(self.poller.listed(self._ledger.view().launches))
        return self._rows

    def _ledger_only(self, instances: Sequence[tuple[str, str]]) -> Snapshot:
        return self.poller.snapshot(self._ledger.view(instances), frozenset(), consume=False)

    def _known(self, provider: str) -> Collection[str]:
        return [r.id for r in self._rows.instances.values() if r.provider == provider and r.exists]


# Looking once, for the commands that show what is and what would be done.


def look_once(settings: Settings) -> Decided:
    """What a controller would decide now. It works on a copy of the ledger, and so changes nothing."""
    log.addHandler(logging.NullHandler())
    with closing(Threads()) as threads, scratch_copy(settings) as ledger:
        installation = read_installation(settings, ledger)
        world, status = real_world(settings, threads, lambda: installation), ControllerStatus(time.time())
        controller = Controller(world, settings, ledger, status, installation=installation, dry_run=True)
        poller = controller.poller
        while True:
            informed, earlier = poller.has_read_all, controller.last_pass
            due = controller.step()
            decided = controller.last_pass
            # A pass that asks for probes leaves more to read.
            fresh = decided is not earlier and informed and poller.has_read_all
            if decided and fresh and (decided.snapshot.scheduler or poller.scheduler_is_away):
                return decided
            threads.wait(due - time.time())
            if poller.has_read_all and not poller.ready:
                poller.look(LookAgain(0))
