"""The syntax of exports(5), which exportfs's own table shares, and the text of our exports file."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from nodetender.membership.files import split_lines
from nodetender.membership.names import is_writable, plain_address
from nodetender.model.members import Member

_TOKEN = re.compile(
    r"""(?P<end>\n|\Z)
      | \#[^\n]*                                    # a comment, which a backslash does not continue
      | (?P<word>(?:[^\s"\\]+|"[^"\n]*"?|\\(?!\n))+)
      | \\\n""",
    re.ASCII | re.VERBOSE,
)

HEADER = "# Written by nodetender, which undoes edits. Set the shares in its [exports] table.\n"

_MEMBER = re.compile(r"^# (\S+) at (\S+)\n", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    line: int
    start: int
    end: int

    @property
    def sets_defaults(self) -> bool:
        """As `-rw` does, for the clients after it."""
        return self.text.startswith("-")

    @property
    def client(self) -> str:
        """Empty for default options, and for a bare `(rw)`, which means everybody."""
        return "" if self.sets_defaults else self.text.partition("(")[0]

    @property
    def address(self) -> str | None:
        """If the client is one host, given by its address."""
        host, _, mask = self.client.partition("/")
        whole = ("", "128") if ":" in host else ("", "32", "255.255.255.255")
        return plain_address(host.strip("[]")) if mask in whole else None

    @property
    def options(self) -> str:
        return self.text.partition("(")[2].removesuffix(")")


@dataclass(frozen=True, slots=True)
class Export:
    """A folder and its clients: one line, or several joined by backslashes."""

    folder: Word
    words: tuple[Word, ...]
    start: int
    end: int


def parse_exports(text: str) -> Iterator[Export]:
    words: list[Word] = []
    start, line = 0, 1
    for token in _TOKEN.finditer(text):
        if token["word"]:
            words.append(Word(_unescape(token[0]), line, token.start(), token.end()))
        elif token["end"] is not None:
            if words:
                yield Export(words[0], tuple(words[1:]), start, token.end())
            words, start = [], token.end()
        line += token[0].endswith("\n")


def without_clients(text: str, clients: Collection[Word]) -> str:
    """Every other client keeps its options, and a folder goes with its last client."""
    edits = [edit for export in parse_exports(text) for edit in _edits(export, clients)]
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


def escape(folder: str) -> str:
    return re.sub(r'[\s"#\\]', lambda found: f"\\{ord(found[0]):03o}", folder, flags=re.ASCII)


def _unescape(word: str) -> str:
    word = word.replace('"', "")
    if "\\" not in word:
        return word
    raw = word.encode(errors="surrogateescape")
    raw = re.sub(rb"\\([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), raw)
    return raw.decode(errors="surrogateescape")


def _edits(export: Export, clients: Collection[Word]) -> Iterator[tuple[int, int, str]]:
    kept = [word for word in export.words if word not in clients]
    if len(kept) == len(export.words):
        return
    if not any(word.client for word in kept):
        yield export.start, export.end, ""
        return
    # Default options with no client after them export the folder to everybody.
    while kept[-1].sets_defaults and kept[-1] != export.words[-1]:
        kept.pop()
    previous = last_kept = export.folder
    for word in export.words:
        if word not in kept:
            yield previous.end, word.end, ""
        else:
            if word.sets_defaults and last_kept.sets_defaults and last_kept != previous:
                # exportfs would take the second for a host name. They add up, so they can be joined.
                yield previous.end, word.end, "," + word.text[1:]
            last_kept = word
        previous = word


# The text of our own exports file. Each line has one client, so no folder can be left without one.


def render_exports(members: Collection[Member], shares: Mapping[str, str]) -> str:
    lines = [HEADER] if members else []
    seen = set()
    for member in sorted(members):
        lines.append(f"# {member.node} at {member.address}\n")
        if (address := plain_address(member.address)) not in seen:  # exportfs refuses a client twice
            seen.add(address)
            lines.extend(f"{escape(folder)} {address}({options})\n" for folder, options in shares.items())
    return "".join(lines)


def listed_members(text: str) -> frozenset[Member]:
    return frozenset(filter(is_writable, (Member(*found) for found in _MEMBER.findall(text))))


def keeping_only(text: str, members: Collection[Member]) -> str:
    """The lines that are about these members, with the shares and options that they have now."""
    addresses = {plain_address(member.address) for member in members}

    def stays(line: str) -> bool:
        if found := _MEMBER.fullmatch(line):
            return Member(*found.groups()) in members
        clients = [word.address for export in parse_exports(line) for word in export.words]
        return len(clients) == 1 and clients[0] in addresses

    kept = "".join(filter(stays, split_lines(text)))
    return HEADER + kept if kept else ""
