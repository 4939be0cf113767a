"""Jobs and workers."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("run", sa.String, primary_key=True),
        sa.Column("trial", sa.String, primary_key=True),
        sa.Column("ticket", sa.String, nullable=False, unique=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("needs", sa.JSON, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("cancelled", sa.Boolean, nullable=False),
        sa.Column("worker", sa.String),
        sa.Column("gpus", sa.JSON, nullable=False),
        sa.Column("deaths", sa.Integer, nullable=False),
        sa.Column("refusals", sa.JSON, nullable=False),
        sa.Column("outcome", sa.JSON),
        sa.Column("posted_at", sa.Double, nullable=False),
        sa.Column("sent_at", sa.Double),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
