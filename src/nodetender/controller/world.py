"""All that the controller is handed from outside, so that it can as well run in virtual time."""

import asyncio
import errno
import secrets
import socket
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from nodetender.membership import make_membership
from nodetender.model.decisions import Probe
from nodetender.model.instances import new_token
from nodetender.model.ports import Membership, Provider, Scheduler, Workers
from nodetender.providers import make_provider
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.tables import Settings

_PROBE_SECONDS = 3  # long enough for the kernel to send the SYN again
_BRIEF_TRIES = (0, 0.15, 0.3)  # when each connection of a brief probe begins, in case a SYN is lost
_BRIEF_SECONDS = 0.6
_AT_ONCE = 200  # hosts; a process may usually have 1,024 files open


@dataclass(frozen=True)
class World:
    scheduler: Scheduler
    providers: Mapping[str, Provider]
    membership: Membership | None
    probe: Callable[[Collection[Probe]], Mapping[Probe, bool]]  # leaves out what it could not find out
    workers: Workers
    now: Callable[[], float]
    new_token: Callable[[], str]


# The real world, as the settings describe it.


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


# Asking hosts directly whether they are there.


def probe_hosts(probes: Collection[Probe]) -> Mapping[Probe, bool]:
    async def all_of_them() -> list[bool | None]:
        turns = asyncio.Semaphore(_AT_ONCE)
        return await asyncio.gather(*(_answers(probe, turns) for probe in probes))

    answers = zip(probes, asyncio.run(all_of_them()), strict=True)
    return {probe: answer for probe, answer in answers if answer is not None}


async def _answers(probe: Probe, turns: asyncio.Semaphore) -> bool | None:
    # Having no way to a host is our own trouble, unless its provider has said that it is gone.
    no_way = False if probe.brief else None
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            probe.address, probe.port, type=socket.SOCK_STREAM
        )
    except (OSError, UnicodeError):
        return no_way
    tries, seconds = (_BRIEF_TRIES, _BRIEF_SECONDS) if probe.brief else ((0,), _PROBE_SECONDS)
    async with turns:
        errors = await asyncio.gather(
            *(_connect(str(address[0]), probe.port, at, seconds) for *_, address in found for at in tries)
        )
    # A host that refuses is there; its daemon may only be restarting, with its jobs running on.
    if None in errors or errno.ECONNREFUSED in errors:
        return True
    if set(errors) <= {errno.ETIMEDOUT, errno.EHOSTUNREACH}:
        return False
    return no_way if errno.ENETUNREACH in errors else None


async def _connect(address: str, port: int, after: float, until: float) -> int | None:
    """The error's number, or None if the connection was accepted."""
    await asyncio.sleep(after)
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(address, port), until - after)
    except TimeoutError:
        return errno.ETIMEDOUT
    except OSError as error:
        return error.errno or errno.EIO
    writer.close()
    return None
