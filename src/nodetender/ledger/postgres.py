"""A ledger in PostgreSQL, which several head nodes can share."""

from importlib.util import find_spec

import sqlalchemy as sa

from nodetender.errors import NodetenderError, to_install

_WRITERS_LOCK = 0x6E6F646574656E64  # "nodetend"

# A server that has gone silent must not hang the controller for as long as TCP would wait.
_TIME_LIMITS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}


def name_of(url: str) -> str:
    """The database, without its password or anything else that the URL may carry."""
    parsed = sa.make_url(url)
    host = parsed.host or parsed.query.get("host", "")
    return f"{parsed.database or ''} on {host or 'this host'}".strip()


def engine_for(url: str) -> sa.Engine:
    if find_spec("psycopg") is None:
        raise NodetenderError(f"a PostgreSQL ledger needs psycopg; {to_install('postgres')}")
    parsed = sa.make_url(url).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(parsed.set(query={**_TIME_LIMITS, **parsed.query}), pool_pre_ping=True)

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        if connection.get_execution_options().get("writing"):
            # One writer at a time, as in SQLite. A frozen one loses its turn, or no standby could take over.
            connection.exec_driver_sql(
                "SELECT set_config('idle_in_transaction_session_timeout', '5s', true),"
                f" set_config('lock_timeout', '10s', true), pg_advisory_xact_lock({_WRITERS_LOCK})"
            )
        else:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    return engine
