"""Debian packages that are unpacked once and kept, and never installed."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nodetender_lab.errors import LabError, LabUnavailable
from nodetender_lab.slurm_releases import CACHE, SYSTEM_PATH


def unpacked(
    title: str, folder: Path, packages: Sequence[str], needed: str = "lib", base: Path | None = None
) -> Path:
    """Return `folder`, whose usr/ holds the packages and those dependencies whose names match `needed`.

    They are for the Debian root `base`, or else for the machine. Dependencies that it has are left out.
    """
    if not folder.exists():
        if not shutil.which("apt-get", path=SYSTEM_PATH):
            raise LabUnavailable(f"the lab gets {title} with apt-get, which this machine lacks")
        CACHE.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # labs that start together wait for one download
            if not folder.exists():
                print(f"Unpacking {title} in {folder}, once. Nothing is installed.", file=sys.stderr)
                try:
                    _unpack(folder, packages, needed, base)
                except LabError as error:
                    raise LabError(f"could not get {title}: {error}") from None
    return folder


def _unpack(folder: Path, packages: Sequence[str], needed: str, base: Path | None) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        apt = ["apt-get", *(_options_for(base, scratch) if base else ())]

        def download() -> None:
            planned = _run(scratch, *apt, "install", "--simulate", "--no-install-recommends", *packages)
            missing = re.findall(rf"^Inst ((?:{needed})\S*) \(", planned, re.MULTILINE)
            _run(scratch, *apt, "download", *sorted({*packages, *missing}))

        try:
            download()
        except LabError:
            _run(scratch, *apt, "update")  # the package lists may be old, or absent
            download()
        for package in scratch.glob("*.deb"):
            _run(scratch, "dpkg-deb", "--extract", package.name, "root")
        if (scratch / "root/lib").is_dir():  # on the machine, /lib is /usr/lib
            shutil.copytree(scratch / "root/lib", scratch / "root/usr/lib", symlinks=True, dirs_exist_ok=True)
        (scratch / "root").rename(folder)


def _options_for(base: Path, scratch: Path) -> list[str]:
    """With these, apt reads another root's sources and packages, and writes only to `scratch`."""
    (scratch / "lists/partial").mkdir(parents=True)
    places = {
        "Dir::Etc::SourceList": base / "etc/apt/sources.list",
        "Dir::Etc::SourceParts": base / "etc/apt/sources.list.d",
        "Dir::Etc::Preferences": base / "etc/apt/preferences",
        "Dir::Etc::PreferencesParts": base / "etc/apt/preferences.d",
        "Dir::Etc::Trusted": base / "usr/share/keyrings/debian-archive-keyring.gpg",
        "Dir::State::Status": base / "var/lib/dpkg/status",
        "Dir::State::Lists": scratch / "lists",
        "Dir::Cache": scratch,
    }
    return [f"--option={key}={place}" for key, place in places.items()]


def _run(folder: Path, *argv: str) -> str:
    environment = {**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C"}
    done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, umask=0o022)
    if done.returncode != 0:
        raise LabError(f"`{' '.join(argv)}` said: {done.stderr.strip()}")
    return done.stdout
