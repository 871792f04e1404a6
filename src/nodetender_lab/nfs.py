"""The real rpc.mountd on a host of the lab, and a client that asks it for a mount.

    python -m nodetender_lab.nfs serve
    python -m nodetender_lab.nfs mount SERVER PATH

No kernel NFS server or client is needed: mountd alone decides who may mount.
"""

import argparse
import errno
import os
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nodetender_lab.errors import LabError

GRANTED, FAILED, REFUSED = 0, 1, 3  # exit codes; 2 is bad usage

_PORTMAPPER, _MOUNTD = (100000, 2), (100005, 3)  # program and version
_NULL, _MNT, _GETPORT = 0, 1, 3
_LAST_FRAGMENT = 1 << 31
_TIMEOUT = 20

# mountd asks the kernel for a file handle by writing a line and reading one. A pipe gives it its own
# line back, which will do for a handle.
_MOUNTD_WITHOUT_KERNEL = """
mount -t tmpfs proc /proc && mkdir -p /proc/fs/nfsd && mkfifo /proc/fs/nfsd/filehandle &&
exec rpc.mountd --foreground --debug auth
"""


@contextmanager
def serving() -> Iterator[subprocess.Popen[bytes]]:
    """Runs rpcbind and mountd, and gives mountd. Only for a host with its own network, /run and /var."""
    Path("/run/rpcbind").mkdir(exist_ok=True)
    with ExitStack() as daemons:
        daemons.enter_context(_daemon("rpcbind", _PORTMAPPER, ["rpcbind", "-f"]))
        argv = ["unshare", "--mount", "sh", "-c", _MOUNTD_WITHOUT_KERNEL]
        mountd = daemons.enter_context(_daemon("rpc.mountd", _MOUNTD, argv))
        # Only now: had it found these when it started, it would poll them for ever.
        for cache in ("auth.unix.ip", "nfsd.export"):
            folder = Path(f"/proc/{mountd.pid}/root/proc/net/rpc/{cache}")
            folder.mkdir(parents=True)
            (folder / "channel").symlink_to(os.devnull)
        yield mountd


def may_mount(server: str, path: str, source: str = "") -> bool:
    """Whether mountd grants `path` to this host, or to `source`, which is one of its addresses."""
    name = os.fsencode(path)
    request = struct.pack(">I", len(name)) + name + bytes(-len(name) % 4)
    try:
        (status,) = struct.unpack_from(">I", _call(server, _MOUNTD, _MNT, request, source))
    except OSError as error:
        raise LabError(f"no answer from mountd on {server}: {error.strerror or error}") from None
    if status not in (0, errno.EACCES):
        raise LabError(f"mountd on {server} cannot serve {path}: {os.strerror(status)}")
    return not status


@contextmanager
def _daemon(name: str, program: tuple[int, int], argv: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    try:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise LabError(f"cannot run {argv[0]}: {error.strerror}") from None
    try:
        deadline = time.monotonic() + _TIMEOUT
        while not _answers(program):
            if process.poll() is not None or time.monotonic() > deadline:
                raise LabError(f"{name} did not start")
            time.sleep(0.02)
        yield process
    finally:
        process.kill()
        process.wait()


def _answers(program: tuple[int, int]) -> bool:
    with suppress(OSError):
        _call("127.0.0.1", program, _NULL, b"")
        return True
    return False


def _call(server: str, program: tuple[int, int], procedure: int, request: bytes, source: str = "") -> bytes:
    """One ONC RPC call over TCP (RFC 5531), as root."""
    port = 111
    if program != _PORTMAPPER:
        wanted = struct.pack(">4I", *program, socket.IPPROTO_TCP, 0)
        (port,) = struct.unpack(">I", _call(server, _PORTMAPPER, _GETPORT, wanted))
        if not port:
            raise ConnectionError("it has not registered with rpcbind")
    credentials, verifier = struct.pack(">2I", 1, 20) + bytes(20), bytes(8)
    call = struct.pack(">6I", 1, 0, 2, *program, procedure) + credentials + verifier + request
    with socket.socket() as connection:
        connection.settimeout(_TIMEOUT)
        if procedure == _MNT:
            _bind_reserved_port(connection, source)
        connection.connect((server, port))
        connection.sendall(struct.pack(">I", _LAST_FRAGMENT | len(call)) + call)
        with connection.makefile("rb") as stream:
            reply = stream.read(int.from_bytes(stream.read(4)) & ~_LAST_FRAGMENT)
    if reply[8:24] != bytes(16):  # accepted, an empty verifier, success
        raise ConnectionError("the call was rejected")
    return reply[24:]


def _bind_reserved_port(connection: socket.socket, source: str) -> None:
    """mountd refuses any other port, unless the export is `insecure`."""
    for port in range(1023, 511, -1):
        try:
            return connection.bind((source, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise ConnectionError("no reserved port is free")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m nodetender_lab.nfs")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="run rpcbind and mountd; prints 'ready' once they answer")
    mount = commands.add_parser("mount", help=f"exit {GRANTED} if granted, {REFUSED} if refused")
    mount.add_argument("server")
    mount.add_argument("path")
    mount.add_argument("--source", default="", help="ask from this one of the host's addresses")
    arguments = parser.parse_args()
    try:
        if arguments.command == "serve":
            with serving() as mountd:
                print("ready", flush=True)
                raise LabError(f"rpc.mountd ended with status {mountd.wait()}")
        granted = may_mount(arguments.server, arguments.path, arguments.source)
    except LabError as error:
        print(error, file=sys.stderr)
        return FAILED
    print("granted" if granted else "access denied by server")
    return GRANTED if granted else REFUSED


if __name__ == "__main__":
    sys.exit(main())
