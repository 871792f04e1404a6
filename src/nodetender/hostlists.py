"""Host lists, as in `gpu[01-08],login1`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from math import prod

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MOST_HOSTS = 200_000

_RANGES = r"\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\]"
_TERM = re.compile(rf"[A-Za-z0-9_](?:[A-Za-z0-9_.-]|{_RANGES})*")
_LIST = re.compile(rf"{_TERM.pattern}(?:\s*,\s*{_TERM.pattern})*")


@lru_cache(maxsize=4096)
def expand(hostlist: str) -> tuple[str, ...]:
    """The names in a host list, in natural order. Raises ValueError, and at once for an absurd size."""
    hostlist = hostlist.strip()
    if not _LIST.fullmatch(hostlist):
        raise ValueError(f"{hostlist!r} is not a host list such as 'gpu[01-08],login1'")
    if "[" not in hostlist and "," not in hostlist:
        return (hostlist,)
    size = sum(prod(map(_count, re.findall(_RANGES, term))) for term in _TERM.findall(hostlist))
    if size > MOST_HOSTS:
        raise ValueError(f"{hostlist!r} names {size:,} hosts; the most is {MOST_HOSTS:,}")
    try:
        return tuple(NodeSet(hostlist, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise ValueError(f"{hostlist!r} is not a host list: {error}") from None


def fold(names: Iterable[str]) -> str:
    """A short host list for people to read."""
    return str(NodeSet(",".join(names), resolver=RESOLVER_NOGROUP))


def _count(ranges: str) -> int:
    bounds = (part.split("-") for part in ranges.strip("[]").split(","))
    return sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in bounds)
