"""One look at every file that matters, as a value."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nodetender.errors import NodetenderError
from nodetender.membership import nfs_server
from nodetender.membership.files import read_file
from nodetender.settings.membership import HostsSettings
from nodetender.settings.root import Settings


@dataclass(frozen=True, slots=True)
class Reading:
    hosts_path: Path
    texts: Mapping[Path, str]  # of the files that could be read
    unreadable: tuple[str, ...]
    other_exports: tuple[Path, ...] = ()
    real_folders: Mapping[str, str] = field(default_factory=dict)  # each share as exportfs names it
    bad_shares: tuple[str, ...] = ()


def take_reading(settings: Settings) -> Reading:
    # Without [hosts] the file is still needed, to tell what the names in the exports stand for.
    hosts_path = (settings.hosts or HostsSettings()).path
    if not (exports := settings.exports):
        return Reading(hosts_path, *_read_all([hosts_path]))
    others = tuple(nfs_server.other_exports_files(exports.path))
    texts, unreadable = _read_all([hosts_path, exports.path, nfs_server.TABLE, *others])
    real_folders = {folder: os.path.realpath(folder) for folder in exports.shares}
    return Reading(hosts_path, texts, unreadable, others, real_folders, _bad_shares(real_folders))


def _read_all(paths: list[Path]) -> tuple[dict[Path, str], tuple[str, ...]]:
    texts, unreadable = {}, []
    for path in paths:
        try:
            texts[path] = read_file(path)
        except NodetenderError as error:
            unreadable.append(str(error))
    return texts, tuple(unreadable)


def _bad_shares(real_folders: Mapping[str, str]) -> tuple[str, ...]:
    problems = []
    first: dict[str, str] = {}
    for folder, real in real_folders.items():
        if not os.path.isdir(real):  # noqa: PTH112 - Path.is_dir raises where a parent is closed to us
            problems.append(f"cannot export {folder}: there is no such folder")
        elif first.setdefault(real, folder) != folder:
            problems.append(f"cannot export {folder}: it is the same folder as the share {first[real]}")
    return tuple(problems)
