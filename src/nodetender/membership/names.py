"""Addresses and host names, as these files spell them."""

import random
import re
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from ipaddress import ip_address

import psutil

from nodetender.errors import NodetenderError
from nodetender.model.members import Member
from nodetender.model.nodes import Node, Power
from nodetender.programs import run_program
from nodetender.text import duration

_NODE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5


@lru_cache(maxsize=65536)
def plain_address(text: str) -> str | None:
    """The one spelling of a single host's address, or None if the text is anything else."""
    if "%" in text:  # Python takes any text at all for an IPv6 zone
        return None
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return None if address.is_unspecified else str(address)


def is_writable(member: Member) -> bool:
    """A provider supplies these, and an address such as `*` would export a share to everybody."""
    return bool(_NODE.fullmatch(member.node) and plain_address(member.address))


class NodeNames:
    def __init__(self, nodes: Iterable[str]) -> None:
        self._nodes = {node.lower(): node for node in nodes}

    def node_called(self, name: str) -> str | None:
        """The node that goes by this name, in any case, with or without a domain."""
        name = name.lower()
        while name and name not in self._nodes:
            name = name.rpartition(".")[0]
        return self._nodes.get(name)


# A booting node's wait until the head node knows it. Asking too soon is refused, and some refusals stick.


def wait_for(obstacle: Callable[[], str | None], within: float) -> None:
    """Until there is no obstacle. Many nodes boot together, so each asks ever less often, and out of step."""
    deadline, pause = time.monotonic() + within, _FIRST_PAUSE
    while True:
        try:
            why = obstacle()
        except NodetenderError as error:
            why = str(error)
        if why is None:
            return
        if time.monotonic() >= deadline:
            raise NodetenderError(f"waited {duration(within)} in vain: {why}")
        time.sleep(min(pause * random.uniform(1, 1.5), max(deadline - time.monotonic(), 0)))
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def unknown_to_scheduler(own_node: Callable[[], Node]) -> str | None:
    """The controller clears a node's address before a launch, and gives the new one once it is published."""
    node = own_node()
    ready = node.power is Power.ON or not node.elastic or (node.powered and node.address is not None)
    return None if ready else f"the scheduler has no address for {node.name}; is the controller running?"


def not_exported(server: str) -> str | None:
    finished = run_program(["showmount", "--exports", "--no-headers", "--", server], timeout=30)
    if finished.status != 0:
        return finished.complaint
    clients = {plain_address(word) for word in finished.stdout.replace(",", " ").split()}
    own = {plain_address(each.address) for device in psutil.net_if_addrs().values() for each in device}
    ours = (clients & own) - {None, "127.0.0.1", "::1"}
    return None if ours else f"{server} exports nothing to an address of this machine"
