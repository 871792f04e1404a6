"""The real controller as a service in virtual time. It does what `controller.service` does in real time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nodetender.controller.journal import log, sentence
from nodetender.controller.loop import Controller
from nodetender.controller.pulse import Pulse
from nodetender.controller.world import World
from nodetender.lab.simulation.books import Books
from nodetender.lab.simulation.timeline import Alarm
from nodetender.lab.simulation.wire import VirtualWorkers, Wire
from nodetender.ledger import queries
from nodetender.ledger.store import LedgerError
from nodetender.model.ports import Workers
from nodetender.settings.root import Settings

_WIND_DOWN_SECONDS = 5
_RESTART_SECONDS = 3  # after a crash, as systemd would


@contextmanager
def silenced() -> Iterator[None]:
    """The controller's log would only repeat its events, and with the wrong times."""
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)


class SimulatedController:
    def __init__(
        self, wire: Wire, settings: Settings, books: Books, world: Callable[[Workers], World]
    ) -> None:
        self._wire, self._timeline = wire, wire.timeline
        self._settings, self._books, self._world = settings, books, world
        self._alarm = Alarm(wire.timeline, self._step)
        self._process: tuple[Controller, VirtualWorkers] | None = None
        self._winding_down: Controller | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        if self._process is None:
            self._books.reopen()
            workers = VirtualWorkers(self._wire, self._step, self._crashed)
            pulse = Pulse(self._timeline.head_clock())
            self._process = Controller(self._world(workers), self._settings, self._books, pulse), workers
            self._step()

    def stop(self) -> int:
        self.kill()
        return 0

    def kill(self) -> None:
        if self._process:
            self._process[1].alive, self._process = False, None

    def log(self) -> str:
        return "".join(f"{sentence(event)}\n" for event in queries.events(self._books).values())

    def wake(self) -> None:
        if self._process:
            self._process[0].lookout.wake()
            self._alarm.set(0)

    def notice_clock_jump(self) -> None:
        """It records the answers that are on their way, and gives way to a fresh controller."""
        if self._process:
            controller = self._winding_down = self._process[0]
            self._timeline.after(_WIND_DOWN_SECONDS, lambda: self._replace(controller))
            self._step()

    def _step(self) -> None:
        if self._process is None:
            return
        controller = self._process[0]
        if controller is not self._winding_down:
            self._alarm.set(max(controller.step() - self._timeline.head_clock(), 0.001))
            return
        try:
            if controller.wind_down():
                self._replace(controller)
        except LedgerError:
            self._replace(controller)

    def _replace(self, controller: Controller) -> None:
        if self._process and self._process[0] is controller:
            self.kill()
            self.start()

    def _crashed(self) -> None:
        self.kill()
        self._timeline.after(_RESTART_SECONDS, self.start)
