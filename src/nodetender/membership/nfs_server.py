"""This machine's NFS server: where nfs-utils keeps things, and making it take notice."""

import fcntl
import os
import shutil
from pathlib import Path

from nodetender.errors import NodetenderError
from nodetender.membership.files import explained, locked, read_file, replace_file
from nodetender.programs import run_program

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
