"""What spot instances cost now, from EC2's price history."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nodetender.model.instances import SPOT, Instance, Listing, Offering
from nodetender.model.ports import ProviderError
from nodetender.providers.ec2.api import Ec2Api

log = logging.getLogger(__name__)

_PERIOD = 600  # a price changes a few times a day
_LEAST_PERIOD = 30  # for a type that has just turned up


class SpotPrices:
    def __init__(self, api: Ec2Api) -> None:
        self._api = api
        self._offerings: frozenset[Offering] = frozenset()
        self._hourly: Mapping[tuple[str, str], float] = {}  # by type and Availability Zone
        self._zones: Mapping[str, str] = {}  # by subnet
        self._types: frozenset[str] = frozenset()  # that the last read asked for
        self._read_at = float("-inf")
        self._failing = False

    def follow(self, offerings: Iterable[Offering]) -> None:
        self._offerings |= {each for each in offerings if each.market == SPOT and each.type}

    def refresh(self, instances: Iterable[Instance]) -> None:
        """Read them if it is time to. A failure keeps the last answer, and does not spoil the census."""
        offerings = (*self._offerings, *(each.offering for each in instances))
        types = frozenset(each.type for each in offerings if each.market == SPOT)
        period = _PERIOD if types <= self._types else _LEAST_PERIOD
        if not types or time.monotonic() - self._read_at < period:
            return
        try:
            history = sorted(self._api.spot_prices(types), key=lambda each: each["Timestamp"])
            self._hourly = {
                (e["InstanceType"], e["AvailabilityZone"]): float(e["SpotPrice"]) for e in history
            }
            if unplaced := {each.zone for each in self._offerings if each.zone} - self._zones.keys():
                found = {each["SubnetId"]: each["AvailabilityZone"] for each in self._api.subnets(unplaced)}
                self._zones = {**self._zones, **found}
            self._failing = False
        except (ProviderError, KeyError, ValueError) as error:
            if not self._failing:
                log.warning("cannot read EC2's spot prices, so those in the settings apply: %s", error)
            self._failing = True
        self._types, self._read_at = types, time.monotonic()

    def listing(self, instances: Sequence[Instance], *, complete: bool) -> Listing:
        quotes = {each: price for each in self._offerings if (price := self._quote(each)) is not None}
        return Listing(tuple(map(self._priced, instances)), complete, prices=quotes)

    def _priced(self, instance: Instance) -> Instance:
        if instance.offering.market != SPOT:
            return instance
        price = self._hourly.get((instance.offering.type, self._api.zones.get(instance.id, "")))
        return instance if price is None else replace(instance, price=price)

    def _quote(self, offering: Offering) -> float | None:
        """Where the zone is left to the template or to EC2, that of the dearest."""
        if offering.zone:
            return self._hourly.get((offering.type, self._zones.get(offering.zone, "")))
        return max(
            (price for (kind, _), price in self._hourly.items() if kind == offering.type), default=None
        )
