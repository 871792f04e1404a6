"""EC2's query API over the lab's fake cloud, with the habits that make the real one hard to use."""

import base64
import itertools
import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from nodetender_lab.cloud_model import Instance, NoReply, Offering, Refused
from tests.providers.standins import ec2_xml
from tests.providers.standins.server import StandIn

TEMPLATE = "compute"
TEMPLATE_DATA = {
    "imageId": "ami-0123456789abcdef0",
    "instanceType": "t3.micro",
    "userData": base64.b64encode(b"#!/bin/sh\nnodetender boot-wait\n").decode(),
    "metadataOptions": {"state": "pending", "httpTokens": "required", "httpPutResponseHopLimit": 2},
}
# vCPUs, MiB and GPUs
TYPES = {
    "t3.micro": (2, 1024, 0),
    "c7i.large": (2, 4096, 0),
    "c6i.large": (2, 4096, 0),
    "g5.xlarge": (4, 16384, 1),
}
_REFUSALS = {
    "capacity": (500, "InsufficientInstanceCapacity"),
    "quota": (400, "VcpuLimitExceeded"),
    "throttled": (503, "RequestLimitExceeded"),
    "config": (400, "InvalidAMIID.NotFound"),
    "refused": (400, "PendingVerification"),
}
_REASONS = {
    None: "Client.UserInitiatedShutdown",
    "preempted": "Server.SpotInstanceTermination",
    "capacity": "Server.InsufficientInstanceCapacity",
}


class Ec2Refusal(Exception):
    def __init__(self, status, code, message=""):
        super().__init__(message or code)
        self.status, self.code = status, code


@dataclass
class Habits:
    """What EC2 does beyond the fake cloud's own faults."""

    errors: dict = field(default_factory=lambda: defaultdict(list))  # by action: Ec2Refusals to give first
    unlisted: set = field(default_factory=set)  # launch indexes that listings do not show yet
    page_size: int = 1000
    empty_pages: bool = False  # one before each real page
    shutdown_seconds: float = 0
    terminated_lose_tags: bool = False
    protected: set = field(default_factory=set)
    names_the_protected: bool = True
    states: dict = field(default_factory=dict)  # by id: shown in place of the true one
    impaired: dict = field(default_factory=dict)  # by id: (which check, since when)
    events: dict = field(default_factory=dict)  # by id: (code, description)
    templates: dict = field(default_factory=lambda: {TEMPLATE: TEMPLATE_DATA})
    disrupted: set = field(default_factory=set)  # Availability Zones
    network_cards: int = 1
    spot_prices: dict = field(default_factory=dict)  # by type and Availability Zone


@dataclass(frozen=True)
class Seen:
    """An instance as EC2 shows it."""

    truth: Instance
    state: str
    reason: str
    index: int
    token: str | None
    tags: dict
    network_cards: int = 1


class Bucket:
    def __init__(self, size, per_second):
        self.size, self.per_second = size, per_second
        self._left, self._at = size, time.monotonic()

    def take(self, count):
        now = time.monotonic()
        self._left, self._at = min(self.size, self._left + (now - self._at) * self.per_second), now
        if self._left < count:
            return False
        self._left -= count
        return True


class Ec2(StandIn):
    garbage = "<html><body><h1>Please sign in</h1></body></html>"

    def __init__(self, cloud, listener=None):
        self.habits = Habits()
        self.requests = []  # (action, parameters)
        self.throttled = Counter()
        self.limits = {  # as published
            "Describe": Bucket(100, 20),
            "RunInstances": Bucket(5, 2),
            "launched": Bucket(1000, 2),
            "TerminateInstances": Bucket(100, 5),
            "terminated": Bucket(1000, 20),
        }
        self._tokens = {}  # (token, subnet): (its parameters, the cloud's token)
        self._cut_short = set()
        self._launches = {}  # by the cloud's token: its parameters and tags
        self._serial = itertools.count()
        self._lock = threading.Lock()
        super().__init__(cloud, listener)

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "stand-in",
            "AWS_SECRET_ACCESS_KEY": "hush-key",
            "AWS_SESSION_TOKEN": "hush-token",
        }

    def boot_environment(self, instance_id, host="127.0.0.1"):
        return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{host}:{self.port}/instance/{instance_id}"}

    def calls(self, action):
        return [parameters for each, parameters in self.requests if each.startswith(action)]

    def forget_tokens(self):
        self._tokens.clear()

    def answer(self, request):
        parameters = dict(parse_qsl(request.body))
        action = parameters["Action"]
        self.requests.append((action, parameters))
        try:
            if "Credential=stand-in/" not in request.headers.get("Authorization", ""):
                raise Ec2Refusal(401, "AuthFailure")
            self._spend("Describe" if action.startswith("Describe") else action, 1)
            if self.habits.errors[action]:
                raise self.habits.errors[action].pop(0)
            return 200, ec2_xml.reply(action, getattr(self, _snake(action))(parameters))
        except Refused as refusal:
            status, code = _REFUSALS[refusal.kind]
            return status, ec2_xml.error(code, str(refusal))
        except Ec2Refusal as refusal:
            return refusal.status, ec2_xml.error(refusal.code, str(refusal))

    def metadata(self, instance, path, request):
        if (request.method, path) == ("PUT", "/latest/api/token"):
            return (200, "session") if request.headers["X-aws-ec2-metadata-token-ttl-seconds"] else (400, "")
        if request.headers["X-aws-ec2-metadata-token"] != "session":
            return 401, ""
        [seen] = [each for each in self._see(self.cloud.instances(None)) if each.truth.id == instance.id]
        values = {"ami-launch-index": str(seen.index)}
        parameters, _ = self._launches.get(instance.token, ({}, None))
        if parameters.get("MetadataOptions.InstanceMetadataTags") == "enabled":
            values["tags/instance"] = "\n".join(seen.tags)
            values |= {f"tags/instance/{key}": value for key, value in seen.tags.items()}
        value = values.get(path.removeprefix("/latest/meta-data/"))
        return (404, "Not Found") if value is None else (200, value)

    def run_instances(self, parameters):
        tags = _checked_tags(parameters)
        self._template(parameters.get("LaunchTemplate.LaunchTemplateName", TEMPLATE))
        if parameters.get("DryRun") == "true":
            raise Ec2Refusal(412, "DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
        count = int(parameters["MaxCount"])
        subnet = parameters.get("SubnetId", "subnet-default")
        key = parameters["ClientToken"], subnet  # a token counts only within its zone
        first, token = self._tokens.setdefault(key, (parameters, f"{key[0]}/{next(self._serial)}"))
        if first != parameters:
            raise Ec2Refusal(400, "IdempotentParameterMismatch")
        earlier = [each for each in self.cloud.instances(None) if each.token == token]
        if not earlier:
            self._spend("launched", count)
        elif not all(each.alive for each in earlier):
            raise Ec2Refusal(400, "IdempotentInstanceTerminated")
        self._launches[token] = parameters, tags
        market = parameters.get("InstanceMarketOptions.MarketType", "on-demand")
        offering = Offering(parameters.get("InstanceType", "t3.micro"), subnet, market)
        owner = tags.get("nodetender:cluster"), tags.get("nodetender:pool")
        nameless = [None] * count  # EC2 knows nothing of nodes
        made = self.cloud.launch(
            *owner, token, nameless, offering, all_or_none=int(parameters["MinCount"]) == count
        )
        return _reservation([ec2_xml.instance(each) for each in reversed(self._see(made))])

    def describe_instances(self, parameters):
        filters = _filters(parameters)
        try:
            listed = [each for each in self._see(self.cloud.listing(None)) if self._is_listed(each)]
        except NoReply:
            raise Ec2Refusal(503, "Unavailable") from None
        if ids := _numbered(parameters, "InstanceId"):
            listed = [each for each in listed if each.truth.id in ids]
            if unknown := set(ids) - {each.truth.id for each in listed}:
                raise Ec2Refusal(
                    400, "InvalidInstanceID.NotFound", f"The instance IDs '{', '.join(unknown)}' do not exist"
                )
        if self.habits.disrupted & {ec2_xml.zone_of(each.truth.offering.zone) for each in listed} or (
            self.habits.disrupted and not ids
        ):
            raise Ec2Refusal(503, "Unavailable")
        for name, values in filters.items():
            listed = [each for each in listed if _field(each, name) in values]
        page, token = (listed, None) if ids else self._page(listed, parameters)
        groups = itertools.groupby(page, key=lambda each: each.token)
        reservations = [_reservation([ec2_xml.instance(each) for each in group]) for _, group in groups]
        return {"reservationSet": reservations, "nextToken": token}

    def describe_instance_status(self, parameters):
        running = [each.id for each in self.cloud.instances(None) if each.state == "running"]
        for name, values in _filters(parameters).items():
            running = [each for each in running if self._health(each, name) in values]
        page, token = self._page(running, parameters)
        return {"instanceStatusSet": [self._status(each) for each in page], "nextToken": token}

    def describe_launch_template_versions(self, parameters):
        data = self._template(parameters.get("LaunchTemplateName", TEMPLATE))
        return {"launchTemplateVersionSet": [{"versionNumber": 1, "launchTemplateData": data}]}

    def describe_subnets(self, parameters):
        asked = sorted(_filters(parameters)["subnet-id"] & {"subnet-a", "subnet-b"})
        usual = {"vpcId": "vpc-0123456789abcdef0", "availableIpAddressCount": 250}
        return {
            "subnetSet": [
                {"subnetId": each, "availabilityZone": ec2_xml.zone_of(each), **usual} for each in asked
            ]
        }

    def describe_instance_types(self, parameters):
        [name] = _numbered(parameters, "InstanceType")
        if name not in TYPES:
            raise Ec2Refusal(
                400, "InvalidInstanceType", f"The following supplied instance types do not exist: [{name}]"
            )
        cpus, memory, gpus = TYPES[name]
        size = {"vCpuInfo": {"defaultVCpus": cpus}, "memoryInfo": {"sizeInMiB": memory}}
        return {
            "instanceTypeSet": [
                {"instanceType": name, **size, "gpuInfo": {"gpus": [{"count": gpus}]} if gpus else None}
            ]
        }

    def describe_spot_price_history(self, parameters):
        """Newest first, and each price with the one that it replaced."""
        history = [
            {
                "instanceType": kind,
                "availabilityZone": zone,
                "spotPrice": f"{price * factor:.6f}",
                "timestamp": ec2_xml.timestamp(time.time() - age),
            }
            for (kind, zone), price in self.habits.spot_prices.items()
            for factor, age in ((1, 1), (9, 9000))
            if kind in _numbered(parameters, "InstanceType")
        ]
        return {"spotPriceHistorySet": history}

    def _template(self, name):
        if name not in self.habits.templates:
            said = f"The specified launch template, with template name {name}, does not exist."
            raise Ec2Refusal(400, "InvalidLaunchTemplateName.NotFoundException", said)
        return self.habits.templates[name]

    def terminate_instances(self, parameters):
        ids = _numbered(parameters, "InstanceId")
        self._spend("terminated", len(ids))
        listed = {
            each.truth.id: each for each in self._see(self.cloud.instances(None)) if self._is_listed(each)
        }
        if unknown := [each for each in ids if each not in listed]:
            raise Ec2Refusal(
                400, "InvalidInstanceID.NotFound", f"The instance ID '{unknown[0]}' does not exist"
            )
        if parameters.get("SkipOsShutdown") == "true":
            self._cut_short.update(ids)
        protected = [each for each in ids if each in self.habits.protected]
        blocked = {listed[each].truth.offering.zone for each in protected}
        self.cloud.terminate([each for each in ids if listed[each].truth.offering.zone not in blocked])
        if protected:
            which = f" '{protected[0]}'" if self.habits.names_the_protected else ""
            raise Ec2Refusal(400, "OperationNotPermitted", f"The instance{which} may not be terminated")
        return {"instancesSet": [{"instanceId": each} for each in ids]}

    def _spend(self, limit, count):
        with self._lock:
            if not self.limits[limit].take(count):
                self.throttled[limit] += 1
                raise Ec2Refusal(503, "RequestLimitExceeded", "Request limit exceeded.")

    def _see(self, instances):
        """Each launch must be there whole, since an instance's place in it is its index."""
        indexes = defaultdict(itertools.count)
        return [self._seen(each, next(indexes[each.token])) for each in instances]

    def _seen(self, truth, index):
        state = self.habits.states.get(truth.id, truth.state)
        lingers = truth.id not in self._cut_short
        if (
            state == "terminated"
            and lingers
            and time.time() < (truth.ended_at or 0) + self.habits.shutdown_seconds
        ):
            state = "shutting-down"
        parameters, tags = self._launches.get(truth.token, ({}, None))
        if tags is None:  # somebody else made it
            tags = {
                f"nodetender:{key}": value for key in ("cluster", "pool") if (value := getattr(truth, key))
            }
        if state == "terminated" and self.habits.terminated_lose_tags:
            tags = {}
        reason = _REASONS.get(truth.reason, truth.reason)
        return Seen(
            truth, state, reason, index, parameters.get("ClientToken"), tags, self.habits.network_cards
        )

    def _is_listed(self, seen):
        return seen.index not in self.habits.unlisted

    def _page(self, everything, parameters):
        size = int(parameters["MaxResults"])
        if not 5 <= size <= 1000:
            raise Ec2Refusal(400, "InvalidParameterValue")
        kind, _, start = parameters.get("NextToken", "next:0").partition(":")
        if self.habits.empty_pages and kind == "next":
            return [], f"again:{start}"
        end = int(start) + min(size, self.habits.page_size)
        return everything[int(start) : end], f"next:{end}" if end < len(everything) else None

    def _health(self, instance_id, name):
        if name == "event.code":
            return self.habits.events.get(instance_id, [None])[0]
        check, _ = self.habits.impaired.get(instance_id, (None, None))
        return "impaired" if name == f"{check}-status.status" else "ok"

    def _status(self, instance_id):
        status = {"instanceId": instance_id, "instanceState": ec2_xml.state("running")}
        failing, since = self.habits.impaired.get(instance_id, (None, None))
        for check, key in {"system": "system", "instance": "instance", "attached-ebs": "attachedEbs"}.items():
            details = [
                {"name": "reachability", "status": "failed", "impairedSince": ec2_xml.timestamp(since or 0)}
            ]
            status[f"{key}Status"] = (
                {"status": "impaired", "details": details} if check == failing else {"status": "ok"}
            )
        if instance_id in self.habits.events:
            code, description = self.habits.events[instance_id]
            status["eventsSet"] = [
                {"code": code, "description": description, "notBefore": "2031-02-03T09:00:00Z"}
            ]
        return status


def _snake(action):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", action).lower()


def _numbered(parameters, prefix, suffix=""):
    keys = (f"{prefix}.{number}{suffix}" for number in itertools.count(1))
    return [parameters[key] for key in itertools.takewhile(parameters.__contains__, keys)]


def _filters(parameters):
    names = enumerate(_numbered(parameters, "Filter", ".Name"), 1)
    filters = {name: set(_numbered(parameters, f"Filter.{number}.Value")) for number, name in names}
    if sum(map(len, filters.values())) > 200:
        raise Ec2Refusal(400, "FilterLimitExceeded")
    return filters


def _field(seen, name):
    if name.startswith("tag:"):
        return seen.tags.get(name.removeprefix("tag:"))
    return {"instance-id": seen.truth.id, "instance-state-name": seen.state, "client-token": seen.token}[name]


def _checked_tags(parameters):
    keys, values = (_numbered(parameters, "TagSpecification.1.Tag", part) for part in (".Key", ".Value"))
    if len(keys) > 50:
        raise Ec2Refusal(400, "TagLimitExceeded")
    fit_for_metadata = all(re.fullmatch(r"[\w+=.,:@-]{1,128}", key) for key in keys)
    if not fit_for_metadata or max(map(len, values), default=0) > 256 or len(parameters["ClientToken"]) > 64:
        raise Ec2Refusal(400, "InvalidParameterValue")
    return dict(zip(keys, values, strict=True))


def _reservation(instances):
    return {"reservationId": "r-0123456789abcdef0", "ownerId": "123456789012", "instancesSet": instances}
