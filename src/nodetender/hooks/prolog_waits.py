"""How long each job's prolog waits. One poll of Slurm serves them all.

A job cannot start before its prolog ends, so this is also the one moment at which a single-use node can be
drained without a race.
"""

import asyncio
import math
import socket
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from nodetender import hostlists
from nodetender.hooks.wake import wake
from nodetender.model.calls import Retire
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.config import limit_in, limit_in_slurm_conf, usable_part
from nodetender.schedulers.slurm.node_calls import change_nodes
from nodetender.schedulers.slurm.nodes import read_nodes
from nodetender.schedulers.slurm.tools import SlurmTools

T = TypeVar("T")

_LONGEST_WAIT = 900  # after this, Slurm's own tick starts the job
_ADDRESS_WAIT = 5  # a node can register before it is given its address; at some sites it never is
_MOST_FAILURES = 3
_SHORTEST_PAUSE = 0.1  # between polls, however many prologs arrive
_LONGEST_PAUSE = 2
_AT_ONCE = 0.2  # most prologs have ended by then, and need not know Slurm's limit
_LIMIT_KEPT = 2  # a reconfigure may change it


class Waits:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._reads = ThreadPoolExecutor(1)
        self._lookups, self._retirements = (
            _SharedCalls(ThreadPoolExecutor(8)),
            _SharedCalls(ThreadPoolExecutor(4)),
        )
        self._poller = _Poller(tools, self._reads)
        self._limit: asyncio.Future[str] | None = None
        self._limit_asked_at = -math.inf

    async def wait(self, hostlist: str, started_at: float) -> None:
        """Until the nodes are up or will not be, or Slurm's limit is near, whatever hangs meanwhile."""
        last = time.monotonic() + _LONGEST_WAIT

        def deadline_for(limit: float) -> float:
            return min(started_at + usable_part(limit), last)

        async def learn_limit() -> None:
            await asyncio.sleep(_AT_ONCE)
            while (limit := await self._read_limit()) is None:
                await asyncio.sleep(_LIMIT_KEPT)
            timer.reschedule(deadline_for(limit))

        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline_for(limit_in_slurm_conf())) as timer:
                learning = asyncio.create_task(learn_limit())
                try:
                    await self._follow(hostlists.expand(hostlist), timer)
                finally:
                    learning.cancel()

    async def _follow(self, names: Sequence[str], timer: asyncio.Timeout) -> None:
        began, last_booting, pause = time.monotonic(), -math.inf, 0.0
        while True:
            nodes = await self._poller.read(names, pause)
            if len(nodes) < len(names) or any(node.down or not node.busy for node in nodes):
                return  # the job has lost them
            now = time.monotonic()
            if any(node.power is not Power.ON for node in nodes):
                last_booting = now
            elif await self._can_be_reached(nodes, by_name=now - last_booting >= _ADDRESS_WAIT):
                await self._retire_single_use(nodes)
                return
            pause = min(0.3 + (now - began) / 30, _LONGEST_PAUSE)
            if (timer.when() or math.inf) - now < pause + _LONGEST_PAUSE:
                # There may be no later look. Unlike a drain, this spares the job of a node that is booting.
                await self._retire_single_use(nodes)

    async def _can_be_reached(self, nodes: Sequence[Node], *, by_name: bool) -> bool:
        for name in (node.name for node in nodes if node.elastic and node.address is None):
            if not by_name or not await self._lookups.call(name, _resolves, name):
                return False
        return True

    async def _retire_single_use(self, nodes: Sequence[Node]) -> None:
        reason = Purpose.RETIRING.reason("single use")
        wanted = (node for node in nodes if node.single_use and node.powered and node.drain is None)
        if calls := tuple(Retire(node, reason) for node in wanted):
            await self._retirements.call(calls, change_nodes, self._tools, calls)
            wake()

    async def _read_limit(self) -> float | None:
        if self._limit is None or (
            self._limit.done() and time.monotonic() - self._limit_asked_at > _LIMIT_KEPT
        ):
            loop, self._limit_asked_at = asyncio.get_running_loop(), time.monotonic()
            self._limit = loop.run_in_executor(self._reads, self._tools.run, "scontrol", "show", "config")
        try:
            return limit_in(await asyncio.shield(self._limit))
        except SchedulerError:
            return None


class _Poller:
    """Reads the nodes of all who wait, as soon as the keenest of them asks."""

    def __init__(self, tools: SlurmTools, worker: ThreadPoolExecutor) -> None:
        self._tools, self._worker = tools, worker
        self._names: set[str] = set()
        self._next: asyncio.Future[Mapping[str, Node] | Exception] | None = None
        self._due = math.inf
        self._polling: asyncio.Task[None] | None = None

    async def read(self, names: Sequence[str], pause: float) -> list[Node]:
        """From a poll that begins after this call: an earlier one may not show the job on its nodes."""
        failures = 0
        while isinstance(nodes := await self._ask(names, 0.5 if failures else pause), Exception):
            failures += 1
            if failures == _MOST_FAILURES:
                raise nodes
        return [nodes[name] for name in names if name in nodes]

    async def _ask(self, names: Sequence[str], pause: float) -> Mapping[str, Node] | Exception:
        self._names.update(names)
        self._due = min(self._due, time.monotonic() + pause)
        self._next = self._next or asyncio.get_running_loop().create_future()
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        return await asyncio.shield(self._next)

    async def _poll(self) -> None:
        loop = asyncio.get_running_loop()
        while answer := self._next:
            if time.monotonic() >= self._due:
                names, self._names, self._next, self._due = sorted(self._names), set(), None, math.inf
                try:
                    answer.set_result(
                        await loop.run_in_executor(self._worker, read_nodes, self._tools, names)
                    )
                except Exception as error:
                    answer.set_result(error)
            await asyncio.sleep(_SHORTEST_PAUSE)


class _SharedCalls:
    """Blocking calls. Whoever asks for one that is under way gets its result."""

    def __init__(self, workers: ThreadPoolExecutor) -> None:
        self._workers = workers
        self._under_way: dict[Hashable, asyncio.Future[Any]] = {}

    async def call(self, key: Hashable, function: Callable[..., T], *arguments: object) -> T:
        if key not in self._under_way:
            self._under_way[key] = asyncio.get_running_loop().run_in_executor(
                self._workers, function, *arguments
            )
            self._under_way[key].add_done_callback(lambda _: self._under_way.pop(key))
        result: T = await asyncio.shield(self._under_way[key])
        return result


def _resolves(name: str) -> bool:
    """Slurm falls back on this very look-up, and requeues the job if it fails."""
    try:
        socket.getaddrinfo(name, None)
    except (OSError, UnicodeError):
        return False
    return True
