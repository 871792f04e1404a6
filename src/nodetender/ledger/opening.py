"""The three ways to open a ledger: to write it, to read it, and as a copy that may be scribbled on."""

import errno
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from nodetender.ledger import migrations
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.settings.root import Settings

_BUSY_SECONDS = 10


def ledger_path(settings: Settings) -> Path:
    return settings.state_dir / "ledger.sqlite"


def open_for_writing(settings: Settings) -> Ledger:
    """Creates the ledger, or migrates it, where that is needed."""
    path = ledger_path(settings)
    create_owned(path)

    def connect() -> sqlite3.Connection:
        connection = _connect(path, "mode=rw")
        connection.execute("PRAGMA journal_mode=WAL")  # so that no reader can hold up the controller
        connection.execute("PRAGMA synchronous=FULL")  # a launch's row must outlive a power cut
        return connection

    return _migrated(Ledger(_engine(connect, sa.QueuePool), str(path)))


def open_for_reading(settings: Settings) -> Ledger:
    """Changes nothing. Where there is no ledger yet, it reads as an empty one."""
    path = ledger_path(settings)
    try:
        # Opening and closing the file here would drop the locks that SQLite holds on it in this process.
        path.stat()
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except FileNotFoundError:
        return in_memory()
    except OSError as error:
        raise LedgerError(f"cannot read the ledger {path}: {error.strerror}; run this as its owner") from None

    def connect() -> sqlite3.Connection:
        # With no log beside it nobody has the ledger open, and SQLite would want to create one.
        logged = path.with_name(f"{path.name}-wal").exists()
        return _connect(path, "mode=ro" if logged else "immutable=1")

    ledger = Ledger(_engine(connect, sa.NullPool), str(path))
    with ledger.transaction() as connection:
        if _is_current(connection, ledger):
            return ledger

    def copy() -> sqlite3.Connection:
        source, target = connect(), _connect_to_memory()
        source.backup(target)
        source.close()
        return target

    return _migrated(Ledger(_engine(copy, sa.StaticPool), str(path)))


def scratch_copy(settings: Settings) -> Ledger:
    """The ledger's open business, in memory: a dry run keeps its books here."""
    scratch = in_memory()
    with open_for_reading(settings) as ledger:
        scratch.write(ledger.open_records())
    return scratch


def in_memory() -> Ledger:
    return _migrated(Ledger(_engine(_connect_to_memory, sa.StaticPool), "in memory"))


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


def _connect(path: Path, how: str) -> sqlite3.Connection:
    uri = f"file:{quote(str(path))}?{how}"
    return sqlite3.connect(uri, _BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False)


def _connect_to_memory() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)


def _engine(connect: Callable[[], sqlite3.Connection], pool: type[sa.Pool]) -> sa.Engine:
    engine = sa.create_engine("sqlite://", creator=connect, poolclass=pool)

    # Python's driver would leave reads and schema changes outside the transaction.
    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        writing = connection.get_execution_options().get("writing")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine


def _migrated(ledger: Ledger) -> Ledger:
    with ledger.transaction(writing=True) as connection:
        if not _is_current(connection, ledger):
            migrations.upgrade(connection)
    return ledger


def _is_current(connection: sa.Connection, ledger: Ledger) -> bool:
    revision = migrations.revision_of(connection)
    if revision is not None and revision > migrations.HEAD:
        raise LedgerError(f"the ledger {ledger.name} was written by a later release; upgrade nodetender")
    return revision == migrations.HEAD
