"""What an instance has cost, from the prices in its row."""

from collections.abc import Iterator
from itertools import pairwise

from nodetender.model.records import InstanceRecord, Price

HOUR = 3600


def billed_until(record: InstanceRecord, now: float) -> float:
    """A row that was closed with no end, as when its provider left the settings, ends when last known."""
    if record.ended_at is not None and not record.alive:
        return min(record.ended_at, now)
    return now if record.open else min(record.missing_since or record.recorded_at, now)


def billed_spans(record: InstanceRecord, since: float, until: float) -> Iterator[tuple[float, float, Price]]:
    """Its time within the period, cut wherever the price changed. Before the first price, that is unknown."""
    since, until = max(since, record.launched_at), billed_until(record, until)
    for price, following in pairwise((Price(since), *(record.prices or ()), Price(until))):
        start, end = max(price.since, since), min(following.since, until)
        if start < end and price.billed:
            yield start, end, price


def known_cost(record: InstanceRecord, since: float, until: float) -> float:
    """Time at an unknown price is left out."""
    spans = billed_spans(record, since, until)
    return sum((end - start) * price.hourly for start, end, price in spans if price.hourly) / HOUR
