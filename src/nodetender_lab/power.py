"""The static nodes' BMCs: a fence agent's protocol in front of the fake cloud's untagged instances."""

from typing import Literal

from nodetender_lab.cloud import Cloud
from nodetender_lab.cloud_model import NoReply

PowerAction = Literal["status", "on", "off"]


def power(cloud: Cloud, node: str, action: PowerAction) -> bool:
    """Whether the node is on afterwards, as its BMC says. Raises NoReply if that misbehaves."""
    instance, fault = cloud.instance_of(node), cloud.faults.bmc
    cloud.power_calls.append((action, node))
    if fault in ("hang", "refuse"):
        raise NoReply("Unable to connect/login to fencing device")
    if action == "on":
        cloud.start(instance.id)
    elif action == "off" and fault != "stay-on":
        cloud.stop(instance.id)
    return cloud.instance(instance.id).state == "running"


def answer(cloud: Cloud, request: str) -> tuple[int, str]:
    """The exit status and the output of the lab's fence agent."""
    options = dict(line.partition("=")[::2] for line in request.splitlines())
    action = options["action"]
    assert action in ("status", "on", "off")
    cloud.hang_while(lambda: cloud.faults.bmc == "hang")
    try:
        is_on = power(cloud, options["nodename"], action)  # type: ignore[arg-type]
    except NoReply as failure:
        return 1, f"Failed: {failure}"
    if action == "status":
        return (0, "Status: ON") if is_on else (2, "Status: OFF")
    return 0, f"Success: Powered {action.upper()}"
