"""Following one cluster's VMs. A listing cut down to our fields is cheap, so every read is a census."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nodetender.model.instances import Instance, InstanceState, Listing
from nodetender.providers.gce import names
from nodetender.providers.gce.api import GceApi
from nodetender.providers.gce.endings import Ending, endings
from nodetender.providers.gce.records import instance_from, zone_and_number

# A VM is STOPPING from when its system is told to shut down, and a preempted one then has this long.
# Its jobs are writing their checkpoints, and must not be started elsewhere yet.
SHUTDOWN_SECONDS = 30
_GOING = "Compute Engine is shutting it down"


class Watch:
    def __init__(self, api: GceApi, cluster: str) -> None:
        self._api = api
        self._cluster = cluster
        self._endings: dict[str, Ending] = {}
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
        label = names.to_label(self._cluster)
        vms, unreachable = self._api.all_vms(names.CLUSTER, label)
        now = time.monotonic()
        instances, stopping_since = [], {}
        for vm in vms:
            if vm.get("labels", {}).get(names.CLUSTER) != label:
                continue
            instance = instance_from(vm)
            if vm.get("status") == "STOPPING" and instance.id not in self._deleting:
                since = stopping_since[instance.id] = self._stopping_since.get(instance.id, now)
                if now - since < SHUTDOWN_SECONDS:
                    instance = replace(instance, state=InstanceState.RUNNING, ended_at=None, trouble=_GOING)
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
