"""One controller to an SQLite ledger: a lock on a file beside it, and the beacon, which cannot be deleted."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nodetender.ledger.beacon import LOCK_FILE, ControllerHealth, answering, find_controller
from nodetender.ledger.sqlite import create_owned, inode_of
from nodetender.ledger.store import LedgerError
from nodetender.settings.tables import Settings


class LockFile:
    """The kernel drops the lock with the process, so a crash leaves nothing to clear."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None

    @property
    def held(self) -> bool:
        """False once the file at the path is not the one that was locked."""
        if self._file is None:
            return False
        ours = os.fstat(self._file.fileno())
        return inode_of(self.path) == (ours.st_dev, ours.st_ino)

    def take(self) -> None:
        if self.held:
            return
        create_owned(self.path)
        try:
            self.path.chmod(0o600)  # whoever can open the file can hold the lock
            file = self.path.open("r+b", buffering=0)
        except OSError as error:
            remedy = "; run this as its owner" if isinstance(error, PermissionError) else ""
            raise LedgerError(f"cannot open {self.path}: {error.strerror}{remedy}") from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with file:
                raise _taken(file.read().decode(errors="replace").strip(), self.path.parent) from None
        self.close()
        self._file = file
        with suppress(OSError):  # on a full disk the lock holds all the same
            file.truncate()
            file.write(b"%d\n" % os.getpid())

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


@contextmanager
def sole_controller(
    settings: Settings, health: Callable[[], ControllerHealth] = ControllerHealth
) -> Iterator[LockFile]:
    with closing(LockFile(settings.state_dir / LOCK_FILE)) as lock, answering(settings, health) as alone:
        if not alone and (other := find_controller(settings, ask=False)):
            raise _taken(other.pid, settings.state_dir)
        lock.take()
        yield lock


def _taken(pid: object, folder: Path) -> LedgerError:
    return LedgerError(f"another controller (pid {pid}) is already running on the ledger in {folder}")
