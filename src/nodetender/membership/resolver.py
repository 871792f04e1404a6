"""What the clients of an export stand for, going by the hosts file. DNS is never asked: it can hang."""

from collections.abc import Collection, Iterable

from nodetender.membership.exports_syntax import Word
from nodetender.membership.hosts_file import HostsLine
from nodetender.membership.names import NodeNames, plain_address
from nodetender.model.members import Member


class Resolver:
    def __init__(self, lines: Iterable[HostsLine], members: Collection[Member]) -> None:
        self._hosts: dict[str, str] = {}
        for line in lines:
            for name in line.names:
                self._hosts.setdefault(name.lower(), line.address)
        self._members = {member.node: plain_address(member.address) for member in sorted(members)}
        self._names = NodeNames(self._members)

    def address_of(self, client: Word) -> str | None:
        """A member that the hosts file does not know is taken to be in DNS, at its right address."""
        if address := client.address or self._hosts.get(client.client.lower()):
            return address
        node = self._names.node_called(client.client)
        return self._members[node] if node else None
