"""All that the controller is handed from outside, so that it can as well run in virtual time."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from nodetender.model.decisions import Probe
from nodetender.model.ports import Membership, Provider, Scheduler, Workers


@dataclass(frozen=True)
class World:
    scheduler: Scheduler
    providers: Mapping[str, Provider]
    membership: Membership | None
    probe: Callable[[Collection[Probe]], Mapping[Probe, bool]]  # leaves out what it could not find out
    workers: Workers
    now: Callable[[], float]
    new_token: Callable[[], str]
