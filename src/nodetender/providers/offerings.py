"""What the clouds' offerings have in common."""

from collections.abc import Sequence

from nodetender.model.instances import LaunchProblem, Offering
from nodetender.model.ports import ProviderError


def in_order(markets: Sequence[str], types: Sequence[str], zones: Sequence[str]) -> list[Offering]:
    """Every zone before the next type, and every type before the next market.

    Where a pool names no type or no zone, that is left to its template.
    """
    return [
        Offering(type=kind, zone=zone, market=market)
        for market in markets
        for kind in types or [""]
        for zone in zones or [""]
    ]


def unchecked(what: str, error: ProviderError) -> LaunchProblem:
    """A launch needs no permission to read it, so the pool may well work."""
    mend = "give this host the permissions that the manual lists for its cloud"
    return LaunchProblem(f"cannot check {what}: {error}", mend, fatal=False)
