"""Many names in little room."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from nodetender.model.decisions import CLUSTER, Kind

_LAST_NUMBER = re.compile(r"(.*\D|)([0-9]{1,18})(\D*)", re.DOTALL)
_MOST_NAMED = 4


def folded(names: Iterable[str]) -> str:
    """A host list, folded on each name's last number as Slurm does it.

    `hostlists.fold` takes seconds over 10,000 names such as r12n07, and refuses a name that is no host's.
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
            parts.append(head + (f"[{','.join(_ranges(numbers))}]" if numbers[1:] else numbers[0]) + tail)
    return ",".join(parts)


def _ranges(numbers: list[str]) -> Iterator[str]:
    first = last = numbers[0]
    for number in (*numbers[1:], ""):
        if number != str(int(last) + 1).zfill(len(first)):
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number


def natural(name: str) -> list[str | int]:
    """A sort key that puts n2 before n10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def subject(kind: str, names: Collection[str]) -> str:
    """As a sentence would name them: "gpu[01-04]", "job 7", "jobs 7, 8, 9, 10 and 96 more"."""
    if kind == Kind.NODE:
        return folded(names)
    if kind == Kind.CLUSTER and list(names) == [CLUSTER.name]:
        return "the cluster"
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    listed = ", ".join(distinct[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
    if kind in (Kind.FILE, Kind.CLUSTER):
        return listed
    plural = "es" if kind == Kind.LAUNCH else "s"
    return f"{kind}{plural if len(distinct) > 1 else ''} {listed}"


def clipped(hostlist: str, room: int) -> str:
    """Cut at a comma, so that no half of a number passes for a whole one."""
    if len(hostlist) <= room:
        return hostlist
    kept, comma, _ = hostlist[: room - 3].rpartition(",")
    return f"{kept}{comma}..." if comma else hostlist[: room - 3] + "..."
