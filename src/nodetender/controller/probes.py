"""Asking hosts directly whether they are there."""

import asyncio
import errno
from collections.abc import Collection, Mapping

from nodetender.model.decisions import Probe

_SECONDS = 3  # long enough for the kernel to send the SYN again
_AT_ONCE = 256


def probe_hosts(probes: Collection[Probe]) -> Mapping[Probe, bool]:
    async def all_of_them() -> list[bool | None]:
        turns = asyncio.Semaphore(_AT_ONCE)
        return await asyncio.gather(*(_answers(probe, turns) for probe in probes))

    answers = zip(probes, asyncio.run(all_of_them()), strict=True)
    return {probe: answer for probe, answer in answers if answer is not None}


async def _answers(probe: Probe, turns: asyncio.Semaphore) -> bool | None:
    async with turns:
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(probe.address, probe.port), _SECONDS)
        except ConnectionRefusedError:
            return True  # the host is there; its daemon may only be restarting, with its jobs running on
        except TimeoutError:
            return False
        except OSError as error:
            return False if error.errno == errno.EHOSTUNREACH else None  # anything else is our own trouble
        writer.close()
        return True
