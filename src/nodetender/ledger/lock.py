"""One controller to a ledger."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nodetender.ledger.sqlite import create_owned
from nodetender.ledger.store import LedgerError
from nodetender.settings.root import Settings


@contextmanager
def sole_controller(settings: Settings) -> Iterator[None]:
    """The kernel drops the lock with the process, so a crash leaves nothing to clear."""
    path = settings.state_dir / "controller.lock"
    create_owned(path)
    try:
        path.chmod(0o600)  # whoever can open the file can hold the lock
        file = path.open("r+")
    except OSError as error:
        raise LedgerError(f"cannot open {path}: {error.strerror}; run this as its owner") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = f"another controller (pid {file.read().strip()})"
            raise LedgerError(f"{holder} is already running on the ledger in {path.parent}") from None
        file.truncate()
        file.write(f"{os.getpid()}\n")
        file.flush()
        yield
