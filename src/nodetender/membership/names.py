"""Addresses and host names, as these files spell them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address

from nodetender.model.members import Member

_NODE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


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
