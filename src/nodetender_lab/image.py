"""The files that every host of a lab starts with."""

import os
import shlex
import shutil
from pathlib import Path

from nodetender_lab.accounting import slurmdbd_conf
from nodetender_lab.gridengine_packages import unpacked_gridengine
from nodetender_lab.rack import LAB, SHELL, Rack
from nodetender_lab.reveal_python import reveal_python
from nodetender_lab.settings_file import CLOUD_CLIENT, FENCE_AGENT, settings_file
from nodetender_lab.slurm_conf import CGROUP_CONF, SHARED_STATE, head_addresses, slurm_conf, static_addresses
from nodetender_lab.slurm_releases import Release
from nodetender_lab.spec import CLUSTER, Spec
from nodetender_lab.users import USERS


def build_image(rack: Rack, spec: Spec, release: Release) -> None:
    lab = rack.path(LAB)
    _folder(lab / "hosts")
    for script in SHELL.glob("*.sh"):
        write_file(lab / "shell" / script.name, script.read_text())
    write_file(lab / "reveal-python.sh", reveal_python(rack))
    write_file(rack.path(FENCE_AGENT), f"#!/bin/sh\nexec {shlex.join(CLOUD_CLIENT)} fence\n")
    write_file(lab / "node.conf", _node_conf(spec))
    write_file(lab / "boot-commands.sh", "".join(f"{line}\n" for line in spec.boot_commands))

    _build_slurm(lab, spec, release)
    write_file(lab / "shared/nodetender/nodetender.toml", settings_file(spec))
    for name, user in USERS.items():
        _folder(lab / "shared" / user.home.lstrip("/"), name)
    _folder(lab / "shared/home/shared").chmod(0o777)

    _build_etc(lab / "image/etc", spec, release)
    _empty_folder(lab / "image/var/lib/nodetender", spec.controller_user)
    _empty_folder(lab / "image/var/spool/slurmctld", spec.slurm_user)
    _empty_folder(lab / "image/var/spool/slurmd")
    if spec.nfs:
        write_file(_empty_folder(lab / "image/var/lib/nfs") / "etab", "")
    if spec.scheduler == "gridengine":
        _build_cell(lab / "image")
    for path, text in spec.files.items():
        shared = path.startswith(("/etc/slurm/", "/etc/nodetender/"))
        write_file(lab / (path.replace("/etc", "shared", 1) if shared else f"image{path}"), text)
    if spec.accounting:  # slurmdbd refuses a file that is not its user's alone
        secret = lab / "shared/slurm/slurmdbd.conf"
        os.chown(secret, USERS[spec.slurm_user].uid, -1)
        secret.chmod(0o600)


def write_file(path: Path, text: str) -> None:
    """Write a file that all may read whatever our umask, and run if it is a script."""
    _folder(path.parent)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def _node_conf(spec: Spec) -> str:
    values = {
        "BOOT_DELAY": spec.boot_delay,
        "AGENT": "yes" if spec.agents else "no",
        "SCHEDULER": spec.scheduler,
        "NFS": "yes" if spec.nfs else "no",
        "STATIC": " ".join(spec.static_names),
        "CONF_SERVER": ",".join(head_addresses(spec)) if spec.configless else "",
        "ODD_HOST_NAME": "yes" if spec.odd_host_names else "no",
    }
    return "".join(f"{name}='{value}'\n" for name, value in values.items())


def _build_slurm(lab: Path, spec: Spec, release: Release) -> None:
    etc = lab / "shared/slurm"
    write_file(etc / "slurm.conf", slurm_conf(spec, release))
    if release.series >= "23.11":
        write_file(etc / "cgroup.conf", CGROUP_CONF)
    if spec.accounting:
        write_file(etc / "slurmdbd.conf", slurmdbd_conf(spec))
    if spec.job_submit:
        write_file(etc / "job_submit.lua", spec.job_submit)
    if spec.backup_controller:
        _folder(lab / SHARED_STATE, spec.slurm_user)


def _build_cell(image: Path) -> None:
    """In place of any that the machine has, so that the lab never speaks to that."""
    root = _empty_folder(image / "var/lib/gridengine")
    packages = unpacked_gridengine()
    shutil.copytree(packages / "var/lib/gridengine", root, symlinks=True, dirs_exist_ok=True)
    bootstrap = (packages / "usr/share/gridengine/default-bootstrap").read_text()
    write_file(root / "default/common/bootstrap", bootstrap.replace("sgeadmin", "none"))
    write_file(root / "default/common/act_qmaster", "head\n")
    write_file(root / "default/common/cluster_name", f"{CLUSTER}\n")
    write_file(image / "etc/default/gridengine", "")
    _folder(_empty_folder(image / "var/spool/gridengine") / "execd")


def _build_etc(etc: Path, spec: Spec, release: Release) -> None:
    for mount_point in ("slurm", "nodetender"):
        _empty_folder(etc / mount_point)
    hosts = {"localhost": "127.0.0.1", **head_addresses(spec), **static_addresses(spec)}
    write_file(etc / "hosts", "".join(f"{address} {name}\n" for name, address in hosts.items()))
    write_file(etc / "resolv.conf", "")
    write_file(etc / "nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
    write_file(etc / "exports", "")
    _empty_folder(etc / "exports.d")

    passwd = [f"{name}:x:{user.uid}:{user.uid}::{user.home}:/bin/bash" for name, user in USERS.items()]
    write_file(etc / "passwd", _with_system_accounts("/etc/passwd", passwd))
    groups = [f"{name}:x:{user.uid}:" for name, user in USERS.items()]
    write_file(etc / "group", _with_system_accounts("/etc/group", groups))

    key = _empty_folder(etc / "munge") / "munge.key"
    key.write_bytes(os.urandom(128))
    key.chmod(0o600)
    if release.root:
        shutil.copytree(release.root / "etc/alternatives", etc / "alternatives", symlinks=True)


def _with_system_accounts(path: str, ours: list[str]) -> str:
    theirs = [line for line in Path(path).read_text().splitlines() if line.split(":")[0] not in USERS]
    return "".join(f"{line}\n" for line in ours + theirs)


def _folder(path: Path, owner: str = "root") -> Path:
    if not path.is_dir():
        _folder(path.parent)
        path.mkdir()
        path.chmod(0o755)
        os.chown(path, USERS[owner].uid, USERS[owner].uid)
    return path


def _empty_folder(path: Path, owner: str = "root") -> Path:
    """A folder through which the machine's own of that name does not show."""
    os.setxattr(_folder(path, owner), "trusted.overlay.opaque", b"y")
    return path
