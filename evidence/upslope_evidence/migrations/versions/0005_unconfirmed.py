"""Unconfirmed spend, refused calls, and the replay keys of calls in flight."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ABANDONED = "gateway NOT IN (SELECT name FROM leases WHERE expires_at > :now)"
MOVE_TO_TOTALS = f"""
    INSERT INTO totals (run, role, trial, nanodollars, tokens)
    SELECT run, role, trial, SUM(nanodollars), SUM(tokens) FROM reservations WHERE {ABANDONED} GROUP BY run, role, trial
    ON CONFLICT (run, role, trial) DO UPDATE
    SET nanodollars = totals.nanodollars + excluded.nanodollars, tokens = totals.tokens + excluded.tokens
"""


def upgrade() -> None:
    op.add_column("totals", sa.Column("unconfirmed_nanodollars", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("calls", sa.Column("refused", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("reservations", sa.Column("replay_key", sa.String))
    # Earlier runs have reported the reservations of dead gateways as spend, and their figures must not change.
    now = time.time()
    op.execute(sa.text(MOVE_TO_TOTALS).bindparams(now=now))
    op.execute(sa.text(f"DELETE FROM reservations WHERE {ABANDONED}").bindparams(now=now))
