"""Removing other people's entries that name a pool node at a dead address."""

import difflib
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nodetender.errors import NodetenderError
from nodetender.membership import nfs_server
from nodetender.membership.exports_file import parse_exports, without_clients
from nodetender.membership.files import FileChanged, back_up, read_file, replace_file, split_lines
from nodetender.membership.foreign import ForeignClient, Resolver, foreign_clients, foreign_names
from nodetender.membership.hosts_file import parse_hosts
from nodetender.membership.names import NodeNames, plain_address
from nodetender.membership.nfs_server import take_reading
from nodetender.model.members import ForeignEntry, Member
from nodetender.settings.tables import Settings
from nodetender.text import printable


@dataclass(frozen=True, slots=True)
class FileEdit:
    path: Path
    old: str
    new: str
    stale: tuple[ForeignEntry, ...]

    @property
    def diff(self) -> str:
        """A unified diff that is safe to print: control characters other than tabs are spelled out."""
        name = str(self.path)
        lines = difflib.unified_diff(split_lines(self.old), split_lines(self.new), name, name)
        return "".join(map(_shown, lines))


@dataclass(frozen=True, slots=True)
class TidyPlan:
    exports: tuple[FileEdit, ...]
    hosts: FileEdit | None
    unexported: tuple[ForeignClient, ...]
    serves_nfs: bool

    @property
    def edits(self) -> tuple[FileEdit, ...]:
        """Hosts last: until the exports are tidy, its stale lines say whose an address was."""
        return (*self.exports, self.hosts) if self.hosts else self.exports


def plan_tidy(settings: Settings, live: Collection[Member]) -> TidyPlan:
    """Changes nothing. `live` must be complete: every other pool node counts as dead."""
    if not (settings.hosts or settings.exports):
        return TidyPlan((), None, (), serves_nfs=False)
    reading = take_reading(settings)
    if reading.unreadable:
        raise NodetenderError("; ".join(each.text for each in reading.unreadable))
    hosts_text = reading.texts[reading.hosts_path]
    hosts = parse_hosts(hosts_text, reading.hosts_path)
    lines, pool = list(hosts.entries()), NodeNames(settings.pool_of)
    alive = {(member.node, plain_address(member.address)) for member in live}
    nodes, addresses = {node for node, _ in alive}, {address for _, address in alive}

    def is_stale(found: ForeignClient) -> bool:
        # Unexporting cuts mounts, so whatever a live node may be using stays.
        if found.word.address:
            return found.word.address not in addresses
        if pool.node_called(found.word.client):  # by its own name, which follows the node
            return found.entry.node not in nodes
        return found.entry.address not in addresses

    clients = tuple(filter(is_stale, foreign_clients(reading, lines, pool, Resolver(lines, live))))
    exports = []
    for path in reading.other_exports:
        if here := [found for found in clients if found.entry.path == str(path)]:
            new = without_clients(reading.texts[path], {found.word for found in here})
            exports.append(FileEdit(path, reading.texts[path], new, _entries(f.entry for f in here)))
    names = [f for f in foreign_names(reading, lines, pool) if (f.entry.node, f.entry.address) not in alive]
    hosts_edit = None
    if settings.hosts and names:
        new = hosts.without({(found.entry.line, found.name) for found in names})
        hosts_edit = FileEdit(reading.hosts_path, hosts_text, new, _entries(f.entry for f in names))
    return TidyPlan(tuple(exports), hosts_edit, clients, serves_nfs=settings.exports is not None)


def apply_tidy(plan: TidyPlan) -> tuple[Path, ...]:
    """Gives the backups, one for each edit. Changes nothing if any file differs from what was planned on."""
    if not plan.edits:
        return ()
    if plan.serves_nfs:
        nfs_server.find_exportfs()
    for edit in plan.edits:
        if read_file(edit.path) != edit.old:
            raise FileChanged(f"{edit.path} has changed since the diff was made; run tidy again")
    backups = tuple(back_up(edit.path, edit.old) for edit in plan.edits)
    try:
        try:
            for edit in plan.edits:
                replace_file(edit.path, edit.old, edit.new, may_overwrite=edit is plan.hosts)
        finally:
            # Even after a failure: a second tidy would not see what has already left the files.
            if plan.serves_nfs:
                nfs_server.reload_exports()
                nfs_server.forget_names()
        _check_unexported(plan.unexported)
    except NodetenderError as error:
        raise NodetenderError(f"{error}; the backups are {', '.join(map(str, backups))}") from None
    return backups


def _check_unexported(clients: Sequence[ForeignClient]) -> None:
    gone = {(os.path.realpath(found.folder), found.word.client.lower()) for found in clients}
    for export in parse_exports(read_file(nfs_server.TABLE) if gone else ""):
        for word in export.words:
            if (export.folder.text, word.client.lower()) in gone:
                raise NodetenderError(printable(f"{export.folder.text} is still exported to {word.client}"))


def _entries(entries: Iterator[ForeignEntry]) -> tuple[ForeignEntry, ...]:
    return tuple(dict.fromkeys(entries))


def _shown(line: str) -> str:
    shown = "\t".join(map(printable, line.removesuffix("\n").split("\t")))
    return f"{shown}\n" if line.endswith("\n") else f"{shown}\n\\ No newline at end of file\n"
