"""What a reading of the files means."""

from functools import cached_property

from nodetender.membership.exports_check import ExportsCheck, check_exports
from nodetender.membership.exports_file import listed_members, render_exports
from nodetender.membership.foreign import ForeignClient, foreign_clients, foreign_names
from nodetender.membership.hosts_file import DamagedHosts, HostsFile, parse_hosts
from nodetender.membership.names import NodeNames
from nodetender.membership.reading import Reading
from nodetender.membership.resolver import Resolver
from nodetender.model.members import MembershipView
from nodetender.settings.root import Settings


class Survey:
    def __init__(self, settings: Settings, reading: Reading) -> None:
        self.reading = reading
        self.hosts: HostsFile | None = None  # stays None if it is damaged or cannot be read
        self.problems = [*reading.unreadable, *reading.bad_shares]
        if reading.hosts_path in reading.texts:
            try:
                self.hosts = parse_hosts(reading.texts[reading.hosts_path], reading.hosts_path)
            except DamagedHosts as error:
                self.problems.append(str(error))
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
