"""What a reading of the files means: who is listed, whether exportfs has them in force, and what is wrong."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nodetender.membership.exports_file import listed_members, parse_exports, render_exports
from nodetender.membership.foreign import ForeignClient, Resolver, foreign_clients, foreign_names
from nodetender.membership.hosts_file import DamagedHosts, HostsFile, parse_hosts
from nodetender.membership.names import NodeNames, plain_address
from nodetender.membership.nfs_server import TABLE, FileContents
from nodetender.model.members import FileProblem, Member, MembershipView
from nodetender.settings.tables import Settings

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
    overruled: tuple[FileProblem, ...]  # where another file's options win over ours


def check_exports(
    reading: FileContents, shares: Mapping[str, str], members: Collection[Member], resolver: Resolver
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
                path, line = theirs[grant]
                overruled.add(
                    FileProblem(
                        str(path), f"{path}:{line} exports {folder} to {address} too, and its options win"
                    )
                )
            else:
                lacking.add(address)
    ours = set(reading.real_folders.values())
    extra = {address for folder, address in by_address - theirs.keys() if folder in ours} - addresses
    return ExportsCheck(
        frozenset(member for member in members if plain_address(member.address) not in lacking),
        frozenset(filter(None, extra)),
        tuple(sorted(overruled)),
    )


def _foreign_grants(reading: FileContents, resolver: Resolver) -> dict[Grant, tuple[Path, int]]:
    places: dict[Grant, tuple[Path, int]] = {}
    for path in reading.other_exports:
        for export in parse_exports(reading.texts.get(path, "")):
            for word in export.words:
                if (address := resolver.address_of(word)) and "\0" not in export.folder.text:
                    places.setdefault((os.path.realpath(export.folder.text), address), (path, word.line))
    return places


def _rights(options: str) -> frozenset[str]:
    position = {option: index for index, option in enumerate(options.split(","))}  # the last one wins
    return frozenset(on for on, off in _RIGHTS.items() if position.get(on, -1) > position.get(off, -1))


# What a reading of the files means.


class FilesStatus:
    def __init__(self, settings: Settings, reading: FileContents) -> None:
        self.reading = reading
        self.hosts: HostsFile | None = None  # stays None if it is damaged or cannot be read
        self.problems = [*reading.unreadable, *reading.bad_shares]
        if reading.hosts_path in reading.texts:
            try:
                self.hosts = parse_hosts(reading.texts[reading.hosts_path], reading.hosts_path)
            except DamagedHosts as error:
                self.problems.append(FileProblem(str(reading.hosts_path), str(error)))
        self.our_exports = reading.texts.get(settings.exports.path, "") if settings.exports else ""
        self._settings = settings
        self._shares = settings.exports.shares if settings.exports else {}
        self._in_hosts = self.hosts.members if self.hosts and settings.hosts else frozenset()
        self._in_exports = listed_members(self.our_exports)
        self._lines = list(self.hosts.entries()) if self.hosts else []
        self._resolver = Resolver(self._lines, self._in_exports)
        self._pool = NodeNames(settings.pool_of)

    @cached_property
    def exports(self) -> ExportsCheck:
        return check_exports(self.reading, self._shares, self._in_exports, self._resolver)

    @cached_property
    def foreign_clients(self) -> list[ForeignClient]:
        return list(foreign_clients(self.reading, self._lines, self._pool, self._resolver))

    @property
    def table_follows_file(self) -> bool:
        return self.exports.granted == self._in_exports and not self.exports.leftovers

    @cached_property
    def view(self) -> MembershipView:
        members = published = self._in_hosts | self._in_exports
        consistent = True
        foreign = []
        if self._settings.hosts:
            published &= self._in_hosts
            consistent = self.hosts is not None
            foreign += [found.entry for found in foreign_names(self.reading, self._lines, self._pool)]
        if self._settings.exports:
            published &= self.exports.granted
            consistent &= (
                self.our_exports == render_exports(members, self._shares) and self.table_follows_file
            )
            foreign += [found.entry for found in self.foreign_clients]
        return MembershipView(
            members,
            published,
            consistent and published == members,
            tuple(dict.fromkeys(foreign)),
            (*self.problems, *self.exports.overruled),
        )
