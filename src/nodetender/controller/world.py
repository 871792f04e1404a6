"""All that the controller is handed from outside, so that it can as well run in virtual time."""

import secrets
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from nodetender.controller.probes import probe_hosts
from nodetender.membership import make_membership
from nodetender.model.decisions import Probe
from nodetender.model.heartbeats import ProbeReply
from nodetender.model.instances import new_token
from nodetender.model.ports import Membership, PowerControl, Provider, Scheduler, Workers
from nodetender.power.fence_agents import FenceAgents
from nodetender.providers import make_provider
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.tables import Settings


@dataclass(frozen=True)
class World:
    scheduler: Scheduler
    providers: Mapping[str, Provider]
    membership: Membership | None
    probe: Callable[[Collection[Probe], float], Mapping[Probe, ProbeReply]]  # as `probe_hosts`
    workers: Workers
    now: Callable[[], float]
    new_token: Callable[[], str]
    power: PowerControl | None = None


def real_world(settings: Settings, workers: Workers, installation: Callable[[], str]) -> World:
    return World(
        scheduler=make_scheduler(settings),
        providers={name: make_provider(provider) for name, provider in settings.providers.items()},
        membership=make_membership(settings),
        probe=probe_hosts,
        workers=workers,
        now=time.time,
        new_token=lambda: new_token(installation(), secrets.randbits(128)),
        power=FenceAgents(settings.power_of),
    )
