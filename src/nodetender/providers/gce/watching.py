"""Following one cluster's VMs. A listing cut down to our fields is cheap, so every read is a census."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from nodetender.model.instances import (
    NO_CAPACITY,
    ON_DEMAND,
    PREEMPTED,
    SPOT,
    Instance,
    InstanceState,
    Listing,
)
from nodetender.model.ports import ProviderError
from nodetender.providers.gce import records
from nodetender.providers.gce.api import GceApi, Record, errors_of, lacked_capacity
from nodetender.providers.gce.records import instance_from, instance_id, moment, zone_and_number
from nodetender.text import DAY

# A VM is STOPPING from when its system is told to shut down, and then has this long.
# Its jobs are writing their checkpoints, and must not be started elsewhere yet.
SHUTDOWN_SECONDS = {SPOT: 30, ON_DEMAND: 120}
_GOING = "Compute Engine is shutting it down"

log = logging.getLogger(__name__)

_LONGEST_AWAY = 7 * DAY  # how far back a controller that has just started looks for the end of a VM
_LONGEST_LAUNCH = 600
# The operations after which a VM that is no longer listed is surely gone, the most telling first.
_ENDINGS = {
    "compute.instances.preempted": PREEMPTED,
    "compute.instances.deferredDelete": "its time ran out",
    "delete": "deleted",
}


class GceWatch:
    def __init__(self, api: GceApi, cluster: str) -> None:
        self._api = api
        self._cluster = cluster
        self._endings: dict[str, VmEnding] = {}
        self._stopping_since: dict[str, float] = {}
        self._deleting: set[str] = set()
        self._since: dict[str, float] = {}  # for each VM: no operation before this can tell of its end
        self._counted_at = time.time() - _LONGEST_AWAY
        self._lock = threading.Lock()

    def deleting(self, ids: Collection[str]) -> None:
        self._deleting.update(ids)

    def census(self, known: Collection[str]) -> Listing:
        with self._lock:
            began = time.time()
            instances, unreachable = self._list()
            self._since = {each: self._since.get(each, self._counted_at - _LONGEST_LAUNCH) for each in known}
            well = (each.id for each in instances if each.state is InstanceState.RUNNING and not each.trouble)
            self._since |= dict.fromkeys(well, began)
            self._counted_at = began
            # To ask such a zone about its VMs would hold up the news from all the others.
            within_reach = {each for each in known if zone_and_number(each)[0] not in unreachable}
            return Listing(tuple(self._with_endings(instances, within_reach)), complete=not unreachable)

    def _list(self) -> tuple[list[Instance], set[str]]:
        label = records.to_label(self._cluster)
        vms, unreachable = self._api.all_vms(records.CLUSTER, label)
        now = time.monotonic()
        instances, stopping_since = [], {}
        for vm in vms:
            if vm.get("labels", {}).get(records.CLUSTER) != label:
                continue
            instance = instance_from(vm)
            if vm.get("status") == "STOPPING" and instance.id not in self._deleting:
                since = stopping_since[instance.id] = self._stopping_since.get(instance.id, now)
                if now - since < SHUTDOWN_SECONDS[instance.offering.market]:
                    instance = replace(
                        instance, state=InstanceState.RUNNING, ended_at=None, ending=False, trouble=_GOING
                    )
            instances.append(instance)
        self._stopping_since = stopping_since
        return instances, unreachable

    def _with_endings(self, listed: Sequence[Instance], known: set[str]) -> Iterator[Instance]:
        missing = known.difference(each.id for each in listed)
        stopped = known.intersection(each.id for each in listed if each.state.ended)
        self._deleting &= known
        self._endings = {key: each for key, each in self._endings.items() if key in missing or key in stopped}
        self._find_endings((missing | stopped).difference(self._endings))
        for instance in listed:
            ending = self._endings.get(instance.id)
            yield replace(instance, reason=ending.reason) if ending else instance
        for key in missing.intersection(self._endings):
            ending = self._endings[key]
            yield Instance(key, InstanceState.TERMINATED, reason=ending.reason, ended_at=ending.at)

    def _find_endings(self, ids: Collection[str]) -> None:
        """A zone that does not answer gives no evidence, and spoils no other's."""
        by_zone = defaultdict(list)
        for each in ids:
            zone, number = zone_and_number(each)
            if number.isdecimal():
                by_zone[zone].append(each)
        for zone, theirs in by_zone.items():
            history = defaultdict(list)
            try:
                for operation in self._api.operations(zone, min(self._since[each] for each in theirs)):
                    history[instance_id(zone, operation.get("targetId", ""))].append(operation)
            except ProviderError as error:
                log.warning("cannot find out what became of VMs in %s: %s", zone, error)
                continue
            for each in theirs:
                if ending := _ending(history[each]):
                    self._endings[each] = ending
                elif all(operation.get("status") == "DONE" for operation in history[each]):
                    self._since[each] = self._counted_at


# Whether a VM has ended, and why. A deleted VM just vanishes, but the zone's operations remember it.


@dataclass(frozen=True, slots=True)
class VmEnding:
    reason: str
    at: float | None


def _ending(operations: Sequence[Record]) -> VmEnding | None:
    done = [each for each in operations if each.get("status") == "DONE"]
    for kind, reason in _ENDINGS.items():
        for each in done:
            if each.get("operationType") == kind and not errors_of(each):
                return VmEnding(reason, moment(each.get("endTime")))
    for each in done:
        if each.get("operationType") == "insert" and (errors := errors_of(each)):
            reason = NO_CAPACITY if lacked_capacity(errors) else str(errors[0].get("code"))
            return VmEnding(reason, moment(each.get("endTime")))
    return None
