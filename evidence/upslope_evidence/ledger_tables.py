"""The ledger's tables. Money is in whole nanodollars, so that sums are exact. A `trial` of "" stands for none."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, String, Table

from upslope_evidence.tables import metadata

totals = Table(
    "totals",
    metadata,
    Column("run", String, primary_key=True),
    Column("role", String, primary_key=True),
    Column("trial", String, primary_key=True),
    Column("nanodollars", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
)

# Attempts that are not settled yet. Those of a gateway that died stay here, and count as spent.
reservations = Table(
    "reservations",
    metadata,
    Column("id", String, primary_key=True),
    *(Column(name, String, nullable=False) for name in ("gateway", "upstream", "run", "role", "trial")),
    Column("nanodollars", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
)

# The last minute's attempts, kept only for upstreams with a per-minute limit.
recent_attempts = Table(
    "recent_attempts",
    metadata,
    Column("id", String, primary_key=True),
    Column("upstream", String, nullable=False),
    Column("at", Double, nullable=False),
    Column("tokens", BigInteger, nullable=False),
)

# What upstreams have asked for with Retry-After.
pauses = Table(
    "pauses",
    metadata,
    Column("upstream", String, primary_key=True),
    Column("until", Double, nullable=False),
)

# Only a successful call has a `replay_key`.
calls = Table(
    "calls",
    metadata,
    Column("id", String, primary_key=True),
    Column("replay_key", String),
    *(
        Column(name, String, nullable=False)
        for name in ("run", "role", "trial", "model", "route", "content_type", "request", "response")
    ),
    Column("status", Integer, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("usd", Double, nullable=False),
    Column("seconds", Double, nullable=False),
    Index("calls_by_replay_key", "replay_key"),
)
