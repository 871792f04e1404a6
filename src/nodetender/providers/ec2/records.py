"""Our tags on EC2's instances, and the way from EC2's description of an instance to ours."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache

from nodetender.model.instances import (
    NO_CAPACITY,
    ON_DEMAND,
    PREEMPTED,
    SPOT,
    Instance,
    InstanceState,
    Offering,
    Refusal,
)
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch
from nodetender.providers.ec2.api import Record
from nodetender.text import printable

CLUSTER = "nodetender:cluster"
POOL = "nodetender:pool"
TOKEN = "nodetender:token"
_NODES = "nodetender:nodes:{}"  # numbered from 0, since a long list needs several

_LONGEST_VALUE = 256
_MOST_NODE_TAGS = 30  # of EC2's 50, which leaves 17 to the template

_STATES = {
    "pending": InstanceState.PENDING,
    "running": InstanceState.RUNNING,
    "stopping": InstanceState.STOPPED,
    "stopped": InstanceState.STOPPED,
    # There is no way back and no more to pay, and a large instance can linger here for many minutes.
    # Its jobs may still be saving their work, so the guard gives up its node only once the host is silent.
    "shutting-down": InstanceState.TERMINATED,
    "terminated": InstanceState.TERMINATED,
}
_REASONS = {
    "Server.SpotInstanceTermination": PREEMPTED,
    "Server.SpotInstanceShutdown": PREEMPTED,
    "Server.InsufficientInstanceCapacity": NO_CAPACITY,
}


# Our tags, which also tell each instance which node it is.
#
# One call launches many instances with the same tags, so those hold the launch's whole node list, and an
# instance takes the name at its launch index. boot/ec2.sh reads the same tags on the instance itself.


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


# From EC2's description of an instance to ours.


def tags_of(record: Record) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in record.get("Tags", ())}


def instance_from(record: Record) -> Instance:
    """A terminated instance may have lost its tags and its address already."""
    tagged = tags_of(record)
    state = _STATES.get(record.get("State", {}).get("Name"), InstanceState.UNKNOWN)
    code = record.get("StateReason", {}).get("Code") if state.ended else None
    index = record.get("AmiLaunchIndex")
    return Instance(
        id=record["InstanceId"],
        state=state,
        node=None if index is None else node_at(index, tagged),
        pool=tagged.get(POOL),
        token=tagged.get(TOKEN) or record.get("ClientToken") or None,
        address=_address(record),
        reason=_REASONS.get(code, printable(code, 200)) if code else None,
        launched_at=record["LaunchTime"].timestamp() if "LaunchTime" in record else None,
        ended_at=_moment(record.get("StateTransitionReason", "")) if state.ended else None,
        ending=record.get("State", {}).get("Name") in ("shutting-down", "stopping"),
        offering=Offering(
            record.get("InstanceType", ""),
            record.get("SubnetId", ""),
            SPOT if record.get("InstanceLifecycle") == SPOT else ON_DEMAND,
        ),
    )


def _address(record: Record) -> str | None:
    """With several network cards, the instance's own field may give that of any."""
    for interface in record.get("NetworkInterfaces", ()):
        place = interface.get("Attachment", {})
        if (place.get("NetworkCardIndex", 0), place.get("DeviceIndex")) == (0, 0) and interface.get(
            "PrivateIpAddress"
        ):
            return str(interface["PrivateIpAddress"])
    return record.get("PrivateIpAddress") or record.get("Ipv6Address") or None


def _moment(transition: str) -> float | None:
    """EC2 gives the time of an end only in prose: "Service initiated (2027-02-03 09:00:00 GMT)"."""
    found = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)", transition)
    return datetime.fromisoformat(found[1]).replace(tzinfo=UTC).timestamp() if found else None
