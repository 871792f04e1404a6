"""The order in which a cloud's types, zones and markets are tried."""

from collections.abc import Sequence

from nodetender.model.instances import Offering


def in_order(markets: Sequence[str], types: Sequence[str], zones: Sequence[str]) -> tuple[Offering, ...]:
    """Every zone before the next type, and every type before the next market.

    Where a pool names no type or no zone, that is left to its template.
    """
    offerings = (
        Offering(type=kind, zone=zone, market=market)
        for market in markets
        for kind in types or [""]
        for zone in zones or [""]
    )
    return tuple(dict.fromkeys(offerings))
