"""Host lists, as in `gpu[01-08],login1`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import prod

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MOST_HOSTS = 200_000

_RANGES = r"\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\]"
_TERM = re.compile(rf"[A-Za-z0-9_](?:[A-Za-z0-9_.-]|{_RANGES})*")
_LAST_NUMBER = re.compile(r"(.*\D|)([0-9]{1,18})(\D*)", re.DOTALL)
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


def fold(names: Iterable[str], room: int | None = None) -> str:
    """A host list, folded on each name's last number as Slurm does it, and cut to `room` characters.

    NodeSet takes seconds to fold 10,000 names such as r12n07, and refuses a name that is no host's.
    """
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in set(names):
        match = _LAST_NUMBER.fullmatch(name)
        head, number, tail = match.groups() if match else (name, "", "")
        families[head, tail].append(number)
    parts = []
    for head, tail in sorted(families, key=lambda family: natural(family[0] + family[1])):
        numbers = sorted(families[head, tail], key=lambda number: (len(number), number))
        if not numbers[0]:
            parts.append(head + numbers.pop(0))
        if numbers:
            parts.append(head + (f"[{','.join(_runs(numbers))}]" if numbers[1:] else numbers[0]) + tail)
    return ",".join(parts) if room is None else clipped(",".join(parts), room)


def clipped(hostlist: str, room: int) -> str:
    """Cut at a comma, so that no half of a number passes for a whole one."""
    if len(hostlist) <= room:
        return hostlist
    kept, comma, _ = hostlist[: room - 3].rpartition(",")
    return f"{kept}{comma}..." if comma else hostlist[: room - 3] + "..."


def natural(name: str) -> list[str | int]:
    """A sort key that puts n2 before n10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _runs(numbers: list[str]) -> Iterator[str]:
    first = last = numbers[0]
    for number in (*numbers[1:], ""):
        if number != str(int(last) + 1).zfill(len(first)):
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number


def _count(ranges: str) -> int:
    bounds = (part.split("-") for part in ranges.strip("[]").split(","))
    return sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in bounds)
