"""Failed status checks and scheduled ends, which EC2 reports apart from an instance's state."""

import logging
import time
from collections.abc import Iterator, Mapping

from nodetender.model.ports import ProviderError
from nodetender.providers.ec2.api import Ec2Api, Record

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


class Health:
    def __init__(self, api: Ec2Api) -> None:
        self.troubles: Mapping[str, str] = {}  # by id, whoever's the instance is
        self._api = api
        self._read_at = float("-inf")
        self._failing = False

    def refresh(self) -> None:
        """If it is time to. A failure keeps the last answer, and does not spoil the census."""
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
