"""Prices, what a job's share of them goes by, and launches for one job. Old rows' prices stay unknown."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("launches", sa.Column("job", sa.Text))
    op.add_column("instances", sa.Column("prices", sa.JSON))
    op.add_column("instances", sa.Column("tallied_until", sa.Double))
    op.add_column("runs", sa.Column("account", sa.Text))
    op.add_column("runs", sa.Column("cpus", sa.Double))
