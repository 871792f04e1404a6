"""A socket on which a running controller says how it is, even when it cannot write to its ledger.

Its name is in Linux's abstract namespace. No file stands for it, so it cannot be deleted, and it ends with
the process.
"""

import hashlib
import json
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from nodetender.settings.tables import Settings

LOCK_FILE = "controller.lock"
ANSWER_SECONDS = 3
_LONGEST_ANSWER = 65536
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


@dataclass(frozen=True, slots=True)
class ControllerHealth:
    trouble: str | None = None  # why the controller cannot do its work
    on_ledger: bool = True  # the ledger that it has open is the one that a command would open


@dataclass(frozen=True, slots=True)
class Peer:
    pid: int
    health: ControllerHealth | None  # None if it was not asked, or did not answer


@contextmanager
def answering(settings: Settings, health: Callable[[], ControllerHealth]) -> Iterator[bool]:
    """Answers from a thread of its own. Gives False if another process has the name."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(_name(settings))
        except OSError:
            bound = False
        else:
            bound = True
        if not bound:
            yield False
            return
        listener.listen(socket.SOMAXCONN)
        ended = threading.Event()
        thread = threading.Thread(target=_answer, args=(listener, health, ended), name="beacon", daemon=True)
        thread.start()
        try:
            yield True
        finally:
            ended.set()
            listener.shutdown(socket.SHUT_RDWR)  # ends the thread's accept
            thread.join(ANSWER_SECONDS)


def find_controller(settings: Settings, *, ask: bool = True) -> Peer | None:
    """The controller of this ledger on this machine, if there is one."""
    with socket.socket(socket.AF_UNIX) as caller:
        caller.settimeout(ANSWER_SECONDS)
        try:
            caller.connect(_name(settings))
        except OSError:
            return None
        pid, uid, _ = _CREDENTIALS.unpack(
            caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        )
        if not _may_be_controller(uid, settings):
            return None
        try:
            said = json.loads(caller.recv(_LONGEST_ANSWER)) if ask else None
            return Peer(
                pid, said and ControllerHealth(said["trouble"] and str(said["trouble"]), said["on_ledger"])
            )
        except (OSError, ValueError, KeyError, TypeError):
            return Peer(pid, None)


def _answer(listener: socket.socket, health: Callable[[], ControllerHealth], ended: threading.Event) -> None:
    while not ended.wait(0.001):  # however many ask, the controller's own work goes on
        with suppress(OSError), listener.accept()[0] as caller:
            caller.send(json.dumps(asdict(health())).encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


def _may_be_controller(uid: int, settings: Settings) -> bool:
    """Any user can take an abstract name, so only root, this user and the ledger's owner are believed."""
    owners = {0, os.geteuid()}
    for path in (settings.state_dir, settings.state_dir / LOCK_FILE):
        with suppress(OSError):
            owners.add(path.stat().st_uid)
    return uid in owners


def _name(settings: Settings) -> str:
    # Containers may share a network and a path, and yet have a ledger each.
    root = Path("/").stat()
    place = f"{root.st_dev} {root.st_ino} {bool(settings.database)} {settings.state_dir.absolute()}"
    return f"\0nodetender/{hashlib.sha256(os.fsencode(place)).hexdigest()[:32]}"
