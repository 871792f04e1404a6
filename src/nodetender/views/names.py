"""Targets, as a sentence names them."""

from collections.abc import Collection

from nodetender.hostlists import fold
from nodetender.model.decisions import CLUSTER, Kind
from nodetender.text import first_few

_MOST_NAMED = 4


def subject(kind: str, names: Collection[str]) -> str:
    """As in "gpu[01-04]", "job 7", or "jobs 7, 8, 9, 10 and 96 more"."""
    if kind == Kind.NODE:
        return fold(names)
    if kind == Kind.CLUSTER and list(names) == [CLUSTER.name]:
        return "the cluster"
    distinct = list(dict.fromkeys(names))
    listed = first_few(distinct, _MOST_NAMED)
    if kind in (Kind.FILE, Kind.CLUSTER):
        return listed
    plural = "es" if kind == Kind.LAUNCH else "s"
    return f"{kind}{plural if len(distinct) > 1 else ''} {listed}"
