"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "launches",
        sa.Column("token", sa.Text, primary_key=True),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("pool", sa.Text, nullable=False),
        sa.Column("nodes", sa.JSON, nullable=False),
        sa.Column("offering", sa.JSON, nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("sent_at", sa.Double, nullable=False),
        sa.Column("answered_at", sa.Double),
        sa.Column("outcome", sa.Text),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False, index=True),
    )
    op.create_table(
        "instances",
        sa.Column("provider", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("launched_at", sa.Double, nullable=False),
        sa.Column("recorded_at", sa.Double, nullable=False),
        sa.Column("node", sa.Text, index=True),
        sa.Column("pool", sa.Text),
        sa.Column("token", sa.Text),
        sa.Column("offering", sa.JSON, nullable=False),
        sa.Column("address", sa.Text),
        sa.Column("backs_node", sa.Boolean, nullable=False),
        sa.Column("up_at", sa.Double),
        sa.Column("trouble", sa.Text),
        sa.Column("missing_since", sa.Double),
        sa.Column("orphan_since", sa.Double),
        sa.Column("terminate_at", sa.Double),
        sa.Column("ended_at", sa.Double),
        sa.Column("end_reason", sa.Text),
        sa.Column("open", sa.Boolean, nullable=False, index=True),
    )
    op.create_table(
        "runs",
        sa.Column("provider", sa.Text, primary_key=True),
        sa.Column("instance", sa.Text, primary_key=True),
        sa.Column("job", sa.Text, primary_key=True, index=True),
        sa.Column("restarts", sa.Integer, primary_key=True),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("exit_code", sa.Integer),
        sa.Column("open", sa.Boolean, nullable=False, index=True),
    )
    op.create_table(
        "repairs",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("step", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("stepped_at", sa.Double, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
    )
    op.create_table(
        "memos",
        sa.Column("topic", sa.Text, primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("until", sa.Double),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
    )
    op.create_table(
        "spendings",
        sa.Column("budget", sa.Text, primary_key=True),
        sa.Column("times", sa.JSON, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
    )
    op.create_table(
        "attempts",
        sa.Column("action", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_table(
        "concerns",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("why", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("needs_person", sa.Boolean, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("at", sa.Double, nullable=False, index=True),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("why", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("node", sa.Text, index=True),
        sa.Column("job", sa.Text, index=True),
        sa.Column("instance", sa.Text, index=True),
        sa.Column("pool", sa.Text),
        sa.Column("needs_person", sa.Boolean, nullable=False),
        sa.Column("facts", sa.JSON, nullable=False),
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("term", sa.Integer, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
    )
    op.create_table("writes", sa.Column("count", sa.BigInteger, nullable=False))
