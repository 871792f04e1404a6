"""The real controller as a service in virtual time. It does what `controller.service` does in real time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nodetender.controller.event_log import log, sentence
from nodetender.controller.loop import Controller
from nodetender.controller.status import ControllerStatus
from nodetender.controller.world import World
from nodetender.ledger import queries
from nodetender.model.ports import Workers
from nodetender.settings.tables import Settings
from nodetender_lab.simulation.books import Books
from nodetender_lab.simulation.timeline import Alarm
from nodetender_lab.simulation.wire import VirtualWorkers, Wire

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
        self.settings = settings
        self.installation = f"{1:012x}"
        self.starts = 0
        self._wire, self._timeline = wire, wire.timeline
        self._books, self._world = books, world
        self._alarm = Alarm(wire.timeline, self._step)
        self._process: tuple[Controller, VirtualWorkers] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        if self._process is None:
            self.starts += 1
            self._books.reopen()
            workers = VirtualWorkers(self._wire, self._step, self._crashed)
            world, status = self._world(workers), ControllerStatus(self._timeline.head_clock())
            controller = Controller(world, self.settings, self._books, status, installation=self.installation)
            self._process = controller, workers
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
            self._process[0].poller.wake()
            self._alarm.set(0)

    def reload(self) -> None:
        """As on SIGHUP, or when the clock has jumped."""
        if self._process:
            controller, workers = self._process
            controller.reload(self._world(workers), self.settings)
            self._step()

    def _step(self) -> None:
        if self._process:
            self._alarm.set(max(self._process[0].step() - self._timeline.head_clock(), 0.001))

    def _crashed(self) -> None:
        self.kill()
        self._timeline.after(_RESTART_SECONDS, self.start)
