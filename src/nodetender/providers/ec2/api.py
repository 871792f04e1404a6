"""The four EC2 calls that nodetender makes, with paging and time limits."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import NoCredentialsError

from nodetender import permit
from nodetender.batches import batches
from nodetender.errors import NodetenderError
from nodetender.model.ports import ProviderError
from nodetender.providers.ec2.errors import explain
from nodetender.settings.providers import Ec2Settings

Record = Mapping[str, Any]
Filters = Mapping[str, Sequence[str]]

IDS_PER_FILTER = 190  # EC2 allows 200 values over all of a request's filters
_PAGE = 1000
_LONGEST_LISTING = 600


class Ec2Api:
    def __init__(self, settings: Ec2Settings) -> None:
        self._settings = settings
        self._session: boto3.Session | None = None
        self._clients: dict[int, Any] = {}
        self._connecting = threading.Lock()

    def run(self, request: Record) -> list[Record]:
        # One try only. botocore would repeat a capacity error, and hide that an earlier try went unanswered.
        instances: list[Record] = self._call("run_instances", "Instances", 1, request)["Instances"]
        return instances

    def terminate(self, ids: Sequence[str]) -> None:
        self._call("terminate_instances", None, 1, {"InstanceIds": list(ids)})

    def instances(self, filters: Filters) -> Iterator[Record]:
        for reservation in self._pages("describe_instances", "Reservations", filters):
            yield from reservation.get("Instances", ())

    def instances_by_id(self, ids: Collection[str], filters: Filters | None = None) -> Iterator[Record]:
        """By filter, because among `InstanceIds` one id that is too new or too old fails the call."""
        for batch in batches(sorted(ids), IDS_PER_FILTER):
            yield from self.instances({"instance-id": batch, **(filters or {})})

    def statuses(self, filters: Filters) -> Iterator[Record]:
        return self._pages("describe_instance_status", "InstanceStatuses", filters)

    def _pages(self, operation: str, key: str, filters: Filters) -> Iterator[Record]:
        request: dict[str, Any] = {
            "Filters": [{"Name": name, "Values": list(values)} for name, values in filters.items()],
            "MaxResults": _PAGE,
        }
        deadline = time.monotonic() + _LONGEST_LISTING
        while time.monotonic() < deadline:
            page = self._call(operation, key, 3, request)
            yield from page[key]
            if not page.get("NextToken"):  # an empty page need not be the last
                return
            request["NextToken"] = page["NextToken"]
        raise ProviderError("EC2's listing did not come to an end")

    def _call(self, operation: str, key: str | None, tries: int, request: Record) -> Record:
        try:
            send = getattr(self._client(tries), operation)
            permit.require()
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


def _timestamp(text: str) -> datetime:
    """EC2 writes ISO 8601. botocore's own reader tries every format, and takes two fifths of a census."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)
