"""The text of a hosts file: our block in it, and other people's lines around it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from nodetender.errors import NodetenderError
from nodetender.membership.files import split_lines
from nodetender.membership.names import is_writable, plain_address
from nodetender.model.members import Member

BEGIN = "# BEGIN nodetender: lines from here to END are rewritten"
END = "# END nodetender"

_MARKER = re.compile(r"\s*#\s*(BEGIN|END)\s+nodetender(?::.*)?\s*", re.ASCII)
_WORD = re.compile(r"\S+", re.ASCII)
_BYTE_ORDER_MARK = "\ufeff"


class DamagedHosts(NodetenderError):
    """It is no longer clear which lines are ours."""


@dataclass(frozen=True, slots=True)
class HostsLine:
    number: int
    address: str
    names: tuple[str, ...]
    ours: bool


@dataclass(frozen=True, slots=True)
class HostsFile:
    prefix: str  # a byte order mark, if there is one
    lines: tuple[str, ...]  # with their endings
    block: range  # indexes into `lines`, markers included; empty, at the top, if there is no block

    @property
    def members(self) -> frozenset[Member]:
        return frozenset(filter(None, (_member(self.lines[index]) for index in self.block)))

    def entries(self) -> Iterator[HostsLine]:
        for index, line in enumerate(self.lines):
            words = _WORD.findall(line.partition("#")[0])
            if len(words) > 1 and (address := plain_address(words[0])):
                yield HostsLine(index + 1, address, tuple(words[1:]), index in self.block)

    def with_members(self, members: Collection[Member]) -> str:
        """A new block goes first, because the first match wins and older lines may name the same nodes."""
        before, after = self.lines[: self.block.start], self.lines[self.block.stop :]
        ending = "\r\n" if self.lines and self.lines[0].endswith("\r\n") else "\n"
        block = [BEGIN, *(f"{m.address} {m.node}" for m in sorted(members)), END] if members else []
        return "".join([self.prefix, *before, *(line + ending for line in block), *after])

    def without(self, names: Collection[tuple[int, str]]) -> str:
        """Without each (line number, name). A line goes with its last name."""
        lines = list(self.lines)
        for number, name in names:
            lines[number - 1] = _without_name(lines[number - 1], name)
        return self.prefix + "".join(lines)


def parse_hosts(text: str, path: Path) -> HostsFile:
    """Raises DamagedHosts, with the line."""
    prefix = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    lines = split_lines(text.removeprefix(prefix))

    def damaged(index: int, what: str) -> DamagedHosts:
        return DamagedHosts(f"{path}:{index + 1}: {what}; the file is left alone until that is mended")

    if "\0" in text:
        raise damaged(text.count("\n", 0, text.index("\0")), "a NUL byte, so this is not plain text")
    markers = [(index, found[1]) for index, line in enumerate(lines) if (found := _MARKER.fullmatch(line))]
    if not markers:
        return HostsFile(prefix, lines, range(0))
    for position, (index, kind) in enumerate(markers):
        if kind == "BEGIN" and position > 0:
            raise damaged(index, "nodetender's block begins a second time")
        if kind == "END" and position != 1:
            raise damaged(index, "nodetender's block ends here, but has no BEGIN line")
    first, last = markers[0][0], markers[-1][0]
    if first == last:
        raise damaged(first, f"nodetender's block begins here, but has no {END!r} line")
    for index in range(first + 1, last):
        if _WORD.search(lines[index]) and not _member(lines[index]):
            raise damaged(index, "this line is inside nodetender's block, but is not an address and a node")
    return HostsFile(prefix, lines, range(first, last + 1))


def _member(line: str) -> Member | None:
    match _WORD.findall(line):
        case [address, node] if is_writable(member := Member(node, address)):
            return member
    return None


def _without_name(line: str, name: str) -> str:
    words = list(_WORD.finditer(line.partition("#")[0]))
    if all(word[0] == name for word in words[1:]):
        return ""
    for index in range(len(words) - 1, 0, -1):
        if words[index][0] == name:
            line = line[: words[index - 1].end()] + line[words[index].end() :]
    return line
