"""Our tags, which also tell each instance which node it is.

One call launches many instances with the same tags, so those hold the launch's whole node list, and an
instance takes the name at its launch index. boot/ec2.sh reads the same tags on the instance itself.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from nodetender.model.instances import Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch

CLUSTER = "nodetender:cluster"
POOL = "nodetender:pool"
TOKEN = "nodetender:token"
_NODES = "nodetender:nodes:{}"  # numbered from 0, since a long list needs several

_LONGEST_VALUE = 256
_MOST_NODE_TAGS = 30  # of EC2's 50, which leaves 17 to the template


def tags_for(cluster: str, launch: Launch) -> dict[str, str]:
    listed = ",".join(_terms(launch.nodes))
    parts = [listed[start : start + _LONGEST_VALUE] for start in range(0, len(listed), _LONGEST_VALUE)]
    if len(parts) > _MOST_NODE_TAGS:
        problem = f"the names of {len(launch.nodes)} nodes do not fit in EC2's tags; lower launch_batch"
        raise ProviderError(problem, Refusal.CONFIG)
    nodes = {_NODES.format(number): part for number, part in enumerate(parts)}
    return {CLUSTER: cluster, POOL: launch.pool, TOKEN: launch.token, **nodes}


def node_at(index: int, tags: Mapping[str, str]) -> str | None:
    keys = itertools.takewhile(tags.__contains__, map(_NODES.format, itertools.count()))
    for stem, first, count in _runs("".join(tags[key] for key in keys)):
        if index < count:
            return stem + str(int(first) + index).zfill(len(first)) if first else stem
        index -= count
    return None


def _terms(nodes: Sequence[str]) -> Iterator[str]:
    """A host list that keeps the order, and that awk can read: `a[1-3],a7,b[08-12]`."""
    start = 0
    while start < len(nodes):
        end = start + 1
        stem, first = _split(nodes[start])
        last = first
        while first and end < len(nodes) and nodes[end] == stem + _after(last):
            end, last = end + 1, _after(last)
        yield nodes[start] if last == first else f"{stem}[{first}-{last}]"
        start = end


def _split(node: str) -> tuple[str, str]:
    digits = node[len(node.rstrip("0123456789")) :][-9:]  # no more than any awk counts exactly
    return node.removesuffix(digits), digits


def _after(number: str) -> str:
    return str(int(number) + 1).zfill(len(number))


@lru_cache(maxsize=256)
def _runs(listed: str) -> tuple[tuple[str, str, int], ...]:
    """(stem, first number, count) for each term, or nothing if somebody has edited the list into nonsense."""
    runs = []
    for term in listed.split(","):
        found = re.fullmatch(r"(\w[\w.-]*|(?=\[))(?:\[(\d{1,9})-(\d{1,10})\])?", term, re.ASCII)
        if not found:
            return ()
        stem, first, last = found.groups("")
        runs.append((stem, first, max(int(last) - int(first) + 1, 0) if first else 1))
    return tuple(runs)
