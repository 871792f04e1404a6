"""Which node this is, and whether the scheduler means this very machine by that name."""

import errno
import ipaddress
import socket
import time

from nodetender.agent.inspection import local_jobs
from nodetender.model.nodes import Node

_SAME_BOOT = 5  # seconds by which two opinions of a boot time may differ


def own_name() -> str:
    return socket.gethostname().partition(".")[0]


def boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def is_another_machine(node: Node) -> bool:
    """Names are reused: an orphan that is being shut down must not evacuate its namesake.

    The address alone proves nothing, since a node behind NAT does not have its own.
    """
    if node.booted_at is not None and abs(node.booted_at - boot_time()) < _SAME_BOOT:
        return False
    return _is_foreign(node.address) and not local_jobs()


def _is_foreign(address: str | None) -> bool:
    try:
        family = socket.AF_INET6 if ipaddress.ip_address(address or "").version == 6 else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as trial:
            trial.bind((address, 0))
    except ValueError:
        return False  # a name, and DNS may be gone by now
    except OSError as error:
        return error.errno == errno.EADDRNOTAVAIL
    return False
