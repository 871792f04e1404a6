"""Following one cluster's VMs. A listing cut down to our fields is cheap, so every read is a census."""

import logging
import random
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodetender.batches import batches
from nodetender.model.instances import NO_CAPACITY, PREEMPTED, Instance, InstanceState, Listing
from nodetender.model.ports import ProviderError
from nodetender.providers.gce import records
from nodetender.providers.gce.api import GceApi, Record, errors_of, lacked_capacity
from nodetender.providers.gce.records import instance_from, instance_id, moment, zone_and_number

# A VM is STOPPING from when its system is told to shut down, and a preempted one then has this long.
# Its jobs are writing their checkpoints, and must not be started elsewhere yet.
SHUTDOWN_SECONDS = 30
_GOING = "Compute Engine is shutting it down"

log = logging.getLogger(__name__)

_PER_CALL = 50
_MOST_PER_READ = 1000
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
        self._lock = threading.Lock()

    def deleting(self, ids: Collection[str]) -> None:
        self._deleting.update(ids)

    def census(self, known: Collection[str]) -> Listing:
        with self._lock:
            instances, unreachable = self._list()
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
                if now - since < SHUTDOWN_SECONDS:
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
        self._endings.update(endings(self._api, (missing | stopped).difference(self._endings)))
        for instance in listed:
            ending = self._endings.get(instance.id)
            yield replace(instance, reason=ending.reason) if ending else instance
        for key in missing.intersection(self._endings):
            ending = self._endings[key]
            yield Instance(key, InstanceState.TERMINATED, reason=ending.reason, ended_at=ending.at)


# Whether a VM has ended, and why. A deleted VM just vanishes, but the zone's operations remember it.


@dataclass(frozen=True, slots=True)
class VmEnding:
    reason: str
    at: float | None


def endings(api: GceApi, ids: Collection[str]) -> Mapping[str, VmEnding]:
    """Those for which there is evidence. A zone that does not answer gives none, and spoils no other's."""
    by_zone = defaultdict(list)
    # Drawn by lot if there are too many, so that those with no evidence cannot crowd out the rest.
    for each in random.sample(sorted(ids), min(len(ids), _MOST_PER_READ)):
        zone, number = zone_and_number(each)
        if number.isdecimal():
            by_zone[zone].append(number)
    history = defaultdict(list)
    for zone, numbers in by_zone.items():
        try:
            for batch in batches(numbers, _PER_CALL):
                for operation in api.operations(zone, "targetId", *batch):
                    history[instance_id(zone, operation["targetId"])].append(operation)
        except ProviderError as error:
            log.warning("cannot find out what became of VMs in %s: %s", zone, error)
    return {each: ending for each, operations in history.items() if (ending := _ending(operations))}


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
