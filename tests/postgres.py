"""A real PostgreSQL server of the tests' own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def program(name):
    found = shutil.which("initdb") or max(
        map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None
    )
    if found is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("PostgreSQL is not installed")
    return str(Path(found).resolve().with_name(name))


def set_up_commands(folder, *options):
    """Make a database cluster in `folder`, and start it."""
    return [
        [program("initdb"), "--no-sync", "--auth=trust", "--username=nodetender", "-EUTF8", f"{folder}/data"],
        start_command(folder, *options),
    ]


def start_command(folder, *options):
    server = " ".join([f"-k {folder}", "-c fsync=off", *options])
    return [program("pg_ctl"), "start", "-D", f"{folder}/data", "-l", f"{folder}/log", "-o", server]


def stop_command(folder):
    return [program("pg_ctl"), "stop", "--mode=immediate", "-D", f"{folder}/data"]


@contextmanager
def server():
    """Gives the folder of its socket. It listens on no port."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        for argv in set_up_commands(folder, "-c listen_addresses="):
            subprocess.run(argv, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        try:
            yield folder
        finally:
            subprocess.run(stop_command(folder), user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
