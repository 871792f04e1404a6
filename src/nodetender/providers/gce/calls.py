"""Launching and deleting VMs.

One launch is one bulk insert, which may be repeated but never makes a second set of VMs.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nodetender import lease_check
from nodetender.model.instances import SPOT, Instance, InstanceState, Offering
from nodetender.model.ports import ProviderError
from nodetender.model.records import Data, Launch
from nodetender.providers.gce import records
from nodetender.providers.gce.api import GceApi, GceError, Record, errors_of, failed_launch
from nodetender.providers.gce.records import instance_from, instance_id, zone_and_number
from nodetender.providers.gce.settings import GceOptions
from nodetender.providers.launch_idempotency import UnconfirmedLaunches, proving_nothing

_LONGEST_WAIT = 300  # then the outcome is unknown, and the next call waits for the same operation
_SPOT = {
    "provisioningModel": "SPOT",
    "preemptible": True,  # or the template's `false` stays, and is refused beside SPOT
    "instanceTerminationAction": "DELETE",
    "automaticRestart": False,
    "onHostMaintenance": "TERMINATE",
}

_AT_ONCE = 8
_LONGEST = 60  # seconds; the controller asks again for what is left


class GceLauncher:
    def __init__(self, api: GceApi) -> None:
        self._api = api
        self._unconfirmed = UnconfirmedLaunches()

    def launch(self, cluster: str, launch: Launch) -> list[Instance]:
        zone = launch.offering.zone
        body = _body(cluster, launch)
        with self._unconfirmed.attempt(launch) as in_doubt:
            operation = None
            if in_doubt:
                with proving_nothing():
                    operation = self._earlier_operation(launch)
                    # Operations are forgotten after some days, and request ids with them.
                    if operation is None and (listed := self._listed(launch)):
                        return listed
            operation = operation or self._api.bulk_insert(zone, launch.token, body)
            with proving_nothing():
                operation = self._wait(zone, operation)
                made, errors = self._outcome(launch, operation)
            if not made:
                raise failed_launch(errors)
            return made

    def _earlier_operation(self, launch: Launch) -> Record | None:
        found = self._api.operations(launch.offering.zone, launch.created_at)
        ours = (each for each in found if each.get("clientOperationId") == launch.token)
        return next((each for each in ours if each.get("operationType") == "bulkInsert"), None)

    def _wait(self, zone: str, operation: Record) -> Record:
        deadline = time.monotonic() + _LONGEST_WAIT
        pause = 0.1
        while operation.get("status") != "DONE":
            if time.monotonic() > deadline:
                raise ProviderError(f"Compute Engine is still at work on {operation['name']}")
            time.sleep(pause)
            pause = min(2 * pause, 2)
            operation = self._api.operation(zone, operation["name"])
        return operation

    def _outcome(self, launch: Launch, operation: Record) -> tuple[list[Instance], Sequence[Record]]:
        made = {instance.id: instance for instance in self._listed(launch)}
        errors = list(errors_of(operation))
        if len(made) < len(launch.nodes) and "operationGroupId" in operation:
            # Each VM has an operation of its own, which knows of one that is not listed yet, or not any more.
            zone = launch.offering.zone
            for each in self._api.operations(zone, launch.created_at):
                if each.get("operationGroupId") != operation["operationGroupId"]:
                    continue
                errors.extend(errors_of(each))
                if each.get("operationType") == "insert" and not errors_of(each):
                    key = instance_id(zone, each["targetId"])
                    node = records.node_of(each["targetLink"].rpartition("/")[2], launch.token)
                    made.setdefault(
                        key, Instance(key, InstanceState.PENDING, node, launch.pool, launch.token)
                    )
        return list(made.values()), errors

    def _listed(self, launch: Launch) -> list[Instance]:
        vms = self._api.vms(launch.offering.zone, records.TOKEN, records.to_label(launch.token))
        return [instance for instance in map(instance_from, vms) if instance.node]


def template_of(pool: str, options: Data, offering: Offering) -> str:
    template = offering.template or GceOptions.model_validate(options).template or pool
    return template if "/" in template else f"global/instanceTemplates/{template}"


def _body(cluster: str, launch: Launch) -> Record:
    labels = {records.CLUSTER: cluster, records.POOL: launch.pool, records.TOKEN: launch.token}
    # Merged into the template key by key. A list would replace the template's, so `metadata` is left alone.
    properties: dict[str, Any] = {"labels": {key: records.to_label(value) for key, value in labels.items()}}
    if launch.offering.type:
        properties["machineType"] = launch.offering.type
    if launch.offering.market == SPOT:
        notice = round(GceOptions.model_validate(launch.options).preemption_notice)
        properties["scheduling"] = _SPOT | (
            {"preemptionNoticeDuration": {"seconds": str(notice)}} if notice else {}
        )
    return {
        "count": str(len(launch.nodes)),
        "minCount": str(len(launch.nodes) if launch.job else 1),
        "sourceInstanceTemplate": template_of(launch.pool, launch.options, launch.offering),
        "instanceProperties": properties,
        # Google's scripts set the host name anew at each renewal of the lease, to the first part of this.
        "perInstanceProperties": {
            records.vm_name(node, launch.token): {"hostname": f"{node}.localdomain"} for node in launch.nodes
        },
    }


# Deleting our own VMs, and no others. Compute Engine takes one a call.


def delete(api: GceApi, cluster: str, ids: Sequence[str]) -> dict[str, str]:
    """Gives an error for each id that was refused, and does not wait for the operations."""
    doomed, errors = _sort_out(api, cluster, ids)
    deadline = time.monotonic() + _LONGEST

    def delete_one(instance: str) -> str | None:
        if time.monotonic() > deadline:
            return "its turn did not come in time"
        try:
            api.delete(*zone_and_number(instance))
        except ProviderError as error:
            return None if isinstance(error, GceError) and error.status == 404 else str(error)
        return None

    with lease_check.thread_pool(_AT_ONCE) as workers:
        outcomes = dict(zip(doomed, workers.map(delete_one, doomed), strict=True))
    return errors | {instance: error for instance, error in outcomes.items() if error}


def _sort_out(api: GceApi, cluster: str, ids: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Only a VM that is listed now with the cluster's label is doomed. Zones fail one by one."""
    label = records.to_label(cluster)
    by_zone: dict[str, dict[str, str]] = defaultdict(dict)
    for instance in ids:
        zone, number = zone_and_number(instance)
        if number.isdecimal():
            by_zone[zone][number] = instance
    doomed, errors = [], {}
    for zone, asked in by_zone.items():
        try:
            vms = api.vms(zone, records.CLUSTER, label)
        except ProviderError as error:
            errors.update(dict.fromkeys(asked.values(), str(error)))
            continue
        for vm in vms:
            ours = vm["id"] in asked and vm.get("labels", {}).get(records.CLUSTER) == label
            # One that is on its way down is left until it has arrived: most often it is being deleted.
            if ours and vm.get("status") not in ("STOPPING", "DEPROVISIONING"):
                doomed.append(asked[vm["id"]])
    return doomed, errors
