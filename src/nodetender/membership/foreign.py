"""Finding what other people's lines say about pool nodes.

An export's clients are resolved by the hosts file alone. DNS is never asked: it can hang.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from nodetender.membership.exports_file import Word, parse_exports
from nodetender.membership.hosts_file import HostsLine
from nodetender.membership.names import NodeNames, plain_address
from nodetender.membership.nfs_server import FileContents
from nodetender.model.members import ForeignEntry, Member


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


# Finding what other people's lines say about pool nodes.


@dataclass(frozen=True, slots=True)
class ForeignName:
    entry: ForeignEntry
    name: str


@dataclass(frozen=True, slots=True)
class ForeignClient:
    entry: ForeignEntry
    folder: str
    word: Word


def foreign_names(
    reading: FileContents, lines: Sequence[HostsLine], pool: NodeNames
) -> Iterator[ForeignName]:
    for line in lines:
        for name in () if line.ours else line.names:
            if node := pool.node_called(name):
                entry = ForeignEntry(str(reading.hosts_path), line.number, node, line.address)
                yield ForeignName(entry, name)


def foreign_clients(
    reading: FileContents, lines: Sequence[HostsLine], pool: NodeNames, resolver: Resolver
) -> Iterator[ForeignClient]:
    """Networks, wildcards and netgroups name no node."""
    known_as = _other_names(lines, pool)
    for path in reading.other_exports:
        for export in parse_exports(reading.texts.get(path, "")):
            for word in export.words:
                if word.address:
                    node = known_as.get(word.address)
                elif not set(word.client) & set("*?[/"):
                    node = pool.node_called(word.client) or known_as.get(word.client.lower())
                else:
                    continue
                if node:
                    entry = ForeignEntry(str(path), word.line, node, resolver.address_of(word))
                    yield ForeignClient(entry, export.folder.text, word)


def _other_names(lines: Sequence[HostsLine], pool: NodeNames) -> dict[str, str]:
    """The addresses and aliases that foreign lines give to pool nodes, and to no other machine."""
    nodes: dict[str, str] = {}
    taken: set[str] = set()
    for line in lines:
        if line.ours:
            continue
        words = [line.address, *(name.lower() for name in line.names)]
        node = next(filter(None, map(pool.node_called, line.names)), None)
        if node and not ip_address(line.address).is_loopback:
            for word in words:
                nodes.setdefault(word, node)
        else:
            taken.update(words)
    return {word: node for word, node in nodes.items() if word not in taken}
