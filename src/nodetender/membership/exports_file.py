"""The text of our own exports file. Each line has one client, so no folder can be left without one."""

import re
from collections.abc import Collection, Mapping

from nodetender.membership.exports_syntax import escape, parse_exports
from nodetender.membership.files import split_lines
from nodetender.membership.names import is_writable, plain_address
from nodetender.model.members import Member

HEADER = "# Written by nodetender, which undoes edits. Set the shares in its [exports] table.\n"

_MEMBER = re.compile(r"^# (\S+) at (\S+)\n", re.MULTILINE)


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
