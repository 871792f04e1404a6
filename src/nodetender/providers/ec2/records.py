"""From EC2's description of an instance to ours."""

import re
from datetime import UTC, datetime

from nodetender.model.instances import NO_CAPACITY, PREEMPTED, Instance, InstanceState
from nodetender.providers.ec2 import tags
from nodetender.providers.ec2.api import Record
from nodetender.text import printable

_STATES = {
    "pending": InstanceState.PENDING,
    "running": InstanceState.RUNNING,
    "stopping": InstanceState.STOPPED,
    "stopped": InstanceState.STOPPED,
    # There is no way back and no more to pay, and a large instance can linger here for many minutes.
    "shutting-down": InstanceState.TERMINATED,
    "terminated": InstanceState.TERMINATED,
}
_REASONS = {
    "Server.SpotInstanceTermination": PREEMPTED,
    "Server.SpotInstanceShutdown": PREEMPTED,
    "Server.InsufficientInstanceCapacity": NO_CAPACITY,
}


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
        node=None if index is None else tags.node_at(index, tagged),
        pool=tagged.get(tags.POOL),
        token=tagged.get(tags.TOKEN) or record.get("ClientToken") or None,
        address=record.get("PrivateIpAddress") or record.get("Ipv6Address") or None,
        reason=_REASONS.get(code, printable(code, 200)) if code else None,
        launched_at=record["LaunchTime"].timestamp() if "LaunchTime" in record else None,
        ended_at=_moment(record.get("StateTransitionReason", "")) if state.ended else None,
    )


def _moment(transition: str) -> float | None:
    """EC2 gives the time of an end only in prose: "Service initiated (2027-02-03 09:00:00 GMT)"."""
    found = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)", transition)
    return datetime.fromisoformat(found[1]).replace(tzinfo=UTC).timestamp() if found else None
