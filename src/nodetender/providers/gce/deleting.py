"""Deleting our own VMs, and no others. Compute Engine takes one a call."""

import time
from collections import defaultdict
from collections.abc import Sequence

from nodetender import permit
from nodetender.model.ports import ProviderError
from nodetender.providers.gce import names
from nodetender.providers.gce.api import GceApi
from nodetender.providers.gce.errors import GceError
from nodetender.providers.gce.records import zone_and_number

_AT_ONCE = 8
_LONGEST = 60  # seconds; the controller asks again for what is left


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

    with permit.thread_pool(_AT_ONCE) as workers:
        outcomes = dict(zip(doomed, workers.map(delete_one, doomed), strict=True))
    return errors | {instance: error for instance, error in outcomes.items() if error}


def _sort_out(api: GceApi, cluster: str, ids: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Only a VM that is listed now with the cluster's label is doomed. Zones fail one by one."""
    label = names.to_label(cluster)
    by_zone: dict[str, dict[str, str]] = defaultdict(dict)
    for instance in ids:
        zone, number = zone_and_number(instance)
        if number.isdecimal():
            by_zone[zone][number] = instance
    doomed, errors = [], {}
    for zone, asked in by_zone.items():
        try:
            vms = api.vms(zone, names.CLUSTER, label)
        except ProviderError as error:
            errors.update(dict.fromkeys(asked.values(), str(error)))
            continue
        for vm in vms:
            ours = vm["id"] in asked and vm.get("labels", {}).get(names.CLUSTER) == label
            # One that is on its way down is left until it has arrived: most often it is being deleted.
            if ours and vm.get("status") not in ("STOPPING", "DEPROVISIONING"):
                doomed.append(asked[vm["id"]])
    return doomed, errors
