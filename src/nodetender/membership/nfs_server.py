"""This machine's NFS server: where nfs-utils keeps things, and making it take notice."""

import fcntl
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nodetender.errors import NodetenderError
from nodetender.membership.files import explained, locked, read_file, replace_file
from nodetender.model.members import FileProblem
from nodetender.programs import run_program
from nodetender.settings.membership import HostsSettings
from nodetender.settings.tables import Settings

MAIN_EXPORTS = Path("/etc/exports")
EXPORTS_FOLDER = Path("/etc/exports.d")
TABLE = Path("/var/lib/nfs/etab")  # what is really exported: exportfs writes it and mountd reads it

_TIMEOUT = 60


def other_exports_files(ours: Path) -> list[Path]:
    """Those that exportfs reads, each once."""
    found = {os.path.realpath(ours): ours}
    for path in [MAIN_EXPORTS, *sorted(EXPORTS_FOLDER.glob("[!.]*.exports"))]:
        if path.is_file():
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())[1:]


def find_exportfs() -> str:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    if program := shutil.which("exportfs", path=path):
        return program
    raise NodetenderError("[exports] needs exportfs: install nfs-kernel-server or nfs-utils")


def reload_exports() -> str:
    """Gives exportfs's complaints.

    Only the table tells whether it worked: it exits 0 for a lost export, and 1 for other people's mistakes.
    """
    said = run_program([find_exportfs(), "-ra"], timeout=_TIMEOUT).stderr.split("exportfs: ")
    # It gives this advice once for each client, which would bury the complaint that matters.
    return " ".join(" ".join(part for part in said if "Neither 'subtree_check'" not in part).split())


def forget_names() -> None:
    """Make mountd look up its clients' names again.

    It does so only when the table is a new file, and exportfs keeps the old file if the text is the same.
    So put a copy in its place, under exportfs's own lock. Unlike unexporting, that cuts no mount.
    """
    lock = TABLE.with_name(".etab.lock")
    with explained(f"lock {lock}"), locked(lock, fcntl.lockf, os.O_RDWR | os.O_CREAT):
        table = read_file(TABLE)
        replace_file(TABLE, table, table)
    flushed = run_program([find_exportfs(), "-f"], timeout=_TIMEOUT)  # the kernel remembers too
    if flushed.status != 0:
        raise NodetenderError(f"`exportfs -f` failed: {flushed.complaint}")


# One look at every file that matters, as a value.


@dataclass(frozen=True, slots=True)
class FileContents:
    hosts_path: Path
    texts: Mapping[Path, str]  # of the files that could be read
    unreadable: tuple[FileProblem, ...]
    other_exports: tuple[Path, ...] = ()
    real_folders: Mapping[str, str] = field(default_factory=dict)  # each share as exportfs names it
    bad_shares: tuple[FileProblem, ...] = ()


def take_reading(settings: Settings) -> FileContents:
    # Without [hosts] the file is still needed, to tell what the names in the exports stand for.
    hosts_path = (settings.hosts or HostsSettings()).path
    if not (exports := settings.exports):
        return FileContents(hosts_path, *_read_all([hosts_path]))
    others = tuple(other_exports_files(exports.path))
    texts, unreadable = _read_all([hosts_path, exports.path, TABLE, *others])
    real_folders = {folder: os.path.realpath(folder) for folder in exports.shares}
    return FileContents(hosts_path, texts, unreadable, others, real_folders, _bad_shares(real_folders))


def _read_all(paths: list[Path]) -> tuple[dict[Path, str], tuple[FileProblem, ...]]:
    texts, unreadable = {}, []
    for path in paths:
        try:
            texts[path] = read_file(path)
        except NodetenderError as error:
            unreadable.append(FileProblem(str(path), str(error)))
    return texts, tuple(unreadable)


def _bad_shares(real_folders: Mapping[str, str]) -> tuple[FileProblem, ...]:
    problems = {}
    first: dict[str, str] = {}
    for folder, real in real_folders.items():
        if not os.path.isdir(real):  # noqa: PTH112 - Path.is_dir raises where a parent is closed to us
            problems[folder] = "there is no such folder"
        elif first.setdefault(real, folder) != folder:
            problems[folder] = f"it is the same folder as the share {first[real]}"
    return tuple(FileProblem(folder, f"cannot export {folder}: {why}") for folder, why in problems.items())
