import uuid

import psycopg
import pytest

from nodetender.settings.tables import Settings
from tests import postgres


@pytest.fixture(scope="module")
def server():
    with postgres.server() as folder:
        yield folder


@pytest.fixture
def in_postgres(server):
    name = f"d{uuid.uuid4().hex}"
    with psycopg.connect(host=server, user="nodetender", dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return Settings(database=f"postgresql://nodetender@/{name}?host={server}")
