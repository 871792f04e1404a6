"""One launch is one RunInstances call, which may be repeated but never makes a second set of instances."""

import re
import time
from typing import Any

from nodetender.model.instances import Instance, Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch
from nodetender.providers.doubts import Doubts, proving_nothing
from nodetender.providers.ec2 import tags
from nodetender.providers.ec2.api import Ec2Api, Filters, Record
from nodetender.providers.ec2.errors import Ec2Error
from nodetender.providers.ec2.pace import Pace
from nodetender.providers.ec2.records import instance_from
from nodetender.settings.providers import Ec2Options

LISTED_WITHIN = 300  # seconds; until then a listing may lack a new instance


class Launcher:
    def __init__(self, api: Ec2Api) -> None:
        self._api = api
        self._doubts = Doubts()
        self._pace = Pace(burst=5, per_second=2)

    def launch(self, cluster: str, launch: Launch) -> list[Instance]:
        request = _request(cluster, launch)
        with self._doubts.attempt(launch) as in_doubt:
            return self._run_again(request, launch) if in_doubt else self._run(request)

    def _run(self, request: Record) -> list[Instance]:
        with self._pace.turn():
            return _as_requested(self._api.run(request), request)

    def _run_again(self, request: Record, launch: Launch) -> list[Instance]:
        # Look first, because EC2 does not say for how long it remembers a token.
        found = self._find({f"tag:{tags.TOKEN}": [launch.token]}, request)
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


def _request(cluster: str, launch: Launch) -> Record:
    """Made from the launch alone, since a repeated token must come with the same parameters."""
    options = Ec2Options.model_validate(launch.options)
    template = options.template or launch.pool
    by = "LaunchTemplateId" if re.fullmatch(r"lt-[0-9a-f]{8,}", template) else "LaunchTemplateName"
    tagged = [{"Key": key, "Value": value} for key, value in tags.tags_for(cluster, launch).items()]
    request: dict[str, Any] = {
        "ClientToken": launch.token,
        "LaunchTemplate": {by: template, "Version": options.template_version},
        "MinCount": 1,
        "MaxCount": len(launch.nodes),
        "TagSpecifications": [{"ResourceType": "instance", "Tags": tagged}],
        "MetadataOptions": {"InstanceMetadataTags": "enabled"},  # for the boot script
    }
    if launch.offering.type:
        request["InstanceType"] = launch.offering.type
    if launch.offering.zone:
        request["SubnetId"] = launch.offering.zone
    if launch.offering.market == "spot":
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
    return request
