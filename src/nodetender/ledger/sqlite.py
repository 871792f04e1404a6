"""A ledger in a file, or in memory."""

import errno
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from nodetender.ledger.store import LedgerError

_BUSY_SECONDS = 10


def for_writing(path: Path) -> sa.Engine:
    return _engine(lambda: connect_to_write(path), sa.QueuePool)


def connect_to_write(path: Path, *, verify: bool = False) -> sqlite3.Connection:
    connection = _connect(path, "mode=rw")
    try:
        if verify:
            _verify(connection)
        connection.execute("PRAGMA journal_mode=WAL")  # so that no reader can hold up the controller
        connection.execute("PRAGMA synchronous=FULL")  # a launch's row must outlive a power cut
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def damage_in(path: Path) -> str | None:
    """None also for a file that is missing, or that this user cannot open."""
    try:
        with closing(_connect_to_read(path)) as connection:
            _verify(connection)
    except sqlite3.Error as error:
        return str(error) if type(error) is sqlite3.DatabaseError else None
    return None


def _verify(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("database disk image is malformed")


def for_reading(path: Path) -> sa.Engine | None:
    """None if there is no such file."""
    try:
        # Opening and closing the file here would drop the locks that SQLite holds on it in this process.
        path.stat()
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise LedgerError(f"cannot read the ledger {path}: {error.strerror}; run this as its owner") from None
    return _engine(lambda: _connect_to_read(path), sa.NullPool)


def in_memory(copy_of: Path | None = None) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        if copy_of:
            source = _connect_to_read(copy_of)
            source.backup(connection)
            source.close()
        return connection

    return _engine(connect, sa.StaticPool)


def create_owned(path: Path) -> None:
    """Make the file if it is missing, for its folder's owner, who may be a controller that is not root."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o644)
            if os.geteuid() == 0:
                folder = path.parent.stat()
                os.chown(path, folder.st_uid, folder.st_gid)
    except OSError as error:
        remedy = "set state_dir to a folder that this user can write"
        raise LedgerError(f"cannot create {path}: {error.strerror}; {remedy}") from None


def inode_of(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _connect_to_read(path: Path) -> sqlite3.Connection:
    # With no log beside it nobody has the ledger open, and SQLite would want to create one.
    logged = path.with_name(f"{path.name}-wal").exists()
    return _connect(path, "mode=ro" if logged else "immutable=1")


def _connect(path: Path, how: str) -> sqlite3.Connection:
    uri = f"file:{quote(str(path))}?{how}"
    return sqlite3.connect(
        uri, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
    )


def _engine(connect: Callable[[], sqlite3.Connection], pool: type[sa.Pool]) -> sa.Engine:
    engine = sa.create_engine("sqlite://", creator=connect, poolclass=pool)

    # Python's driver would leave reads and schema changes outside the transaction.
    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        writing = connection.get_execution_options().get("writing")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine
