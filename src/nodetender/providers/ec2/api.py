"""The EC2 calls that nodetender makes, with their paging, time limits, rate limits and errors."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import boto3
import botocore.session
from botocore import exceptions as boto
from botocore.config import Config
from botocore.exceptions import NoCredentialsError

from nodetender import lease_check
from nodetender.batches import batches
from nodetender.errors import NodetenderError
from nodetender.model.instances import Refusal
from nodetender.model.ports import ProviderError
from nodetender.providers.ec2.settings import Ec2Settings
from nodetender.text import printable

_THROTTLED = {"RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException"}
_QUOTA = {"VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded"}
# Only a person can mend these. Many other refusals pass by themselves, as a limit on volumes does.
_INVALID = ("Invalid", "MissingParameter", "TagLimitExceeded", "UnauthorizedOperation", "UnknownParameter")
_CAPACITY = {
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "InsufficientReservedInstanceCapacity",
    "InsufficientVolumeCapacity",
    "ReservationCapacityExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",  # that zone does not offer the type
}
# These mend themselves, or say that an earlier call with the token got through.
_UNDECIDED = ("RequestExpired", "ExpiredToken", "RequestTimeout", "Idempotent")
# Their messages can quote the signed request, with its session token.
_ABOUT_SIGNATURES = ("SignatureDoesNotMatch", "IncompleteSignature", "InvalidSignature")

Record = Mapping[str, Any]
Filters = Mapping[str, Sequence[str]]

IDS_PER_FILTER = 190  # EC2 allows 200 values over all of a request's filters
_PAGE = 1000
_LONGEST_LISTING = 600


class Ec2Error(ProviderError):
    """EC2 answered, with this code."""

    def __init__(self, error: boto.ClientError) -> None:
        details = error.response.get("Error", {})
        self.code = str(details.get("Code") or "an error")
        said = "" if self.code.startswith(_ABOUT_SIGNATURES) else str(details.get("Message") or "")
        self.said = said = said.partition("Encoded authorization failure message")[0].strip()
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        message = f"{error.operation_name}: {self.code}" + (f": {said}" if said else "")
        super().__init__(printable(message, 400), _refusal(self.code, status))


def _refusal(code: str, status: int) -> Refusal | None:
    if code in _THROTTLED or status == 429:
        return Refusal.THROTTLED
    if code in _CAPACITY:  # whatever the status: most of these come as 500
        return Refusal.CAPACITY
    if code in _QUOTA:
        return Refusal.QUOTA
    from_a_proxy = code.isdigit()  # botocore's stand-in for a code when the reply is not EC2's
    if status >= 500 or from_a_proxy or code.startswith(_UNDECIDED):
        return None
    return Refusal.CONFIG if code.startswith(_INVALID) else Refusal.OTHER


def explain(error: Exception) -> ProviderError:
    """Only text that is known to be harmless is passed on: a credential program's output is not."""
    match error:
        case boto.ClientError():
            return Ec2Error(error)
        case boto.NoCredentialsError():
            return ProviderError("no AWS credentials were found; give this host a role", Refusal.CONFIG)
        case boto.NoRegionError():
            return ProviderError("no AWS region is set; add `region` to the provider", Refusal.CONFIG)
        case boto.PartialCredentialsError() | boto.ProfileNotFound() | boto.ConfigParseError():
            return ProviderError(printable(str(error), 200), Refusal.CONFIG)
        case boto.CredentialRetrievalError():
            return ProviderError(f"could not get AWS credentials from {error.kwargs.get('provider')}")
        case boto.ReadTimeoutError() | boto.ConnectTimeoutError():
            return ProviderError("EC2 did not answer in time")
        case boto.ConnectionError() | boto.HTTPClientError():
            return ProviderError(f"the connection to EC2 failed ({type(error).__name__})")
    return ProviderError(f"EC2 gave no usable answer ({type(error).__name__})")


# The EC2 calls that nodetender makes, with paging and time limits.


class Ec2Api:
    def __init__(self, settings: Ec2Settings) -> None:
        self._settings = settings
        self._session: boto3.Session | None = None
        self._clients: dict[int, Any] = {}
        self._connecting = threading.Lock()
        self.zones: dict[str, str] = {}  # the Availability Zone of each instance that has been seen

    def run(self, request: Record) -> list[Record]:
        # One try only. botocore would repeat a capacity error, and hide that an earlier try went unanswered.
        instances: list[Record] = self._call("run_instances", "Instances", 1, request)["Instances"]
        return list(map(self._placed, instances))

    def terminate(self, ids: Sequence[str], *, at_once: bool) -> None:
        """EC2 waits minutes for a hung system to shut down, unless botocore knows how to tell it not to."""
        request: Record = {"InstanceIds": list(ids)}
        if at_once and _can_skip_shutdown():
            request = {**request, "SkipOsShutdown": True}
        self._call("terminate_instances", None, 1, request)

    def instances(self, filters: Filters) -> Iterator[Record]:
        for reservation in self._pages("describe_instances", "Reservations", filters):
            yield from map(self._placed, reservation.get("Instances", ()))

    def instances_by_id(self, ids: Collection[str], filters: Filters | None = None) -> Iterator[Record]:
        """By filter, because among `InstanceIds` one id that is too new or too old fails the call."""
        for batch in batches(sorted(ids), IDS_PER_FILTER):
            yield from self.instances({"instance-id": batch, **(filters or {})})

    def within_reach(self, failure: ProviderError, *questions: tuple[Iterable[str], Filters]) -> list[Record]:
        """After a listing has failed: each question's ids, zone by zone. Raises it if no zone answers.

        While a zone is disrupted, every call fails that does not name instances of other zones only.
        """
        if not isinstance(failure, Ec2Error) or failure.refusal:
            raise failure
        answers = []
        for ids, filters in questions:
            by_zone = defaultdict(list)
            for each in sorted(ids):
                by_zone[self.zones.get(each)].append(each)
            for theirs in by_zone.values():
                with suppress(ProviderError):
                    answers.append(
                        [each for batch in batches(theirs, _PAGE) for each in self._named(batch, filters)]
                    )
        if not answers:
            raise failure
        return [each for answer in answers for each in answer]

    def _named(self, ids: Sequence[str], filters: Filters) -> list[Record]:
        while ids:
            try:
                reply = self._call(
                    "describe_instances", "Reservations", 1, {"InstanceIds": ids, **_filtered(filters)}
                )
            except Ec2Error as error:
                unknown = (
                    set(re.findall(r"i-\w+", error.said))
                    if error.code == "InvalidInstanceID.NotFound"
                    else set()
                )
                if unknown.isdisjoint(ids):
                    raise
                ids = [each for each in ids if each not in unknown]
            else:
                return [each for group in reply["Reservations"] for each in group.get("Instances", ())]
        return []

    def _placed(self, record: Record) -> Record:
        self.zones[record["InstanceId"]] = record.get("Placement", {}).get("AvailabilityZone", "")
        return record

    def statuses(self, filters: Filters) -> Iterator[Record]:
        return self._pages("describe_instance_status", "InstanceStatuses", filters)

    def template(self, name: str, version: str) -> Record:
        request = {**naming_template(name), "Versions": [version]}
        found = self._one("describe_launch_template_versions", "LaunchTemplateVersions", request)
        data: Record = found.get("LaunchTemplateData", {})
        return data

    def subnets(self, ids: Collection[str]) -> list[Record]:
        return list(self._pages("describe_subnets", "Subnets", {"subnet-id": sorted(ids)}, tries=1))

    def instance_type(self, name: str) -> Record:
        return self._one("describe_instance_types", "InstanceTypes", {"InstanceTypes": [name]})

    def spot_prices(self, types: Collection[str]) -> list[Record]:
        """With a start time, the history begins with the prices that were in force then."""
        asked = {
            "InstanceTypes": sorted(types),
            "ProductDescriptions": ["Linux/UNIX"],
            "StartTime": time.time(),
        }
        return list(self._pages("describe_spot_price_history", "SpotPriceHistory", {}, asked, tries=1))

    def _one(self, operation: str, key: str, request: Record) -> Record:
        found: list[Record] = self._call(operation, key, 1, request)[key]
        if not found:
            raise ProviderError(f"EC2's answer holds no {key}")
        return found[0]

    def _pages(
        self, operation: str, key: str, filters: Filters, more: Record | None = None, tries: int = 3
    ) -> Iterator[Record]:
        request: dict[str, Any] = {**_filtered(filters), **(more or {}), "MaxResults": _PAGE}
        deadline = time.monotonic() + _LONGEST_LISTING
        while time.monotonic() < deadline:
            page = self._call(operation, key, tries, request)
            yield from page[key]
            if not page.get("NextToken"):  # an empty page need not be the last
                return
            request["NextToken"] = page["NextToken"]
        raise ProviderError("EC2's listing did not come to an end")

    def _call(self, operation: str, key: str | None, tries: int, request: Record) -> Record:
        try:
            send = getattr(self._client(tries), operation)
            lease_check.require()
            reply: Record = send(**request)
        except NodetenderError:
            raise
        except Exception as error:  # a garbled reply makes botocore raise all sorts
            raise explain(error) from None
        if key and key not in reply:
            # botocore reads any well-formed XML, such as a proxy's page, as an empty answer.
            raise ProviderError(f"EC2's answer holds no {key}")
        return reply

    def _client(self, tries: int) -> Any:
        """Made on first use, because looking for credentials can be a network call."""
        with self._connecting:
            if self._session is None:
                core = botocore.session.get_session()
                core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_timestamp)
                session = boto3.Session(botocore_session=core, region_name=self._settings.region)
                if session.get_credentials() is None:  # a client made now would never look again
                    raise NoCredentialsError
                self._session = session
            if tries not in self._clients:
                config = Config(
                    connect_timeout=min(10, self._settings.timeout),
                    read_timeout=self._settings.timeout,
                    retries={"mode": "standard", "total_max_attempts": tries},
                    user_agent_extra="nodetender",
                )
                self._clients[tries] = self._session.client("ec2", config=config)
            return self._clients[tries]


def naming_template(template: str) -> dict[str, str]:
    return {
        "LaunchTemplateId" if re.fullmatch(r"lt-[0-9a-f]{8,}", template) else "LaunchTemplateName": template
    }


def _filtered(filters: Filters) -> Record:
    return {"Filters": [{"Name": name, "Values": list(values)} for name, values in filters.items()]}


@cache
def _can_skip_shutdown() -> bool:
    model = botocore.session.get_session().get_service_model("ec2")
    shape = model.operation_model("TerminateInstances").input_shape
    return shape is not None and "SkipOsShutdown" in shape.members


def _timestamp(text: str) -> datetime:
    """EC2 writes ISO 8601. botocore's own reader tries every format, and takes two fifths of a census."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)


# Staying within one of EC2's request limits, which are token buckets.


class Pace:
    """Our copy of the bucket, which is never fuller than EC2's.

    A request may be held up on its way, by a search for credentials or a slow connection, and arrive together
    with later ones. So its token is set aside when it begins, and grows back only from when it has ended.
    """

    def __init__(self, burst: int, per_second: float) -> None:
        self._gap = 1 / per_second
        self._burst = burst
        self._full_at = float("-inf")  # when the tokens of the requests that have ended are all back
        self._under_way = 0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            while (wait := self._seconds_to_a_token()) > 0:
                self._changed.wait(wait)
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._full_at = max(self._full_at, time.monotonic()) + self._gap
                self._changed.notify_all()

    def _seconds_to_a_token(self) -> float:
        spare = self._burst - self._under_way - 1
        if spare < 0:
            return threading.TIMEOUT_MAX  # until a request ends
        return self._full_at - spare * self._gap - time.monotonic()
