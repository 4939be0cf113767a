"""The spend ledger, the shared rate limits and the recorded calls."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "totals",
        sa.Column("run", sa.String, primary_key=True),
        sa.Column("role", sa.String, primary_key=True),
        sa.Column("trial", sa.String, primary_key=True),
        sa.Column("nanodollars", sa.BigInteger, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "reservations",
        sa.Column("id", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("gateway", "upstream", "run", "role", "trial")),
        sa.Column("nanodollars", sa.BigInteger, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "recent_attempts",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("upstream", sa.String, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "pauses",
        sa.Column("upstream", sa.String, primary_key=True),
        sa.Column("until", sa.Double, nullable=False),
    )
    texts = ("run", "role", "trial", "model", "route", "content_type", "request", "response")
    op.create_table(
        "calls",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("replay_key", sa.String),
        *(sa.Column(name, sa.String, nullable=False) for name in texts),
        sa.Column("status", sa.Integer, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("usd", sa.Double, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
    )
    op.create_index("calls_by_replay_key", "calls", ["replay_key"])
