"""Finding what other people's lines say about pool nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from nodetender.membership.exports_syntax import Word, parse_exports
from nodetender.membership.hosts_file import HostsLine
from nodetender.membership.names import NodeNames
from nodetender.membership.reading import Reading
from nodetender.membership.resolver import Resolver
from nodetender.model.members import ForeignEntry


@dataclass(frozen=True, slots=True)
class ForeignName:
    entry: ForeignEntry
    name: str


@dataclass(frozen=True, slots=True)
class ForeignClient:
    entry: ForeignEntry
    folder: str
    word: Word


def foreign_names(reading: Reading, lines: Sequence[HostsLine], pool: NodeNames) -> Iterator[ForeignName]:
    for line in lines:
        for name in () if line.ours else line.names:
            if node := pool.node_called(name):
                entry = ForeignEntry(str(reading.hosts_path), line.number, node, line.address)
                yield ForeignName(entry, name)


def foreign_clients(
    reading: Reading, lines: Sequence[HostsLine], pool: NodeNames, resolver: Resolver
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
