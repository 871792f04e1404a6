"""Comparing the exports that we want with those in exportfs's table."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from nodetender.membership.exports_syntax import parse_exports
from nodetender.membership.names import plain_address
from nodetender.membership.nfs_server import TABLE
from nodetender.membership.reading import Reading
from nodetender.membership.resolver import Resolver
from nodetender.model.members import Member

# What decides a client's rights, each with its opposite, which is the default.
_RIGHTS = {
    "rw": "ro",
    "async": "sync",
    "insecure": "secure",
    "no_root_squash": "root_squash",
    "all_squash": "no_all_squash",
}

Grant = tuple[str, str | None]  # a real folder and an address


@dataclass(frozen=True, slots=True)
class ExportsCheck:
    granted: frozenset[Member]  # every share is exported to these
    leftovers: frozenset[str]  # addresses that still have a share, though no file says so
    overruled: tuple[str, ...]  # where another file's options win over ours


def check_exports(
    reading: Reading, shares: Mapping[str, str], members: Collection[Member], resolver: Resolver
) -> ExportsCheck:
    in_force: dict[Grant, frozenset[str]] = {}
    by_address: set[Grant] = set()
    for export in parse_exports(reading.texts.get(TABLE, "")):
        for word in export.words:
            grant = export.folder.text, resolver.address_of(word)
            in_force.setdefault(grant, _rights(word.options))
            if word.address:
                by_address.add(grant)
    theirs = _foreign_grants(reading, resolver)
    addresses = {plain_address(member.address) for member in members}
    lacking, overruled = set(), set()
    for folder, options in shares.items():
        rights = _rights(options)
        for address in addresses:
            grant = reading.real_folders[folder], address
            if in_force.get(grant) == rights:
                continue
            if grant in in_force and grant in theirs:  # exportfs keeps the first entry for a host
                overruled.add(f"{theirs[grant]} exports {folder} to {address} too, and its options win")
            else:
                lacking.add(address)
    ours = set(reading.real_folders.values())
    extra = {address for folder, address in by_address - theirs.keys() if folder in ours} - addresses
    return ExportsCheck(
        frozenset(member for member in members if plain_address(member.address) not in lacking),
        frozenset(filter(None, extra)),
        tuple(sorted(overruled)),
    )


def _foreign_grants(reading: Reading, resolver: Resolver) -> dict[Grant, str]:
    places: dict[Grant, str] = {}
    for path in reading.other_exports:
        for export in parse_exports(reading.texts.get(path, "")):
            for word in export.words:
                if (address := resolver.address_of(word)) and "\0" not in export.folder.text:
                    places.setdefault((os.path.realpath(export.folder.text), address), f"{path}:{word.line}")
    return places


def _rights(options: str) -> frozenset[str]:
    position = {option: index for index, option in enumerate(options.split(","))}  # the last one wins
    return frozenset(on for on, off in _RIGHTS.items() if position.get(on, -1) > position.get(off, -1))
