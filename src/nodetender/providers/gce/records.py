"""Our labels and VM names, which tell each VM which node it is, and the way from its description to ours."""

import hashlib
import re
from datetime import datetime

from nodetender.model.instances import ON_DEMAND, SPOT, Instance, InstanceState, Offering, Refusal
from nodetender.model.ports import ProviderError
from nodetender.providers.gce.api import Record

CLUSTER = "nodetender-cluster"
POOL = "nodetender-pool"
TOKEN = "nodetender-token"

_LONGEST = 63
_SUFFIX = 10
_LONGEST_NODE = _LONGEST - _SUFFIX - 1

_STATES = {
    "PENDING": InstanceState.PENDING,
    "PROVISIONING": InstanceState.PENDING,
    "STAGING": InstanceState.PENDING,
    "RUNNING": InstanceState.RUNNING,
    "PENDING_STOP": InstanceState.RUNNING,  # a graceful shutdown, which may take an hour
    "REPAIRING": InstanceState.RUNNING,
    "STOPPING": InstanceState.STOPPED,
    "SUSPENDING": InstanceState.STOPPED,
    "DEPROVISIONING": InstanceState.STOPPED,
    "STOPPED": InstanceState.STOPPED,
    "SUSPENDED": InstanceState.STOPPED,
    "TERMINATED": InstanceState.STOPPED,  # it still exists; a deleted VM is not listed at all
}
_TROUBLES = {
    "PENDING_STOP": "Compute Engine is about to stop it",
    "REPAIRING": "Compute Engine is repairing it",
}


# Our labels, and the VM names that tell each VM which node it is.
#
# One call makes many VMs that differ only in name, so the name carries the node: `NODE-SUFFIX`, with a suffix
# from the launch's token. A successor therefore never waits for its name to be free, and a repeated launch
# collides with itself. boot/gce.sh reads the same name on the VM.


def to_label(text: str) -> str:
    """Labels allow few characters. The others are spelled as `_` and hex, so that no two names meet."""
    label = re.sub(r"[^a-z0-9-]", lambda found: "".join(f"_{byte:02x}" for byte in found[0].encode()), text)
    if len(label) > _LONGEST:
        raise ProviderError(f"{text!r} is too long for a Compute Engine label", Refusal.CONFIG)
    return label


def from_label(label: str) -> str:
    spelled = re.sub(rb"_([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), label.encode())
    return spelled.decode(errors="replace")


def vm_name(node: str, token: str) -> str:
    if len(node) > _LONGEST_NODE or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", node):
        raise ProviderError(
            f"Compute Engine cannot name a VM after node {node}: that takes a small letter, "
            f"then small letters, digits and hyphens, {_LONGEST_NODE} at most",
            Refusal.CONFIG,
        )
    return f"{node}-{_suffix(token)}"


def node_of(name: str, token: str) -> str | None:
    """None for a VM that we did not name, such as a copy of one of ours."""
    node, _, suffix = name.rpartition("-")
    return node if node and suffix == _suffix(token) else None


def _suffix(token: str) -> str:
    # With digits alone, a VM that a person named "sp-1-20270203" would boot as node sp-1.
    return f"nt{hashlib.sha256(token.encode()).hexdigest()}"[:_SUFFIX]


# From Compute Engine's description of a VM to ours.


def instance_id(zone: str, number: str) -> str:
    """Every call needs the zone, and the id is all that the controller hands back."""
    return f"{zone.rpartition('/')[2]}/{number}"


def zone_and_number(instance: str) -> tuple[str, str]:
    zone, _, number = instance.partition("/")
    return zone, number


def moment(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def instance_from(vm: Record) -> Instance:
    labels = vm.get("labels", {})
    pool, token = (from_label(labels.get(key, "")) for key in (POOL, TOKEN))
    state = _STATES.get(vm.get("status", ""), InstanceState.UNKNOWN)
    return Instance(
        id=instance_id(vm["zone"], vm["id"]),
        state=state,
        node=node_of(vm["name"], token),
        pool=pool or None,
        token=token or None,
        address=next((each.get("networkIP") for each in vm.get("networkInterfaces", ())), None),
        launched_at=moment(vm.get("creationTimestamp")),
        ended_at=moment(vm.get("lastStopTimestamp")) if state.ended else None,
        ending=vm.get("status") == "STOPPING",
        trouble=None if state.ended else _TROUBLES.get(vm.get("status", "")) or _maintenance(vm),
        offering=Offering(
            vm.get("machineType", "").rpartition("/")[2],
            vm["zone"].rpartition("/")[2],
            SPOT if vm.get("scheduling", {}).get("provisioningModel") == "SPOT" else ON_DEMAND,
        ),
    )


def _maintenance(vm: Record) -> str | None:
    upcoming = vm.get("resourceStatus", {}).get("upcomingMaintenance", {})
    if "windowStartTime" in upcoming and vm.get("scheduling", {}).get("onHostMaintenance") == "TERMINATE":
        return f"Compute Engine will stop it for maintenance from {upcoming['windowStartTime']}"
    return None
