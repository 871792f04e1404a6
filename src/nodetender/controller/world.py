"""All that the controller is handed from outside, so that it can as well run in virtual time."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from nodetender.model.decisions import Probe
from nodetender.model.ports import Membership, Provider, Scheduler

T = TypeVar("T")


class Workers(Protocol):
    def submit(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        """Do the work elsewhere. `then` gets its result or its failure, in the thread that decides."""


@dataclass(frozen=True)
class World:
    scheduler: Scheduler
    providers: Mapping[str, Provider]
    membership: Membership | None
    probe: Callable[[Collection[Probe]], Mapping[Probe, bool]]  # leaves out what it could not find out
    workers: Workers
    now: Callable[[], float]
    new_token: Callable[[], str]
