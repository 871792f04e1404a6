"""Faults that happen on a host, while the cloud goes on calling it running."""

from nodetender_lab.cluster import Lab
from nodetender_lab.faults import Fault


def reboot(lab: Lab, node: str) -> None:
    host = lab.host(node)
    host.power_off()
    host.power_on()


FAULTS = (
    Fault("crash", "its kernel hangs for good", lambda lab, node: lab.host(node).power_off()),
    Fault("reboot", "it resets, and boots again", reboot),
    Fault("unplug", "it loses its network", lambda lab, node: lab.host(node).set_link(up=False)),
    Fault("plug-in", "it has its network again", lambda lab, node: lab.host(node).set_link(up=True)),
)
