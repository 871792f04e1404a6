"""Making sure that one controller acts on a ledger."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import Protocol

from nodetender.controller.journal import log
from nodetender.controller.pulse import Pulse
from nodetender.ledger import lease
from nodetender.ledger.lease import Lease
from nodetender.ledger.lock import sole_controller
from nodetender.ledger.opening import open_for_writing, scratch_copy
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.settings.root import Settings


class Leadership(Protocol):
    period: float  # `term` is to be called at least this often

    def term(self) -> int | None:
        """None while this controller must not act. A new number means that another has acted meanwhile."""

    def require(self) -> None:
        """Raises unless this controller may begin an outside call now. Safe in any thread."""


@contextmanager
def take_office(settings: Settings, pulse: Pulse, *, dry_run: bool) -> Iterator[tuple[Ledger, Leadership]]:
    if dry_run:
        with scratch_copy(settings) as ledger:
            yield ledger, _Unopposed()
    elif settings.database is None:
        with sole_controller(settings), open_for_writing(settings) as ledger:
            yield ledger, _Unopposed()
    else:
        with open_for_writing(settings) as ledger:
            held = Lease(ledger)
            yield ledger, _Contested(held, pulse)
            with suppress(LedgerError):
                held.release()


class _Unopposed:
    period = inf

    def term(self) -> int | None:
        return 0

    def require(self) -> None:
        pass


class _Contested:
    period: float = lease.RENEWAL_SECONDS

    def __init__(self, held: Lease, pulse: Pulse) -> None:
        self._lease, self._pulse = held, pulse
        self._said = ""

    def require(self) -> None:
        self._lease.require()

    def term(self) -> int | None:
        try:
            asked = self._lease.claim()
        except LedgerError as error:
            self._pulse.ledger_trouble = str(error)
            self._say("cut off", f"{error}; nothing is done until it works again")
        else:
            if asked and self._lease.held:
                self._say("leading", "this controller leads")
            elif asked:
                self._pulse.ledger_trouble = None
                self._say("standby", f"standing by: {self._lease.holder} leads")
        self._pulse.standby = self._said == "standby"
        return self._lease.term if self._lease.held else None

    def _say(self, state: str, text: str) -> None:
        if state != self._said:
            (log.error if state == "cut off" else log.info)("%s", text)
            self._said = state
