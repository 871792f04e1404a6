"""The files of an SQLite ledger that is open for writing, which people delete, move and copy over.

SQLite notices none of that, and would go on writing to a file that has no name, or mix its write-ahead log
into a restored backup. So each transaction first checks that the files are still ours, and each write is
copied into the main file at once, which leaves the log empty.
"""

import os
import secrets
import sqlite3
import stat
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from nodetender.ledger import sqlite
from nodetender.ledger.store import LedgerError, LedgerReplaced

_OVERWRITTEN = "was overwritten"
_USER_VERSION_AT = 60  # in the file's header
_BURST = 8  # writes in one step; copying syncs the disk several times, so any more are copied together


class LedgerFiles:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.engine = sqlite.for_writing(path)
        self._log, self._index = (path.with_name(f"{path.name}-{end}") for end in ("wal", "shm"))
        self._inodes: dict[Path, tuple[int, int] | None] = {}
        self._keeper: sqlite3.Connection | None = None  # keeps the log there while others come and go

    def open(self, *, verify: bool = False) -> None:
        """Creates the file if it is missing. With `verify`, a damaged one is refused before any write."""
        sqlite.create_owned(self.path)
        try:
            self._keeper = sqlite.connect_to_write(self.path, verify=verify)
            self._keeper.execute("PRAGMA user_version").fetchall()  # the first read opens the log
            self._keeper.execute("PRAGMA busy_timeout=0")
        except sqlite3.Error as error:
            self.close()
            damaged = type(error) is sqlite3.DatabaseError
            remedy = "; restore a backup, or move the file away" if damaged else ""
            raise LedgerError(f"cannot write the ledger {self.path}: {error}{remedy}") from None
        self._inodes = {path: sqlite.inode_of(path) for path in (self.path, self._log, self._index)}

    def close(self) -> None:
        self.engine.dispose()
        if self._keeper:
            self._keeper.close()
        self._keeper, self._inodes = None, {}

    def close_to_others(self) -> None:
        for path in (self.path, self._log, self._index):
            try:
                if (mode := stat.S_IMODE(path.stat().st_mode)) & stat.S_IRWXO:
                    path.chmod(mode & ~stat.S_IRWXO)
            except FileNotFoundError:
                pass  # the next transaction sees to that
            except OSError as error:
                problem = f"jobs are private, but {path} cannot be closed to other users: {error.strerror}"
                raise LedgerError(f"{problem}; run `chmod o= {self.path}*` as its owner") from None

    def change(self) -> str | None:
        """What has become of the files, if anything. Safe in any thread."""
        for path, ours in self._inodes.items():
            if (found := sqlite.inode_of(path)) != ours:
                what = "was replaced" if found else "was deleted or moved"
                return what if path == self.path else f"lost {path.name}, which {what}"
        return None

    def before_transaction(self) -> None:
        if self._keeper is None:
            raise LedgerError(f"the ledger {self.path} is being reopened")
        if change := self.change():
            raise LedgerReplaced(change)

    def in_transaction(self, connection: sa.Connection, *, writing: bool) -> None:
        pass

    def after_write(self) -> None:
        if change := self.change():
            raise LedgerReplaced(change)
        self._checkpoint()

    def _checkpoint(self) -> bool:
        """False if a reader or a full disk kept some of the log from the main file. It waits for nobody."""
        assert self._keeper
        try:
            _, logged, copied = self._keeper.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0]
        except sqlite3.Error:
            return False
        return bool(logged == copied != -1)


class StampedFiles(LedgerFiles):
    """A controller's. Each of its writes raises a number in the header, so that an older copy shows."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._descriptor: int | None = None
        self._times: tuple[int, ...] | None = None
        # The stamps of the last write that is known to be in the main file, to be committed, and to be begun.
        self._copied = self._committed = self._begun = 0
        self._writes = 0  # since the last `catch_up`
        self.unchanged = False  # when last opened, it had our latest write
        self.untested = False  # no write has worked since the file changed, or since one failed

    def open(self, *, verify: bool = False) -> None:
        super().open(verify=verify)
        assert self._keeper
        found = self._keeper.execute("PRAGMA user_version").fetchall()[0][0]
        self.unchanged = 0 < self._committed <= found <= self._begun
        try:
            # Kept open, because closing it would drop the locks that SQLite holds on the file.
            self._descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            self.close()
            raise LedgerError(f"cannot read the ledger {self.path}: {error.strerror}") from None
        self._copied = self._committed = 0  # until the first write, any stamp will do
        self._begun = 1 + secrets.randbelow(2**30)
        self._times, self.untested = self._modified(), True

    def close(self) -> None:
        if self.change():
            self._set_log_aside()
        super().close()
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def change(self) -> str | None:
        return super().change() or (None if self._is_ours() else _OVERWRITTEN)

    def before_transaction(self) -> None:
        super().before_transaction()
        if (times := self._modified()) != self._times:
            # SQLite trusts the pages in its cache for as long as the log is the same.
            self.engine.dispose()
            self._times, self.untested = times, True

    def in_transaction(self, connection: sa.Connection, *, writing: bool) -> None:
        found = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        if self._committed and not self._committed <= found <= self._begun:
            raise LedgerReplaced(_OVERWRITTEN)
        if writing:
            self._begun += 1
            self.untested = True
            connection.exec_driver_sql(f"PRAGMA user_version={self._begun}")

    def after_write(self) -> None:
        self._committed, self.untested = self._begun, False
        self._writes += 1
        if self._writes <= _BURST:
            super().after_write()
        elif change := self.change():
            raise LedgerReplaced(change)

    def catch_up(self) -> None:
        """Copy into the main file what a burst of writes left in the log, or a reader kept there."""
        self._writes = 0
        if self._copied != self._committed:
            self._checkpoint()

    def _checkpoint(self) -> bool:
        if whole := super()._checkpoint():
            self._copied = self._committed
        self._times = self._modified()
        return whole

    def _is_ours(self) -> bool:
        """Whether the main file that we opened still holds what we wrote, wherever it is now."""
        descriptor, copied = self._descriptor, self._copied
        if descriptor is None or not copied:
            return True
        try:
            stamp = int.from_bytes(os.pread(descriptor, 4, _USER_VERSION_AT))
        except OSError:
            return True  # the transaction will say what is wrong with the disk
        return copied <= stamp <= self._begun

    def _modified(self) -> tuple[int, ...] | None:
        if self._descriptor is None:
            return None
        found = os.fstat(self._descriptor)
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def _set_log_aside(self) -> None:
        """What is left in the log belongs to the old file, and must never be applied to another."""
        if ours := self._is_ours():
            self.catch_up()
        if ours and sqlite.inode_of(self.path) == self._inodes[self.path]:
            return
        for path in (self._log, self._index):
            if sqlite.inode_of(path) == self._inodes[path]:
                with suppress(OSError):
                    if path == self._log:
                        os.truncate(path, 0)  # or closing would copy it, through the open descriptor
                    path.unlink()
