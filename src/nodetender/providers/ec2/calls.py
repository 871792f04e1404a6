"""Launching and terminating instances.

One launch is one RunInstances call, which may be repeated but never makes a second set of instances.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nodetender.batches import batches
from nodetender.model.instances import SPOT, Instance, Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch
from nodetender.providers.ec2 import records
from nodetender.providers.ec2.api import Ec2Api, Ec2Error, Filters, Pace, Record, naming_template
from nodetender.providers.ec2.records import TOKEN, instance_from, tags_for, tags_of
from nodetender.providers.ec2.settings import Ec2Options
from nodetender.providers.launch_idempotency import UnconfirmedLaunches, proving_nothing

LISTED_WITHIN = 300  # seconds; until then a listing may lack a new instance

_TEMPLATE_SECONDS = 30
_UNREAD_METADATA_OPTIONS = {"HttpTokens": "required"}  # rather than quietly allow IMDSv1

_BATCH = 200
_MOST_CALLS = 50  # half of EC2's burst; the controller asks again for what is left
_ABOUT_ONE_INSTANCE = ("InvalidInstanceID.", "OperationNotPermitted")


class Ec2Launcher:
    def __init__(self, api: Ec2Api) -> None:
        self._api = api
        self._unconfirmed = UnconfirmedLaunches()
        self._pace = Pace(burst=5, per_second=2)
        self._metadata_options: dict[tuple[str, str], tuple[Record, float]] = {}  # by template, and when read
        self._reading = threading.Lock()

    def launch(self, cluster: str, launch: Launch) -> list[Instance]:
        request = _request(cluster, launch) | self._metadata(launch)
        with self._unconfirmed.attempt(launch) as in_doubt:
            return self._run_again(request, launch) if in_doubt else self._run(request)

    def dry_run(self, cluster: str, launch: Launch) -> None:
        try:
            self._run(_request(cluster, launch) | self._metadata(launch) | {"DryRun": True})
        except Ec2Error as error:
            if error.code != "DryRunOperation":  # its way to say yes
                raise

    def _metadata(self, launch: Launch) -> dict[str, Record]:
        """The boot script reads the tags there. These options overwrite the template's, so repeat those."""
        template = template_of(launch)
        with self._reading:
            options, read_at = self._metadata_options.get(template, (_UNREAD_METADATA_OPTIONS, float("-inf")))
            if time.monotonic() - read_at > _TEMPLATE_SECONDS:
                with suppress(ProviderError):
                    options = self._api.template(*template).get("MetadataOptions", {})
                self._metadata_options[template] = options, time.monotonic()
        repeated = {key: value for key, value in options.items() if key != "State"}
        return {"MetadataOptions": repeated | {"InstanceMetadataTags": "enabled"}}

    def _run(self, request: Record) -> list[Instance]:
        with self._pace.turn():
            return _as_requested(self._api.run(request), request)

    def _run_again(self, request: Record, launch: Launch) -> list[Instance]:
        # Look first, because EC2 does not say for how long it remembers a token.
        found = self._find({f"tag:{TOKEN}": [launch.token]}, request)
        conclusive = time.time() - launch.created_at > LISTED_WITHIN
        if len(found) >= len(launch.nodes) or (found and conclusive):
            return found
        try:
            return self._run(request)
        except ProviderError as error:
            if isinstance(error, Ec2Error) and error.code.startswith("Idempotent"):
                # EC2 knows the token. Its instances may have ended, and lost their tags.
                found = self._find({"client-token": [launch.token]}, request)
                if found or conclusive:
                    return found
            # EC2 looks for room only if the token is new, but checks rates and rights before that.
            if conclusive or (not found and error.refusal in (Refusal.CAPACITY, Refusal.QUOTA)):
                raise
            raise ProviderError(str(error)) from None

    def _find(self, filters: Filters, request: Record) -> list[Instance]:
        with proving_nothing():
            return _as_requested(list(self._api.instances(filters)), request)


def _as_requested(records: list[Record], request: Record) -> list[Instance]:
    """With the tags that we asked for, which a reply need not repeat."""
    asked = request["TagSpecifications"][0]["Tags"]
    return [instance_from({**record, "Tags": asked}) for record in records]


def template_of(launch: Launch) -> tuple[str, str]:
    """Its name or id, and its version."""
    options = Ec2Options.model_validate(launch.options)
    if launch.offering.template:
        return launch.offering.template, "$Default"
    return options.template or launch.pool, options.template_version


def _request(cluster: str, launch: Launch) -> dict[str, Any]:
    """Made from the launch alone, since a repeated token must come with the same parameters."""
    template, version = template_of(launch)
    tagged = [{"Key": key, "Value": value} for key, value in tags_for(cluster, launch).items()]
    request: dict[str, Any] = {
        "ClientToken": launch.token,
        "LaunchTemplate": {**naming_template(template), "Version": version},
        "MinCount": len(launch.nodes) if launch.job else 1,
        "MaxCount": len(launch.nodes),
        "TagSpecifications": [{"ResourceType": "instance", "Tags": tagged}],
    }
    if launch.offering.type:
        request["InstanceType"] = launch.offering.type
    if launch.offering.zone:
        request["SubnetId"] = launch.offering.zone
    if launch.offering.market == SPOT:
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
    return request


# Terminating our own instances, and no others, when one bad id can spoil a whole call.


class Ec2Terminator:
    def __init__(self, api: Ec2Api) -> None:
        self._api = api
        self._refused_before: set[str] = set()

    def terminate(self, cluster: str, ids: Sequence[str], *, fence: bool) -> dict[str, str]:
        ours, errors = self._sort_out(cluster, ids)
        # Those that were refused before go last and alone, so that they hold up nobody twice.
        waiting = deque(batches((each for each in ours if each not in self._refused_before), _BATCH))
        waiting.extend([each] for each in ours if each in self._refused_before)
        self._refused_before.difference_update(set(ids) - set(ours))
        problem = "too many instances of this batch were refused"
        for _ in range(_MOST_CALLS):
            if not waiting:
                break
            batch = waiting.popleft()
            try:
                waiting.extendleft(self._send(batch, errors, fence))
            except ProviderError as error:
                waiting.append(batch)
                problem = str(error)
                break
        return errors | {each: problem for batch in waiting for each in batch}

    def _sort_out(self, cluster: str, ids: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """An id that EC2 does not list is in neither: it is long gone, or too new to be checked."""
        ours, errors = [], {}
        try:
            listed = list(self._api.instances_by_id(set(ids)))
        except ProviderError as error:
            listed = self._api.within_reach(error, (set(ids), {}))
        for record in listed:
            if record.get("State", {}).get("Name") in ("shutting-down", "terminated"):
                continue
            if tags_of(record).get(records.CLUSTER) == cluster:
                ours.append(record["InstanceId"])
            else:
                errors[record["InstanceId"]] = f"it lacks the tag {records.CLUSTER}={cluster}"
        return ours, errors

    def _send(self, batch: list[str], errors: dict[str, str], fence: bool) -> list[list[str]]:
        """Send one batch, and return the smaller batches to try in its place."""
        try:
            self._api.terminate(batch, at_once=fence)
        except Ec2Error as error:
            if not error.code.startswith(_ABOUT_ONE_INSTANCE):
                raise
            blamed = batch if len(batch) == 1 else [each for each in batch if each in str(error)]
            if not blamed:
                return batches(batch, (len(batch) + 1) // 2)
            errors.update(dict.fromkeys(blamed, str(error)))
            self._refused_before.update(blamed)
            return batches((each for each in batch if each not in blamed), _BATCH)
        self._refused_before.difference_update(batch)
        return []
