"""The real world, as the settings describe it."""

import time
import uuid

from nodetender.controller.probes import probe_hosts
from nodetender.controller.world import World
from nodetender.membership import make_membership
from nodetender.model.ports import Workers
from nodetender.providers import make_provider
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.root import Settings


def real_world(settings: Settings, workers: Workers) -> World:
    return World(
        scheduler=make_scheduler(settings),
        providers={name: make_provider(provider) for name, provider in settings.providers.items()},
        membership=make_membership(settings),
        probe=probe_hosts,
        workers=workers,
        now=time.time,
        new_token=lambda: str(uuid.uuid4()),
    )
