"""The real world, as the settings describe it."""

import secrets
import time
from collections.abc import Callable

from nodetender.controller.probes import probe_hosts
from nodetender.controller.world import World
from nodetender.membership import make_membership
from nodetender.model.installation import new_token
from nodetender.model.ports import Workers
from nodetender.providers import make_provider
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.root import Settings


def real_world(settings: Settings, workers: Workers, installation: Callable[[], str]) -> World:
    return World(
        scheduler=make_scheduler(settings),
        providers={name: make_provider(provider) for name, provider in settings.providers.items()},
        membership=make_membership(settings),
        probe=probe_hosts,
        workers=workers,
        now=time.time,
        new_token=lambda: new_token(installation(), secrets.randbits(128)),
    )
