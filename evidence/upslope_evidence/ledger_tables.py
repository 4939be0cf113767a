"""The ledger's tables and statements. Money is in whole nanodollars, so sums are exact. A `trial` of "" is none."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, String, Table
from sqlalchemy.dialects import postgresql, sqlite

from upslope_evidence.database import Database
from upslope_evidence.tables import metadata

# `nanodollars` counts against the budget. `unconfirmed_nanodollars` is the part of it that no upstream has counted.
totals = Table(
    "totals",
    metadata,
    Column("run", String, primary_key=True),
    Column("role", String, primary_key=True),
    Column("trial", String, primary_key=True),
    Column("nanodollars", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("unconfirmed_nanodollars", BigInteger, nullable=False, server_default="0"),
)

# Attempts that are not settled yet. Those of a gateway that died stay here, and count as unconfirmed spend.
reservations = Table(
    "reservations",
    metadata,
    Column("id", String, primary_key=True),
    *(Column(name, String, nullable=False) for name in ("gateway", "upstream", "run", "role", "trial")),
    Column("nanodollars", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("replay_key", String),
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
    Column("refused", Boolean, nullable=False, server_default=sa.false()),
    Index("calls_by_replay_key", "replay_key"),
)


class Statements:
    """Built once, because building a statement takes longer than running it."""

    def __init__(self, database: Database) -> None:
        insert = (sqlite if database.is_sqlite else postgresql).insert
        self.spend = {by: _spend(by) for by in ("role", "trial")}
        self.standing = _standing(database)
        self.reserve = reservations.insert()
        self.release = reservations.delete().where(reservations.c.id == sa.bindparam("claim"))
        self.release_all = reservations.delete().where(reservations.c.gateway == sa.bindparam("holder"))
        self.reserved = sa.select(reservations).where(reservations.c.run == sa.bindparam("run"))
        self.record = insert(calls).on_conflict_do_nothing()

        charge = insert(totals)
        amounts = ("nanodollars", "tokens", "unconfirmed_nanodollars")
        sums = {name: totals.c[name] + charge.excluded[name] for name in amounts}
        self.charge = charge.on_conflict_do_update(index_elements=list(totals.primary_key), set_=sums)

        pause = insert(pauses).values(until=database.now + sa.bindparam("seconds"))
        later = pause.excluded.until
        self.pause = pause.on_conflict_do_update(
            index_elements=["upstream"], set_={"until": later}, where=pauses.c.until < later
        )

        recent = recent_attempts.c
        named, current = recent.upstream == sa.bindparam("name"), recent.at > database.now - sa.bindparam("window")
        self.recent = sa.select(sa.func.count(), _sum(recent.tokens)).where(named, current)
        self.add_recent = insert(recent_attempts).values(at=database.now).on_conflict_do_nothing()
        self.forget_recent = recent_attempts.delete().where(named, ~current)
        correct = recent_attempts.update().where(recent.id == sa.bindparam("claim"))
        self.correct_recent = correct.values(tokens=sa.bindparam("used"))


def _spend(by: str) -> sa.Executable:
    """A run's reservations and totals. One statement sees one moment, so nothing is counted twice or not at all."""
    only = sa.bindparam("only", type_=String)
    amounts = ("nanodollars", "tokens")
    return sa.union_all(
        *(
            sa.select(gateway, rows[by].label("name"), *(_sum(rows[name]).label(name) for name in amounts))
            .add_columns(_sum(unconfirmed).label("unconfirmed"))
            .where(rows.run == sa.bindparam("run"), rows[by] == sa.func.coalesce(only, rows[by]))
            .group_by(rows[by], *groups)
            for gateway, rows, unconfirmed, groups in (
                (reservations.c.gateway, reservations.c, reservations.c.nanodollars, [reservations.c.gateway]),
                (sa.null(), totals.c, totals.c.unconfirmed_nanodollars, []),
            )
        )
    )


def _standing(database: Database) -> sa.Executable:
    """All that a ruling depends on, in one round trip, and in few rows however many calls and trials there are."""

    def rows(kind: str, **given: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
        names = ("name", "owner", "run", "trial", "nanodollars", "tokens", "count")
        return sa.select(sa.literal_column(f"'{kind}'"), *(given.get(name, sa.null()).label(name) for name in names))

    def among(column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
        return column.in_(sa.bindparam(name, expanding=True))

    held, spent = reservations.c, totals.c
    groups = {"name": held.upstream, "owner": held.gateway, "run": held.run, "trial": held.trial}
    sums = {"nanodollars": _sum(held.nanodollars), "tokens": _sum(held.tokens), "count": sa.func.count()}
    in_runs = among(spent.run, "runs")
    return sa.union_all(
        rows("reserved", **groups, **sums).group_by(*groups.values()),
        rows("spent", run=spent.run, nanodollars=_sum(spent.nanodollars), tokens=_sum(spent.tokens))
        .where(in_runs)
        .group_by(spent.run),
        rows("spent by trial", run=spent.run, trial=spent.trial, tokens=spent.tokens).where(
            in_runs, among(spent.trial, "trials")
        ),
        rows("paused", name=pauses.c.upstream).where(pauses.c.until > database.now),
        rows("in flight", name=held.replay_key, owner=held.gateway).where(among(held.replay_key, "keys")),
        rows("recorded", name=calls.c.replay_key, owner=calls.c.id).where(among(calls.c.replay_key, "keys")),
    )


def _sum(column: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    return sa.cast(sa.func.sum(column), BigInteger)  # PostgreSQL's sum is a decimal.
