"""One fake cloud, in memory. The `command` provider and any wire-level stand-in are fronts on it."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from ipaddress import IPv4Address

from nodetender_lab.clock import Clock
from nodetender_lab.cloud_faults import CloudFaults
from nodetender_lab.cloud_model import (
    Call,
    GarbledReply,
    Instance,
    Machines,
    NoReply,
    Offering,
    Refused,
    State,
)
from nodetender_lab.errors import LabError
from nodetender_lab.spec import CLUSTER

_FIRST_ADDRESS = IPv4Address("10.77.16.1")  # those below are for hosts with a fixed address
_ANY_OFFERING = Offering()


class Cloud:
    """Safe to call from many threads. A slow or hanging call holds up no other."""

    def __init__(self, clock: Clock, machines: Machines | None = None) -> None:
        self.faults = CloudFaults()
        self.calls: list[Call] = []
        self.power_calls: list[tuple[str, str]] = []  # to the static nodes' BMCs: the action and the node
        self.peak_alive = 0  # of the cluster's own instances
        self._clock = clock
        self._machines = machines
        self._instances: dict[str, Instance] = {}
        self._pending: list[str] = []
        self._by_token: dict[tuple[str, str], list[str]] = {}
        self._fresh_addresses = (str(_FIRST_ADDRESS + n) for n in itertools.count())
        self._free_addresses: list[str] = []
        self._lock = threading.RLock()

    # What a provider may ask. These calls are recorded, and suffer the faults.

    def listing(self, cluster: str | None = CLUSTER) -> list[Instance]:
        """The instances with this tag, ended ones too; with None, everybody's."""
        self.calls.append(Call(self._clock.now(), "list"))
        self.hang_while(lambda: self.faults.listing == "hang")
        fault = self.faults.listing
        if fault == "fail":
            raise NoReply("the cloud's API is unavailable")
        if fault == "throttled":
            raise Refused("throttled", "too many requests")
        if fault == "garbage":
            raise GarbledReply
        if fault == "empty":
            return []
        return [each for each in self.instances(cluster) if each.alive or fault != "omit-ended"]

    def launch(
        self,
        cluster: str,
        pool: str,
        token: str,
        nodes: Sequence[str | None],
        offering: Offering = _ANY_OFFERING,
        *,
        all_or_none: bool = False,
    ) -> list[Instance]:
        """One instance for each node while there is room. None stands for a node to `bind` later."""
        self.calls.append(Call(self._clock.now(), "launch", tuple(nodes), pool, token, offering))
        self._clock.sleep(self.faults.launch_seconds)
        with self._lock:
            if (cluster, token) not in self._by_token:
                admitted = nodes[: self._admit(pool, offering, len(nodes), len(nodes) if all_or_none else 1)]
                self._by_token[cluster, token] = [
                    self.add(node, cluster, pool, token, offering, boots=self._will_boot(node)).id
                    for node in admitted
                ]
            made = [self._instances[each] for each in self._by_token[cluster, token]]
        self.hang_while(lambda: self.faults.launch_reply == "hang")
        if self.faults.launch_reply == "lost":
            raise NoReply("the connection was reset")
        return made

    def terminate(self, ids: Sequence[str]) -> None:
        """Like a real cloud, this ends an instance whatever its tag: care is the caller's job."""
        self.calls.append(Call(self._clock.now(), "terminate", tuple(ids)))
        if kind := self.faults.terminate_error:
            raise Refused(kind, f"terminate refused: {kind}")
        self._clock.sleep(self.faults.terminate_seconds)
        for instance_id in ids:
            if instance_id in self._instances:
                self.end(instance_id)

    def bind(self, instance_id: str, node: str) -> None:
        with self._lock:
            instance = self._store(replace(self._instances[instance_id], node=node))
            if self._machines and instance.state == "running" and instance.boots:
                self._machines.name(instance)

    # The truth, for scenarios to check.

    def instances(self, cluster: str | None = CLUSTER) -> list[Instance]:
        with self._lock:
            self.advance()
            return [each for each in self._instances.values() if cluster in (None, each.cluster)]

    def alive(self, cluster: str | None = CLUSTER) -> list[Instance]:
        return [each for each in self.instances(cluster) if each.alive]

    def instance(self, instance_id: str) -> Instance:
        self.advance()
        return self._instances[instance_id]

    def instance_of(self, node: str) -> Instance:
        """The newest live instance behind a node of this cluster, static nodes included."""
        for instance in reversed(self.alive(None)):
            if instance.node == node and instance.cluster in (CLUSTER, None):
                return instance
        raise LabError(f"{node} has no instance at the moment")

    # What happens without the provider's asking.

    def add(
        self,
        node: str | None,
        cluster: str | None = CLUSTER,
        pool: str | None = None,
        token: str | None = None,
        offering: Offering = _ANY_OFFERING,
        *,
        boots: bool = False,
        address: str | None = None,
    ) -> Instance:
        """An instance that somebody else made: an orphan, another cluster's, or (cluster=None) untagged."""
        with self._lock:
            instance_id = f"i-{len(self._instances) + 1:08x}"
            instance = Instance(instance_id, cluster, pool, node, token, offering, self._clock.now(), boots)
            self._store(replace(instance, address=address))
            self._pending.append(instance_id)
            alive = sum(each.alive and each.cluster == CLUSTER for each in self._instances.values())
            self.peak_alive = max(self.peak_alive, alive)
            return self._instances[instance_id]

    def end(self, instance_id: str, reason: str | None = None) -> None:
        self._power_off(instance_id, "terminated", reason)

    def stop(self, instance_id: str, reason: str | None = None) -> None:
        self._power_off(instance_id, "stopped", reason)

    def start(self, instance_id: str) -> None:
        """Run a stopped or pending instance now. A stopped one has kept its disk and its address."""
        with self._lock:
            instance = self._instances[instance_id]
            if instance.state in ("pending", "stopped"):
                address = instance.address or self._next_address()
                running = replace(instance, state="running", address=address, reason=None, ended_at=None)
                self._store(running)
                if self._machines and running.boots:
                    self._machines.power_on(running)

    def advance(self) -> None:
        """Run the pending instances whose time has come. Every read does this too."""
        with self._lock:
            due = self._clock.now() - self.faults.pending_seconds
            while self._pending and self._instances[self._pending[0]].launched_at <= due:
                instance = self._instances[self._pending.pop(0)]
                if instance.state == "pending":
                    self.start(instance.id)

    def mend(self) -> None:
        """Reset every fault, which also frees the calls that hang."""
        self.faults = CloudFaults()

    def _store(self, instance: Instance) -> Instance:
        self._instances[instance.id] = instance
        return instance

    def _power_off(self, instance_id: str, state: State, reason: str | None) -> None:
        with self._lock:
            instance = self._instances[instance_id]
            if instance.state in ("terminated", state):
                return
            if self._machines and instance.state == "running" and instance.boots:
                self._machines.power_off(instance)
            self._store(replace(instance, state=state, reason=reason, ended_at=self._clock.now()))
            if state == "terminated" and instance.address:
                self._free_addresses.append(instance.address)

    def _admit(self, pool: str, offering: Offering, wanted: int, least: int) -> int:
        if kind := self.faults.launch_error:
            raise Refused(kind, f"launch refused: {kind}")
        room = min([wanted, *self._room_left(pool, offering)])
        if room < least:
            raise Refused("capacity", f"no {offering.market} {offering.type} is free in {offering.zone}")
        return room

    def _room_left(self, pool: str, offering: Offering) -> Iterable[int]:
        for limit in self.faults.capacity:
            if limit.covers(pool, offering):
                yield limit.instances - sum(limit.covers(each.pool, each.offering) for each in self.alive())

    def _will_boot(self, node: str | None) -> bool:
        if self.faults.failed_boots > 0:
            self.faults.failed_boots -= 1
            return False
        return node not in self.faults.never_boot

    def _next_address(self) -> str:
        if self.faults.reuse_addresses and self._free_addresses:
            return self._free_addresses.pop()
        return next(self._fresh_addresses)

    def hang_while(self, hanging: Callable[[], bool]) -> None:
        deadline = self._clock.now() + self.faults.hang_seconds
        while hanging() and self._clock.now() < deadline:
            self._clock.sleep(0.25)
