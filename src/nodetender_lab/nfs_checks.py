"""The head's NFS server in a running lab: starting it, and seeing whom it lets in."""

import re
import uuid

from nodetender_lab.daemon import Daemon
from nodetender_lab.errors import LabError
from nodetender_lab.host import Host
from nodetender_lab.nfs import GRANTED, REFUSED
from nodetender_lab.rack import LAB, Rack

_NFS = ("python", "-m", "nodetender_lab.nfs")
_FILES = ("/etc/hosts", "/etc/exports.d/nodetender.exports", "/var/lib/nfs/etab")


def start_server(head: Host) -> None:
    log = head.folder / "mountd.log"
    Daemon(head, [*_NFS, "serve"], log, ready=lambda: "ready" in log.read_text().split("\n")).start()


def first_mount(host: Host) -> bool:
    said = host.folder / "mount"
    return said.exists() and said.read_text() == "granted\n"


def may_mount(host: Host) -> bool:
    done = host.run(*_NFS, "mount", "head", "/home", check=False)
    if done.returncode not in (GRANTED, REFUSED):
        raise LabError(done.stderr.strip())
    return done.returncode == GRANTED


def stranger_may_mount(rack: Rack, address: str) -> bool:
    """Asked by a machine that is given the address for the moment."""
    stranger = Host(rack, f"stranger-{uuid.uuid4().hex[:8]}", address, ("sh", f"{LAB}/shell/head.sh"))
    stranger.power_on()
    try:
        return may_mount(stranger)
    finally:
        stranger.power_off()


def is_listed(head: Host, address: str) -> bool:
    texts = (path.read_text() for path in map(head.path, _FILES) if path.exists())
    return any(re.search(rf"(?<![\d.]){re.escape(address)}(?![\d.])", text) for text in texts)
