"""Nodes on which real systemd runs munge, slurmd and the units that ship with the package.

It has a pid namespace within the host's, a cgroup and a /dev of its own, and sees no unit but those below,
so none of the machine's own services start.
"""

import os
import secrets
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import psutil

from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabError, LabUnavailable
from nodetender_lab.host import Host
from nodetender_lab.spec import Spec

_SYSTEMD = "/lib/systemd/systemd"
_HOME = "/etc/lab-systemd"
_SHIPPED = ("nodetender-agent.service", "nodetender-shutdown.service")

_BOOT = f"""#!/bin/sh
set -eu
if [ "${{1:-}}" != inside ]; then
    cat /proc/sys/kernel/hostname >/etc/hostname
    mkdir "$CGROUP/$(cat /proc/sys/kernel/random/boot_id)"
    echo 0 >"$CGROUP/$(cat /proc/sys/kernel/random/boot_id)/cgroup.procs"
    # A pid namespace's end is how its init powers off (SIGINT) or reboots (SIGHUP).
    status=0
    unshare --mount --pid --cgroup --fork --kill-child "$0" inside || status=$?
    [ $status != 129 ] || : >/run/host/reboot
    echo off >/run/power
    exit
fi
cp /proc/sys/kernel/random/boot_id /run/boot_id
mount -t proc proc /proc
mount --bind -o ro /proc/sys /proc/sys
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 dev /dev
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/zero c 1 5
mknod -m 666 /dev/random c 1 8
mknod -m 666 /dev/urandom c 1 9
ln -s /proc/self/fd /dev/fd
ln -s /run/host/console.log /dev/console
exec env container=lab SYSTEMD_UNIT_PATH={_HOME}/units SYSTEMD_GENERATOR_PATH={_HOME}/none \\
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH={_HOME}/none {_SYSTEMD} --unit=multi-user.target --log-target=null \\
    --show-status=no --default-standard-output=null
"""

# slurmd gets the host's /sys back: 22.05 refuses a cgroup v2 mount on a machine that also has v1.
_SLURMD = """#!/bin/sh
umount --lazy /sys
. /run/lab/node.conf
set -- -D ${CONF_SERVER:+--conf-server "$CONF_SERVER"}
[ "$ODD_HOST_NAME" = yes ] && node=$(cat /run/host/node) || node=$(hostname)
[ "$node" = "$(hostname -s)" ] || set -- "$@" -N "$node"
mkdir /run/booted 2>/dev/null && exec slurmd "$@" -b
exec slurmd "$@"
"""

_LAST = "[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\nAllowIsolate=yes\n"
_NOTHING = "[Service]\nType=oneshot\nExecStart=/bin/true\n"
_UNITS = {
    "sysinit.target": "[Unit]\nDefaultDependencies=no\n",
    "basic.target": "[Unit]\nRequires=sysinit.target\nAfter=sysinit.target\n",
    "multi-user.target": "[Unit]\nWants=munge.service slurmd.service nodetender-agent.service\n",
    "shutdown.target": "[Unit]\nDefaultDependencies=no\n",
    "poweroff.target": f"{_LAST}Wants=last-off.service\n",
    "reboot.target": f"{_LAST}Wants=last-reboot.service\n",
    "last-off.service": f"{_LAST}SuccessAction=poweroff-force\n{_NOTHING}",
    "last-reboot.service": f"{_LAST}SuccessAction=reboot-force\n{_NOTHING}",
    "network.target": "[Unit]\nAfter=network.service\n",
    "network-online.target": "[Unit]\nWants=network.service network.target\nAfter=network.target\n",
    "network.service": """[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip link set eth0 up
ExecStop=ip link set eth0 down
""",
    "munge.service": """[Service]
Type=forking
RuntimeDirectory=munge
PIDFile=/run/munge/munged.pid
ExecStart=munged --force --key-file=/etc/munge/munge.key --log-file=/run/host/munge.log --seed-file=/run/seed
StandardError=append:/run/host/munge-start.log
""",
    # As Slurm's own unit: jobs outlive a restart of the daemon.
    "slurmd.service": f"""[Unit]
After=munge.service network-online.target
Wants=network-online.target
[Service]
ExecStart=unshare --mount {_HOME}/slurmd
KillMode=process
""",
}


def start_with_systemd(spec: Spec, start: Callable[[Spec], Lab] = Lab) -> Lab:
    if not Path(_SYSTEMD).exists():
        raise LabUnavailable("this lab needs the systemd package; `make test` installs it")
    cgroup = _cgroup2() / f"nodetender-lab-{secrets.token_hex(6)}"
    boot = f"CGROUP={cgroup} exec {_HOME}/boot"
    # Should the lab not start, the cgroup must go all the same; so a janitor of our own waits for our end.
    remove = f"for try in $(seq 100); do find {cgroup} -depth -type d -delete && break; sleep 0.1; done"
    janitor = subprocess.Popen(
        ["sh", "-c", f"cat >/dev/null; {remove}"],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    cgroup.mkdir()
    try:
        lab = start(
            replace(spec, boot_commands=(*spec.boot_commands, boot), files={**spec.files, **dict(_files())})
        )
    except BaseException:
        janitor.communicate()
        raise
    # It runs last, when the lab's processes have left the cgroup.
    rest = lab.cleanup.pop_all()
    lab.cleanup.callback(janitor.communicate)
    lab.cleanup.enter_context(rest)
    return lab


def has_systemd(host: Host) -> bool:
    return host.path("/run/systemd/system").is_dir()


def in_systemd(host: Host, *argv: str) -> str:
    """Run a command such as systemctl, which systemd answers only within its own pid namespace."""
    for process in host.processes():
        with suppress(psutil.NoSuchProcess):
            if process.name() == "systemd":
                command = ["nsenter", f"--target={process.pid}", "--all", *argv]
                done = subprocess.run(
                    command, env=host.environment(), capture_output=True, text=True, timeout=120
                )
                if done.returncode != 0:
                    raise LabError(
                        f"`{' '.join(argv)}` exited {done.returncode}: {done.stderr or done.stdout}"
                    )
                return done.stdout
    raise LabError(f"systemd does not run on {host.name}")


def _files() -> Iterator[tuple[str, str]]:
    yield f"{_HOME}/boot", _BOOT
    yield f"{_HOME}/slurmd", _SLURMD
    yield from ((f"{_HOME}/units/{name}", text) for name, text in _UNITS.items())
    for name in _SHIPPED:
        unit = (files("nodetender") / "units" / name).read_text()
        yield f"{_HOME}/units/{name}", unit.replace("/opt/nodetender/bin", sysconfig.get_path("scripts"))
        yield f"{_HOME}/units/{name}.d/log.conf", "[Service]\nStandardError=append:/run/host/agent.log\n"


def _cgroup2() -> Path:
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype == "cgroup2" and os.access(mount.mountpoint, os.W_OK):
            return Path(mount.mountpoint)
    raise LabUnavailable("systemd needs a cgroup v2 hierarchy that can be written")
