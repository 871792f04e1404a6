"""Following one cluster's instances, and their failed status checks and scheduled ends, at little cost."""

import logging
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from nodetender.model.instances import Instance, InstanceState
from nodetender.model.ports import ProviderError
from nodetender.providers.ec2.api import IDS_PER_FILTER, Ec2Api, Record
from nodetender.providers.ec2.calls import LISTED_WITHIN
from nodetender.providers.ec2.records import CLUSTER, instance_from

log = logging.getLogger(__name__)

_PERIOD = 30  # EC2 runs its checks once a minute
_IMPAIRED_FOR = 120  # a job that swaps hard can fail one check and recover
_CHECKS = {"SystemStatus": "system", "InstanceStatus": "instance", "AttachedEbsStatus": "EBS"}
_EVENTS = ("instance-retirement", "instance-stop", "instance-reboot", "system-reboot")
# Filters are joined by AND, so each is a call. Unfiltered, the answer would hold the whole region.
_QUESTIONS = (
    {"system-status.status": ("impaired",)},
    {"instance-status.status": ("impaired",)},
    {"attached-ebs-status.status": ("impaired",)},
    {"event.code": _EVENTS},
)

_STATE = "instance-state-name"
_EXISTING = ("pending", "running", "stopping", "stopped")
_ENDING = ("shutting-down", "stopping", "stopped")
_MOST_BY_ID = 2 * IDS_PER_FILTER  # beyond that, one call by tag is cheaper
_TERMINATED_PER_SECOND = 60  # how many of the terminated a read by tag may spend its time on


class StatusChecks:
    def __init__(self, api: Ec2Api) -> None:
        self.troubles: Mapping[str, str] = {}  # by id, whoever's the instance is
        self._api = api
        self._read_at = float("-inf")
        self._failing = False

    def refresh(self) -> None:
        """Read them if it is time to. A failure keeps the last answer, and does not spoil the census."""
        if time.monotonic() - self._read_at < _PERIOD:
            return
        try:
            statuses = (status for filters in _QUESTIONS for status in self._api.statuses(filters))
            self.troubles = {each["InstanceId"]: trouble for each in statuses for trouble in _troubles(each)}
            self._failing = False
        except ProviderError as error:
            if not self._failing:
                log.warning("cannot read EC2's status checks and scheduled events: %s", error)
            self._failing = True
        self._read_at = time.monotonic()


def _troubles(status: Record) -> Iterator[str]:
    for event in status.get("Events", ()):
        over = event.get("Description", "").startswith(("[Completed]", "[Canceled]"))
        if event.get("Code") in _EVENTS and not over:
            when = f" for {event['NotBefore']:%Y-%m-%d %H:%M} UTC" if "NotBefore" in event else ""
            yield f"EC2 has scheduled {event['Code']}{when}"
    for key, name in _CHECKS.items():
        check = status.get(key, {})
        since = [
            each["ImpairedSince"].timestamp() for each in check.get("Details", ()) if "ImpairedSince" in each
        ]
        if check.get("Status") == "impaired" and time.time() - min(since, default=0) >= _IMPAIRED_FOR:
            yield f"it fails EC2's {name} status check"


# Following one cluster's instances at little cost.
#
# botocore needs about 1 ms for each instance that it reads, so only the census lists them all. The status
# read asks about those that are changing, and which of the rest have stopped running.


@dataclass(frozen=True, slots=True)
class _Sighting:
    instance: Instance
    at: float  # when the read began
    listed: bool = True  # False while only the launch's reply has told of it


class Ec2Watch:
    def __init__(self, api: Ec2Api, health: StatusChecks, cluster: str) -> None:
        self._api = api
        self._health = health
        self._ours = {f"tag:{CLUSTER}": [cluster]}
        self._latest: dict[str, _Sighting] = {}
        self._well: Mapping[str, Instance] = {}  # at the last census
        self._terminated_due = float("-inf")
        self._lock = threading.Lock()

    def expect(self, launched: Iterable[Instance]) -> None:
        with self._lock:
            for instance in launched:
                self._latest.setdefault(instance.id, _Sighting(instance, time.monotonic(), listed=False))

    def status(self, known: Collection[str]) -> list[Instance]:
        """All but those that the last census found well, and that have not changed since."""
        began = time.monotonic()
        unsettled = [each for each in self._news(known) if not _is_steady(each)]
        changing = {each.id for each in unsettled if not _is_gone(each)}
        with self._lock:
            strangers = set(known).difference(self._latest)
        # After a restart every instance is a stranger, and the census that is under way will meet them.
        if len(strangers) <= _MOST_BY_ID:
            changing |= strangers
        steady = set(known).difference(changing, (each.id for each in unsettled))
        try:
            records = [*self._api.instances_by_id(changing), *self._no_longer_running(steady)]
        except ProviderError as error:
            records = self._api.within_reach(
                error, (changing, {}), (steady, {_STATE: (*_ENDING, "terminated")})
            )
        self._note(records, began)
        return self._news(known)

    def census(self, known: Collection[str]) -> list[Instance]:
        began, placed = time.monotonic(), set(self._api.zones)
        self._note(self._api.instances({**self._ours, _STATE: _EXISTING}), began)
        gone = {each.id for each in self._recall(known) if _is_gone(each)}
        with self._lock:
            seen = {key for key, sighting in self._latest.items() if sighting.at >= began}
        self._note(self._api.instances_by_id(set(known) - seen - gone), began)
        if seen:  # here and not in the status read, which nothing may hold up
            self._health.refresh()
        with self._lock:
            self._latest = {
                key: sighting
                for key, sighting in self._latest.items()
                if key in gone or sighting.at >= began - (0 if sighting.listed else LISTED_WITHIN)
            }
            ids = list(self._latest)
        for each in placed.difference(ids):
            self._api.zones.pop(each, None)
        counted = self._recall(ids)
        self._well = {each.id: each for each in counted if _is_steady(each) and not each.trouble}
        return counted

    def _no_longer_running(self, ids: Collection[str]) -> Iterator[Record]:
        if len(ids) <= _MOST_BY_ID:
            yield from self._api.instances_by_id(ids, {_STATE: (*_ENDING, "terminated")})
            return
        # The terminated stay listed for an hour, and after a busy one there are thousands. They are then read
        # less often, which loses little: on its way there an instance spends many seconds shutting down.
        began = time.monotonic()
        thorough = began >= self._terminated_due
        states = (*_ENDING, "terminated") if thorough else _ENDING
        terminated = 0
        for record in self._api.instances({**self._ours, _STATE: states}):
            terminated += record.get("State", {}).get("Name") == "terminated"
            if record["InstanceId"] in ids:
                yield record
        if thorough:
            self._terminated_due = began + terminated / _TERMINATED_PER_SECOND

    def _note(self, records: Iterable[Record], began: float) -> None:
        instances = [instance_from(record) for record in records]
        with self._lock:
            for instance in instances:
                last = self._latest.get(instance.id)
                if (
                    last
                    and last.instance.state is InstanceState.TERMINATED
                    and not (last.instance.ending and _is_gone(instance))
                ):
                    # A server that lags behind may still call it running.
                    self._latest[instance.id] = replace(last, at=max(last.at, began), listed=True)
                elif not (last and last.listed and last.at > began):
                    self._latest[instance.id] = _Sighting(instance, max(last.at, began) if last else began)

    def _news(self, ids: Iterable[str]) -> list[Instance]:
        with self._lock:
            latest, well = self._latest, self._well
            changed = [each for each in ids if each in latest and latest[each].instance is not well.get(each)]
        return self._recall(changed)

    def _recall(self, ids: Iterable[str]) -> list[Instance]:
        with self._lock:
            instances = [self._latest[each].instance for each in ids if each in self._latest]
        troubles = self._health.troubles
        return [
            replace(each, trouble=troubles[each.id]) if each.id in troubles and not each.state.ended else each
            for each in instances
        ]


def _is_gone(instance: Instance) -> bool:
    return instance.state is InstanceState.TERMINATED and not instance.ending


def _is_steady(instance: Instance) -> bool:
    return instance.state is InstanceState.RUNNING and instance.address is not None
