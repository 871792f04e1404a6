"""Following one cluster's VMs. A listing cut down to our fields is cheap, so every read is a census."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nodetender.model.instances import Instance, InstanceState, Listing
from nodetender.model.ports import ProviderError
from nodetender.providers.gce import names
from nodetender.providers.gce.api import GceApi
from nodetender.providers.gce.endings import Ending, endings
from nodetender.providers.gce.launching import operation_of
from nodetender.providers.gce.records import instance_from, zone_and_number

# A VM is STOPPING from when its system is told to shut down, and a preempted one then has this long.
# Its jobs are writing their checkpoints, and must not be started elsewhere yet.
SHUTDOWN_SECONDS = 30
_GOING = "Compute Engine is shutting it down"
_LONGEST_INSERT = 900


class Watch:
    def __init__(self, api: GceApi, cluster: str) -> None:
        self._api = api
        self._cluster = cluster
        self._endings: dict[str, Ending] = {}
        self._stopping_since: dict[str, float] = {}
        self._deleting: set[str] = set()
        self._finished: set[str] = set()  # the tokens whose bulk insert is over
        self._lock = threading.Lock()

    def deleting(self, ids: Collection[str]) -> None:
        self._deleting.update(ids)

    def census(self, known: Collection[str]) -> Listing:
        with self._lock:
            known = set(known)
            instances, complete = self._list()
            if self._notice_finished_inserts(instances, known):
                instances, complete = self._list()  # the first may have been taken half-way through
            self._finished &= {each.token for each in instances}
            # Part of a launch would pass for all of it, and the other nodes would be launched a second time.
            shown = [each for each in instances if not self._may_be_half_made(each, known)]
            return Listing(tuple(self._with_endings(shown, known)), complete)

    def _list(self) -> tuple[list[Instance], bool]:
        label = names.to_label(self._cluster)
        vms, complete = self._api.all_vms(names.CLUSTER, label)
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
        return instances, complete

    def _may_be_half_made(self, instance: Instance, known: Collection[str]) -> bool:
        is_new = time.time() - (instance.launched_at or 0) < _LONGEST_INSERT
        is_ours = instance.node is not None and instance.id not in known
        return is_new and is_ours and instance.token not in self._finished

    def _notice_finished_inserts(self, instances: Sequence[Instance], known: Collection[str]) -> bool:
        unsure = {
            each.token: zone_and_number(each.id)[0]
            for each in instances
            if each.token and self._may_be_half_made(each, known)
        }
        for token, zone in unsure.items():
            try:
                operation = operation_of(self._api, zone, token)
            except ProviderError:
                continue  # the next read asks again
            if operation is None or operation.get("status") == "DONE":
                self._finished.add(token)
        return not self._finished.isdisjoint(unsure)

    def _with_endings(self, listed: Sequence[Instance], known: set[str]) -> Iterator[Instance]:
        missing = known.difference(each.id for each in listed)
        stopped = known.intersection(each.id for each in listed if each.state.ended)
        self._deleting.intersection_update(known)
        self._endings = {key: each for key, each in self._endings.items() if key in missing or key in stopped}
        self._endings.update(endings(self._api, (missing | stopped).difference(self._endings)))
        for instance in listed:
            ending = self._endings.get(instance.id)
            yield replace(instance, reason=ending.reason) if ending else instance
        for key in missing.intersection(self._endings):
            ending = self._endings[key]
            yield Instance(key, InstanceState.TERMINATED, reason=ending.reason, ended_at=ending.at)
