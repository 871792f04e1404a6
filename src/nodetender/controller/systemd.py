"""Telling systemd that the controller is ready and alive. Outside systemd this does nothing."""

import contextlib
import os
import socket
from math import inf


def tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            abstract = address.startswith("@")
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if abstract else address)


def watchdog_period() -> float:
    """The longest that the loop may wait between signs of life."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 3e6 if microseconds.isdigit() and int(microseconds) else inf
