"""The distribution's Grid Engine, unpacked once and kept.

Installing it would bring a mail server, an account and a configured cell to this machine.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from nodetender.lab.errors import LabError, LabUnavailable
from nodetender.lab.slurm_releases import CACHE, SYSTEM_PATH

ROOT = CACHE / "gridengine"
_PACKAGES = ("gridengine-client", "gridengine-common", "gridengine-exec", "gridengine-master")


def unpacked_gridengine() -> Path:
    """A folder whose usr/ holds Grid Engine, and those of its libraries that the machine lacks."""
    if not ROOT.exists():
        if not shutil.which("apt-get", path=SYSTEM_PATH):
            raise LabUnavailable("the lab gets Grid Engine with apt-get, which this machine lacks")
        CACHE.mkdir(parents=True, exist_ok=True)
        with ROOT.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # labs that start together wait for one download
            if not ROOT.exists():
                _unpack()
    return ROOT


def _unpack() -> None:
    print(f"Unpacking Grid Engine in {ROOT}, once. Nothing is installed.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch)
        try:
            _download(folder)
        except LabError:
            _run(folder, "apt-get", "update")  # the package lists may be old, or absent
            _download(folder)
        for package in folder.glob("*.deb"):
            _run(folder, "dpkg-deb", "--extract", package.name, "root")
        (folder / "root").rename(ROOT)


def _download(folder: Path) -> None:
    planned = _run(folder, "apt-get", "install", "--simulate", "--no-install-recommends", *_PACKAGES)
    libraries = re.findall(r"^Inst (lib\S+) \(", planned, re.MULTILINE)
    _run(folder, "apt-get", "download", *_PACKAGES, *libraries)


def _run(folder: Path, *argv: str) -> str:
    environment = {**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C"}
    done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, umask=0o022)
    if done.returncode != 0:
        raise LabError(f"could not get Grid Engine: `{' '.join(argv)}` said: {done.stderr.strip()}")
    return done.stdout
