"""Ends that a node is told of beforehand."""

import http.client
import threading
from contextlib import closing, suppress
from functools import partial

import psutil

from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabError
from nodetender_lab.faults import Fault
from nodetender_lab.notices import PORT
from nodetender_lab.systemd import has_systemd, in_systemd

_SOFT_OFF_SECONDS = 30


def announce(lab: Lab, node: str, event: str, seconds: float) -> None:
    """Post one of the metadata stand-in's events. Nothing happens when it is due."""
    _tell_metadata(lab, node, "PUT", f"/lab/events/{event}/{seconds:f}")


def withdraw(lab: Lab, node: str) -> None:
    _tell_metadata(lab, node, "DELETE", "/lab/events")


def preempt(lab: Lab, node: str, seconds: float) -> None:
    announce(lab, node, "preemption", seconds)
    _cut_power_later(lab, node, seconds)


def shut_down(lab: Lab, node: str) -> None:
    host = lab.host(node)
    _cut_power_later(lab, node, _SOFT_OFF_SECONDS)
    if has_systemd(host):
        in_systemd(host, "systemctl", "poweroff", "--no-block")
        return
    # What the units would do.
    for process in host.processes():
        with suppress(psutil.NoSuchProcess):
            if process.cmdline()[-1:] == ["agent"]:
                process.terminate()
    stop = "nodetender agent --at-shutdown; echo off >/run/power"
    host.run("sh", "-c", f"({stop}) </dev/null >>/run/host/shutdown.log 2>&1 &")


def _cut_power_later(lab: Lab, node: str, seconds: float) -> None:
    instance = lab.cloud.instance_of(node)
    # A static node can be switched on again.
    end = lab.cloud.stop if instance.cluster is None else lab.cloud.end

    def cut() -> None:
        if lab.cloud.instance(instance.id).state == "running":
            end(instance.id, "preempted")

    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    lab.cleanup.callback(timer.cancel)
    lab.machines.on_boot.append(lambda booted, _: timer.cancel() if booted == instance.id else None)
    timer.start()


def _tell_metadata(lab: Lab, node: str, method: str, path: str) -> None:
    if not any(str(PORT) in command for command in lab.spec.boot_commands):
        raise LabError("this lab's nodes have no metadata service to give them notice")

    def told() -> bool:
        with closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
            connection.sock = lab.host(node).open_socket()
            connection.sock.settimeout(30)
            if connection.sock.connect_ex(("127.0.0.1", PORT)):
                return False  # it is still starting
            connection.request(method, path)
            return connection.getresponse().status == 200

    lab.wait_until(f"the metadata service of {node} answers", told)


FAULTS = (
    Fault("notice", "the cloud gives it 120 s of notice, then takes it", partial(preempt, seconds=120)),
    Fault("short-notice", "the same with 30 s", partial(preempt, seconds=30)),
    Fault("shutdown", "it is told to power off, with no notice, and has 30 s for that", shut_down),
)
