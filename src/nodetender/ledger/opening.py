"""The three ways to open a ledger: to write it, to read it, and as a copy that may be scribbled on."""

import time
from pathlib import Path

import sqlalchemy as sa

from nodetender.ledger import migrations, postgres, sqlite, tables
from nodetender.ledger.beacon import find_controller
from nodetender.ledger.files import LedgerFiles
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.settings.tables import Settings

_REOPENING_SECONDS = 10


def ledger_path(settings: Settings) -> Path:
    return settings.state_dir / "ledger.sqlite"


def open_for_writing(settings: Settings) -> Ledger:
    """Creates the ledger, or migrates it, where that is needed."""
    if ledger := _in_postgres(settings):
        return _migrated(ledger)
    _wait_for_controller(settings)
    return open_files(LedgerFiles(ledger_path(settings)))


def open_files(files: LedgerFiles) -> Ledger:
    files.open()
    return _migrated(Ledger(files.engine, str(files.path), files=files))


def migrate(ledger: Ledger) -> None:
    with ledger.transaction(writing=True) as connection:
        if _revision(connection, ledger) != migrations.HEAD:
            migrations.upgrade(connection)


def open_for_reading(settings: Settings) -> Ledger:
    """Changes nothing. Where there is no ledger yet, it reads as an empty one."""
    path, ledger = ledger_path(settings), _in_postgres(settings)
    if ledger is None:
        engine = sqlite.for_reading(path)
        if engine is None:
            return in_memory()
        ledger = Ledger(engine, str(path))
    with ledger.transaction() as connection:
        revision = _revision(connection, ledger)
    if revision == migrations.HEAD:
        return ledger
    ledger.close()
    if revision is None:
        return in_memory()
    if settings.database:
        raise LedgerError(
            f"the ledger {ledger.name} has an older format; restart the controller to migrate it"
        )
    return _migrated(Ledger(sqlite.in_memory(copy_of=path), ledger.name))


def absence(settings: Settings) -> str:
    """Says so if there is no ledger here, as on a login node. Empty otherwise."""
    path = ledger_path(settings)
    if settings.database or path.exists():
        return ""
    return f"this machine has no ledger at {path}; it is kept where the controller runs"


def open_existing(settings: Settings) -> Ledger:
    """For reading, where an empty ledger would pass for a cluster on which nothing has happened."""
    ledger = open_for_reading(settings)
    if missing := absence(settings):
        ledger.close()
        raise LedgerError(missing)
    return ledger


def scratch_copy(settings: Settings) -> Ledger:
    """The ledger's open rows, copied into memory for a dry run."""
    scratch = in_memory()
    with open_for_reading(settings) as ledger:
        scratch.write(ledger.open_records())
    return scratch


def in_memory() -> Ledger:
    """It has no past, so it is made from today's tables without loading the migrations."""
    ledger = Ledger(sqlite.in_memory(), "in memory", shared=False)
    with ledger.transaction(writing=True) as connection:
        tables.metadata.create_all(connection, checkfirst=False)
    return ledger


def _in_postgres(settings: Settings) -> Ledger | None:
    url = settings.database and settings.database.get_secret_value()
    return Ledger(postgres.engine_for(url), postgres.name_of(url)) if url else None


def _migrated(ledger: Ledger) -> Ledger:
    try:
        migrate(ledger)
    except LedgerError:
        ledger.close()
        raise
    return ledger


def _wait_for_controller(settings: Settings) -> None:
    """A controller whose ledger was replaced opens the new one first, and puts back what must not be lost."""
    path, deadline = ledger_path(settings), time.monotonic() + _REOPENING_SECONDS
    while peer := find_controller(settings):
        # One that is frozen checks the files when it goes on, before it does anything else.
        if peer.health.on_ledger if peer.health else sqlite.inode_of(path):
            return
        if time.monotonic() > deadline:
            why = peer.health.trouble if peer.health else f"it does not answer, and {path} is gone"
            raise LedgerError(f"nothing was changed: the controller (pid {peer.pid}) has no ledger: {why}")
        time.sleep(0.1)


def _revision(connection: sa.Connection, ledger: Ledger) -> str | None:
    revision = migrations.revision_of(connection)
    if revision is not None and revision > migrations.HEAD:
        raise LedgerError(f"the ledger {ledger.name} was written by a later release; upgrade nodetender")
    return revision
