"""Bringing a ledger written by any earlier release up to date."""

from pathlib import Path

import sqlalchemy as sa

HEAD = "0003"  # known here so that opening a current ledger need not load Alembic


def revision_of(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def upgrade(connection: sa.Connection) -> None:
    """Runs inside the caller's transaction, so a crash half-way leaves the old format."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    # Whoever empties every table empties the one that names the format too.
    emptied = revision_of(connection) is None and all(
        map(sa.inspect(connection).has_table, ("alembic_version", "instances"))
    )
    if emptied:
        command.stamp(config, _format_by_shape(sa.inspect(connection)))
    command.upgrade(config, "head")


def _format_by_shape(inspector: sa.Inspector) -> str:
    if inspector.has_table("incidents"):
        return "0003"
    return "0002" if any(each["name"] == "prices" for each in inspector.get_columns("instances")) else "0001"
