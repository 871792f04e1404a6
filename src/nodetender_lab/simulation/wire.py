"""The way between the controller and the world: calls take time, and the controller may die during one."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import TypeVar

from nodetender.errors import NodetenderError
from nodetender.model.instances import Listing
from nodetender.model.members import Member
from nodetender.model.records import Launch
from nodetender_lab.simulation.timeline import Timeline

T = TypeVar("T")


class Crash(BaseException):
    """The controller or an agent is killed. Like SIGKILL, it cannot be caught."""


class Witness:
    """Sees what nodetender does at the moment that it takes effect. This one has no opinion."""

    @contextmanager
    def command(self) -> Iterator[None]:
        yield

    def listed(self, listing: Listing) -> None: ...

    def launching(self, launch: Launch) -> None: ...

    def asked_to_terminate(self, ids: Sequence[str]) -> None:
        """The cloud may yet refuse."""

    def terminating(self, ids: Sequence[str]) -> None: ...

    def switching(self, node: str, *, on: bool) -> None: ...

    def publishing(self, members: Collection[Member]) -> None: ...


class Wire:
    def __init__(self, timeline: Timeline, chance: Random) -> None:
        self.timeline, self.chance = timeline, chance
        self.witness = Witness()
        self.moments = 0  # so far: one before each call that changes something, and one after
        self.crash_at: int | None = None
        self.extra_seconds = 0.0  # that the reply to the work in hand will take

    def latency(self) -> float:
        return self.chance.uniform(0.02, 0.3)

    @contextmanager
    def changing(self) -> Iterator[None]:
        self._pass_moment()
        try:
            yield
        finally:
            self._pass_moment()

    def _pass_moment(self) -> None:
        self.moments += 1
        if self.moments == self.crash_at:
            raise Crash


class VirtualWorkers:
    """One process's workers. Work is done at a single instant, between its asking and its answer."""

    def __init__(self, wire: Wire, answered: Callable[[], None], crashed: Callable[[], None]) -> None:
        self.alive = True
        self._wire, self._answered, self._crashed = wire, answered, crashed

    def submit(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        self._wire.timeline.after(self._wire.latency(), lambda: self._do(work, then))

    def _do(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        if not self.alive:
            return
        wire = self._wire
        wire.extra_seconds = 0
        try:
            result: T | Exception = work()
        except Crash:
            self._crashed()
            return
        except NodetenderError as error:  # any other exception is a bug, and ends the simulation
            result = error
        wire.timeline.after(wire.latency() + wire.extra_seconds, lambda: self._answer(result, then))

    def _answer(self, result: T | Exception, then: Callable[[T | Exception], None]) -> None:
        if not self.alive:
            return
        try:
            then(result)
        except Crash:
            self._crashed()
        else:
            self._answered()
