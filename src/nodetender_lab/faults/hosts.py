"""Faults that happen on a host, while the cloud goes on calling it running."""

from nodetender_lab.cluster import Lab
from nodetender_lab.faults import Fault


def reboot(lab: Lab, node: str) -> None:
    host = lab.host(node)
    host.power_off()
    host.power_on()


def kill_slurmd(lab: Lab, node: str) -> None:
    lab.run("sh", "-c", "kill -9 $(cat /run/slurmd.pid)", host=node)


FAULTS = (
    Fault("crash", "its kernel hangs for good", lambda lab, node: lab.host(node).power_off()),
    Fault("kill-slurmd", "its slurmd dies, and its jobs run on", kill_slurmd),
    Fault("reboot", "it resets, and boots again", reboot),
    Fault("unplug", "it loses its network", lambda lab, node: lab.host(node).set_link(up=False)),
    Fault("plug-in", "it has its network again", lambda lab, node: lab.host(node).set_link(up=True)),
)
