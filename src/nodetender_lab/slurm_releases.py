"""Slurm releases other than the machine's own, from Debian roots that are built once and kept."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from nodetender.errors import UsageError
from nodetender_lab.errors import LabError, LabUnavailable

CACHE = Path("/var/cache/nodetender")
SUITES = {"24.11": "trixie", "26.05": "sid"}
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PACKAGES = "munge,slurm-client,slurmctld,slurmd"


@dataclass(frozen=True)
class Release:
    version: str  # such as "22.05.8"
    root: Path | None = None  # None: the machine's own packages

    @property
    def series(self) -> str:
        return ".".join(self.version.split(".")[:2])


def find_release(series: str | None = None) -> Release:
    """The release asked for, else that in $NODETENDER_LAB_SLURM, else the distribution's."""
    series = series or os.environ.get("NODETENDER_LAB_SLURM")
    own = _packaged_version(Path("/"))
    if own and series in (None, "", Release(own).series):
        return Release(own)
    if not series:
        raise LabUnavailable("the lab needs the distribution's slurmctld package; `make demo` installs it")
    if series not in SUITES:
        choices = sorted({*SUITES, *([Release(own).series] if own else [])})
        raise UsageError(f"the lab has no Slurm {series}; choose from {', '.join(choices)}")

    root = CACHE / SUITES[series]
    _build_once(root)
    release = Release(_packaged_version(root) or "none", root)
    if release.series != series:
        raise LabError(
            f"Debian {root.name}, kept in {root}, has Slurm {release.version} and not {series}; "
            "that suite has moved on, or the copy is old and can be deleted"
        )
    return release


def _packaged_version(root: Path) -> str | None:
    if not shutil.which("dpkg-query"):
        return None
    query = subprocess.run(
        [
            "dpkg-query",
            f"--admindir={root / 'var/lib/dpkg'}",
            "-Wf${db:Status-Status} ${Version}",
            "slurmctld",
        ],
        capture_output=True,
        text=True,
    )
    found = re.match(r"installed (?:\d+:)?(\d+\.\d+\.\d+)", query.stdout)
    return found[1] if found else None


def _build_once(root: Path) -> None:
    if root.exists():
        return
    if not shutil.which("debootstrap", path=SYSTEM_PATH):
        raise LabUnavailable("another Slurm release needs debootstrap; `make demo` installs it")
    CACHE.mkdir(parents=True, exist_ok=True)
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # labs that start together wait for one build
        if not root.exists():
            _debootstrap(root)


def _debootstrap(root: Path) -> None:
    print(f"Building Debian {root.name} in {root}, once: about 300 MB and two minutes.", file=sys.stderr)
    unfinished, log = root.with_suffix(".unfinished"), root.with_suffix(".log")
    shutil.rmtree(unfinished, ignore_errors=True)
    # In namespaces of its own, whatever debootstrap mounts or starts ends with it, and it ends with us.
    contained = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount-proc", "--pid", "--kill-child"]
    build = ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", root.name, str(unfinished)]
    with log.open("w") as output:
        status = subprocess.call(
            [*contained, *build, *_debian_mirror()],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, "PATH": SYSTEM_PATH},
            umask=0o022,
        )
    if status != 0:
        raise LabError(f"debootstrap could not build Debian {root.name}; see {log}")
    for package in unfinished.glob("var/cache/apt/archives/*.deb"):
        package.unlink()
    unfinished.rename(root)


def _debian_mirror() -> list[str]:
    """The Debian mirror that apt uses. Other distributions have none, and get debootstrap's default."""
    targets = subprocess.run(
        ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"],
        capture_output=True,
        text=True,
    )
    return [uri for uri in targets.stdout.split() if uri.startswith(("http:", "https:", "file:"))][:1]
