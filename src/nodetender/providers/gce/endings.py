"""Whether a VM has ended, and why. A deleted VM just vanishes, but the zone's operations remember it."""

import logging
import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nodetender.batches import batches
from nodetender.model.instances import NO_CAPACITY, PREEMPTED
from nodetender.model.ports import ProviderError
from nodetender.providers.gce.api import GceApi
from nodetender.providers.gce.errors import Record, errors_of, lacked_capacity
from nodetender.providers.gce.records import instance_id, moment, zone_and_number

log = logging.getLogger(__name__)

_PER_CALL = 50
_MOST_PER_READ = 1000
# The operations after which a VM that is no longer listed is surely gone, the most telling first.
_ENDINGS = {
    "compute.instances.preempted": PREEMPTED,
    "compute.instances.deferredDelete": "its time ran out",
    "delete": "deleted",
}


@dataclass(frozen=True, slots=True)
class Ending:
    reason: str
    at: float | None


def endings(api: GceApi, ids: Collection[str]) -> Mapping[str, Ending]:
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


def _ending(operations: Sequence[Record]) -> Ending | None:
    done = [each for each in operations if each.get("status") == "DONE"]
    for kind, reason in _ENDINGS.items():
        for each in done:
            if each.get("operationType") == kind and not errors_of(each):
                return Ending(reason, moment(each.get("endTime")))
    for each in done:
        if each.get("operationType") == "insert" and (errors := errors_of(each)):
            reason = NO_CAPACITY if lacked_capacity(errors) else str(errors[0].get("code"))
            return Ending(reason, moment(each.get("endTime")))
    return None
