"""From Compute Engine's description of a VM to ours."""

from datetime import datetime

from nodetender.model.instances import Instance, InstanceState
from nodetender.providers.gce import names
from nodetender.providers.gce.errors import Record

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
    pool, token = (names.from_label(labels.get(key, "")) for key in (names.POOL, names.TOKEN))
    state = _STATES.get(vm.get("status", ""), InstanceState.UNKNOWN)
    return Instance(
        id=instance_id(vm["zone"], vm["id"]),
        state=state,
        node=names.node_of(vm["name"], token),
        pool=pool or None,
        token=token or None,
        address=next((each.get("networkIP") for each in vm.get("networkInterfaces", ())), None),
        launched_at=moment(vm.get("creationTimestamp")),
        ended_at=moment(vm.get("lastStopTimestamp")) if state.ended else None,
        trouble=None if state.ended else _TROUBLES.get(vm.get("status", "")) or _maintenance(vm),
    )


def _maintenance(vm: Record) -> str | None:
    upcoming = vm.get("resourceStatus", {}).get("upcomingMaintenance", {})
    if "windowStartTime" in upcoming and vm.get("scheduling", {}).get("onHostMaintenance") == "TERMINATE":
        return f"Compute Engine will stop it for maintenance from {upcoming['windowStartTime']}"
    return None
