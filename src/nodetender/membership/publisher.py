"""Putting the members in force: in the exports first, then in the hosts file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from nodetender import hostlists
from nodetender.errors import NodetenderError
from nodetender.membership import nfs_server
from nodetender.membership.exports_file import HEADER, keeping_only, listed_members, render_exports
from nodetender.membership.files import FileChanged, back_up, explained, read_file, replace_file
from nodetender.membership.hosts_file import parse_hosts
from nodetender.membership.names import is_writable
from nodetender.membership.nfs_server import take_reading
from nodetender.membership.survey import FilesStatus
from nodetender.model.members import Member, MembershipView
from nodetender.settings.membership import ExportsSettings
from nodetender.settings.tables import Settings
from nodetender.text import printable


class Publisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last: FilesStatus | None = None
        # Options that this exportfs does not know are tried only once, since trying cuts mounts.
        self._rejection: str | None = None
        self._mountd_is_behind = False  # it has yet to hear of a change to the hosts file

    def read(self) -> MembershipView:
        view = self._survey().view
        return replace(view, consistent=False) if self._mountd_is_behind else view

    def publish(self, members: frozenset[Member]) -> None:
        """A step that fails stops no other step: a dead address must leave wherever it can."""
        valid = frozenset(filter(is_writable, members))
        failures = [
            printable(f"{member.node!r} at {member.address!r} is not a host name with an IP address", 200)
            for member in sorted(members - valid)
        ]
        hosts, exports = self._settings.hosts, self._settings.exports
        if exports:
            with _noting(failures):
                self._publish_exports(exports, valid)
        if hosts:
            with _noting(failures):
                if _publish_hosts(hosts.path, valid) and exports:
                    self._mountd_is_behind = True
        if self._mountd_is_behind:
            with _noting(failures):
                self._follow_names()
        if failures:
            raise NodetenderError("; ".join(failures))

    def _survey(self) -> FilesStatus:
        """Reading is cheap and parsing is not, so the last survey stands while no file has changed."""
        reading, survey = take_reading(self._settings), self._last
        if survey is None or survey.reading != reading:
            survey = self._last = FilesStatus(self._settings, reading)
        return survey

    def _publish_exports(self, exports: ExportsSettings, members: frozenset[Member]) -> None:
        nfs_server.find_exportfs()
        before = self._survey()
        old = before.our_exports
        refusal = "; ".join(each.text for each in before.reading.bad_shares) or self._rejection
        new = keeping_only(old, members) if refusal else render_exports(members, exports.shares)
        if new != old or not (refusal or before.table_follows_file):
            _write_exports(exports.path, old, new)
            complaint = nfs_server.reload_exports()
            if not refusal and not (after := self._survey()).table_follows_file:
                refusal = _shortfall(exports.path, after, complaint)
                if f"{exports.path}:" in complaint:  # a syntax error, with its place
                    self._rejection = refusal = f"{refusal}; mend [exports] and restart nodetender"
                    _write_exports(exports.path, new, keeping_only(old, members))
                    nfs_server.reload_exports()
        if refusal:
            raise NodetenderError(refusal)

    def _follow_names(self) -> None:
        """Somebody else's export by name would go on granting a node's former address."""
        if any(not found.word.address for found in self._survey().foreign_clients):
            nfs_server.reload_exports()
            nfs_server.forget_names()
        self._mountd_is_behind = False


@contextmanager
def _noting(failures: list[str]) -> Iterator[None]:
    try:
        yield
    except NodetenderError as error:
        failures.append(str(error))


def _publish_hosts(path: Path, members: frozenset[Member]) -> bool:
    """Whether that changed the file."""

    def attempt() -> bool:
        old = read_file(path)
        hosts = parse_hosts(old, path)
        if changed := hosts.members != members:
            replace_file(path, old, hosts.with_members(members), may_overwrite=True)
        return changed

    with suppress(FileChanged):
        return attempt()
    return attempt()


def _write_exports(path: Path, old: str, new: str) -> None:
    if new == old:
        return
    with explained(f"create {path.parent}"):
        path.parent.mkdir(mode=0o755, exist_ok=True)  # Debian's package leaves /etc/exports.d out
    if old.strip() and not old.startswith(HEADER):
        back_up(path, old)  # somebody else wrote this
    replace_file(path, old, new)


def _shortfall(path: Path, survey: FilesStatus, complaint: str) -> str:
    if lacking := listed_members(survey.our_exports) - survey.exports.granted:
        what = f"exportfs did not export every share to {hostlists.fold(m.node for m in lacking)}"
    else:
        what = f"exportfs still exports to {', '.join(sorted(survey.exports.leftovers))}"
    if path.parent != nfs_server.EXPORTS_FOLDER:
        what += f"; it reads {nfs_server.EXPORTS_FOLDER}, not {path.parent}"
    return f"{what} ({printable(complaint, 300)})" if complaint else what
