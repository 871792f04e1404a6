"""The lab that `nodetender lab up` leaves in the background, and the way to talk to it."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from nodetender.errors import NodetenderError
from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabError
from nodetender_lab.rack import check_machine
from nodetender_lab.request_server import RequestServer, peer_is_root
from nodetender_lab.slurm_releases import find_release
from nodetender_lab.spec import Pool, Spec

SPEC = Spec(
    pools=(Pool("spot", "spot[1-8]", {"orphan_grace": "20s"}), Pool("ondemand", "od[1-4]")),
    static_nodes="node[1-2]",
    cpus=2,
    boot_delay=2,
)


def _address(name: str) -> str:
    return f"\0nodetender-lab/{name}"  # abstract: there is no file to leave behind


def up(name: str, slurm_series: str | None) -> str:
    """Start the lab in a process of its own, and return Slurm's version."""
    check_machine()
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(_address(name)) == 0:
            raise LabError("the lab is up already; `nodetender lab down` ends it")
    release = find_release(slurm_series)
    keeper = subprocess.Popen(
        [sys.executable, "-m", __name__, name, release.series],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
        start_new_session=True,
    )
    assert keeper.stdout
    said = keeper.stdout.read().strip()
    if said != "ready":
        raise LabError(said or "the lab's process died")
    return release.version


def down(name: str) -> None:
    keeper = psutil.Process(int(ask(name, "keeper")))
    keeper.terminate()
    # Its socket closes last. Waiting for the process would hang where nothing reaps orphans.
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(_address(name)) == 0:
            connection.settimeout(60)
            try:
                with connection.makefile() as silence, suppress(ConnectionError):
                    silence.read()
            except TimeoutError:
                raise LabError(f"the lab's process, {keeper.pid}, has not ended within a minute") from None


def ask(name: str, verb: str, text: str = "") -> str:
    check_machine()
    with socket.socket(socket.AF_UNIX) as connection:
        # Any user could take an abstract address, and the answer decides whose namespaces root enters.
        if connection.connect_ex(_address(name)) != 0 or not peer_is_root(connection):
            raise LabError("no lab is up; `nodetender lab up` starts one")
        connection.sendall(f"{verb}\n{text}".encode())
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile() as reply:
            status, _, output = reply.read().partition("\n")
    if status != "0":
        raise LabError(output or "the lab did not answer")
    return output


def _answer(lab: Lab, verb: str, text: str) -> tuple[int, str]:
    try:
        if verb == "host":
            return 0, str(lab.host(text).pid)
        if verb == "inject":
            fault, _, node = text.partition(" ")
            lab.node(node)  # refuses a name that Slurm does not know
            lab.inject(fault, node)
            return 0, ""
    except NodetenderError as error:
        return 1, str(error)
    return (0, str(os.getpid())) if verb == "keeper" else (1, f"the lab does not know {verb!r}")


def _keep(name: str, slurm_series: str) -> None:
    ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    with Lab(SPEC, slurm_series) as lab:
        # Never closed: `down` takes the socket's end, at exit, as the sign that all is gone.
        RequestServer(_address(name), lambda verb, text: _answer(lab, verb, text), root_only=True)
        print("ready", flush=True)  # fails if `lab up` was interrupted, which ends the lab too
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere, stream.fileno())
        while not ending.wait(0.2):
            pass  # a signal that another thread took is handled only when this one wakes


if __name__ == "__main__":
    try:
        _keep(*sys.argv[1:])
    except NodetenderError as failure:
        sys.exit(str(failure))
