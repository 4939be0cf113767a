"""What each run has spent and reserved, and the record of its calls. All gateways on a database share it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from upslope_evidence.blobs import Blobs
from upslope_evidence.database import Database
from upslope_evidence.leases import Leases
from upslope_evidence.ledger_rules import Amount, Claim, Payer, Ruling, Tally
from upslope_evidence.ledger_tables import calls, pauses, recent_attempts, reservations, totals

NANODOLLARS_PER_USD = 10**9
WINDOW_SECONDS = 60.0


@dataclass(frozen=True)
class Spend:
    usd: float = 0.0
    tokens: int = 0


@dataclass(frozen=True)
class Settlement:
    """Swaps a reservation for what the attempt cost, and keeps all callers off its upstream for `pause_seconds`."""

    claim: Claim
    cost: Amount
    pause_seconds: float = 0


@dataclass(frozen=True)
class Recording:
    """A finished call, with its bodies."""

    id: str
    payer: Payer
    replay_key: str | None
    model: str
    route: str
    status: int
    content_type: str
    request: bytes
    response: bytes
    input_tokens: int
    output_tokens: int
    usd: float
    seconds: float


class Ledger:
    """Spend leaves out the open reservations of live gateways, and counts those of dead ones in full."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._blobs = Blobs(database)
        self._leases = Leases(database)
        self._sql = _Statements(database)

    def spend(self, run: str, trial: str | None = None) -> Spend:
        return self._spend_by(run, lambda row: "all" if trial in (None, row.trial) else "").get("all", Spend())

    def spend_by_role(self, run: str) -> dict[str, Spend]:
        return self._spend_by(run, lambda row: row.role)

    def spend_by_trial(self, run: str) -> dict[str, Spend]:
        """Calls that belong to no trial are left out."""
        return self._spend_by(run, lambda row: row.trial)

    def post(
        self,
        gateway: str,
        settlements: Sequence[Settlement] = (),
        recordings: Sequence[Recording] = (),
        claims: Sequence[Claim] = (),
    ) -> list[Ruling | Recording]:
        """Writes a batch in one durable transaction, and answers each claim with a ruling or the reply on record.

        `gateway` names a lease that the caller holds. A batch whose fate is unknown can be posted again.
        """
        touched = [*claims, *(settlement.claim for settlement in settlements)]
        locks = {f"ledger:{claim.payer.run}" for claim in touched}
        locks |= {f"upstream:{claim.upstream}" for claim in touched if any(vars(claim.limits).values())}
        with self._database.write(*locks) as connection:
            if settlements:
                self._settle(connection, settlements)
            if recordings:
                self._record(connection, recordings)
            return self._rule(connection, gateway, claims) if claims else []

    def _spend_by(self, run: str, group: Callable[[sa.Row[*tuple[Any, ...]]], str]) -> dict[str, Spend]:
        with self._database.read() as connection:
            rows = connection.execute(self._sql.standing, {"run": run}).all()
        is_live = cache(self._leases.is_held)
        groups = defaultdict(list)
        for row in rows:
            if row.kind == "spent" or (row.kind == "reserved" and row.run == run and not is_live(row.gateway)):
                groups[group(row)].append(row)
        return {
            name: Spend(sum(row.nanodollars for row in rows) / NANODOLLARS_PER_USD, sum(row.tokens for row in rows))
            for name, rows in groups.items()
            if name
        }

    def _settle(self, connection: sa.Connection, settlements: Sequence[Settlement]) -> None:
        costs = []
        for settlement in settlements:
            claim, cost = settlement.claim, settlement.cost
            if not connection.execute(self._sql.release, {"claim": claim.id}).rowcount:
                continue
            if cost != Amount():
                costs.append({**vars(claim.payer), **vars(cost)})
            if claim.limits.tokens_per_minute:
                connection.execute(self._sql.correct_recent, {"claim": claim.id, "used": cost.tokens})
            if settlement.pause_seconds:
                connection.execute(self._sql.pause, {"upstream": claim.upstream, "seconds": settlement.pause_seconds})
        if costs:
            connection.execute(self._sql.charge, costs)

    def _record(self, connection: sa.Connection, recordings: Sequence[Recording]) -> None:
        # In one order for all, or two PostgreSQL transactions that store the same bodies could deadlock.
        bodies = sorted({body for recording in recordings for body in (recording.request, recording.response)})
        hashes = {body: self._blobs.put(body, within=connection) for body in bodies}
        rows = []
        for recording in recordings:
            row = {**vars(recording), "request": hashes[recording.request], "response": hashes[recording.response]}
            rows.append({**vars(row.pop("payer")), **row})
        connection.execute(self._sql.record, rows)

    def _recorded(self, connection: sa.Connection, claims: Sequence[Claim]) -> dict[str | None, Recording]:
        keys = [claim.replay_key for claim in claims if claim.replay_key]
        found = {}
        for row in connection.execute(self._sql.recorded, {"keys": keys}).all() if keys else ():
            fields = row._asdict()
            payer = Payer(fields.pop("run"), fields.pop("role"), fields.pop("trial"))
            fields.update(request=self._blobs.get(row.request), response=self._blobs.get(row.response))
            found[row.replay_key] = Recording(payer=payer, **fields)
        return found

    def _rule(self, connection: sa.Connection, gateway: str, claims: Sequence[Claim]) -> list[Ruling | Recording]:
        recorded = self._recorded(connection, claims)
        tally, open_ids = self._tally(connection, gateway, claims)
        answers: list[Ruling | Recording] = []
        granted = []
        for claim in claims:
            if claim.id in open_ids:
                answers.append(Ruling.RESERVED)
                continue
            answers.append(recorded.get(claim.replay_key) or tally.rule(claim))
            if answers[-1] is Ruling.RESERVED:
                granted.append(claim)
        if granted:
            rows = [{"id": c.id, "upstream": c.upstream, **vars(c.payer), **vars(c.worst)} for c in granted]
            connection.execute(self._sql.reserve, [{"gateway": gateway, **row} for row in rows])
        for claim in granted:
            if claim.limits.per_minute:
                connection.execute(self._sql.forget_recent, {"name": claim.upstream, "window": WINDOW_SECONDS})
                row = {"id": claim.id, "upstream": claim.upstream, "tokens": claim.worst.tokens}
                connection.execute(self._sql.add_recent, row)
        return answers

    def _tally(self, connection: sa.Connection, gateway: str, claims: Sequence[Claim]) -> tuple[Tally, set[str]]:
        tally = Tally(gateway, cache(lambda name: name == gateway or self._leases.is_held(name)))
        open_ids: set[str] = set()
        for run in {claim.payer.run for claim in claims}:
            for row in connection.execute(self._sql.standing, {"run": run}).all():
                kind, id, holder, upstream, row_run, role, trial, nanodollars, tokens = row
                if kind == "spent":
                    tally.add_spent(Payer(run, role, trial), Amount(nanodollars, tokens))
                elif kind == "paused":
                    tally.add_pause(upstream)
                elif id not in open_ids:
                    open_ids.add(id)
                    tally.add_reserved(holder, upstream, Payer(row_run, role, trial), Amount(nanodollars, tokens))
        for upstream in {claim.upstream for claim in claims if claim.limits.per_minute}:
            requests, tokens = connection.execute(self._sql.recent, {"name": upstream, "window": WINDOW_SECONDS}).one()
            tally.add_recent(upstream, requests, int(tokens or 0))
        return tally, open_ids


class _Statements:
    """Built once, because building a statement takes longer than running it."""

    def __init__(self, database: Database) -> None:
        insert = (sqlite if database.is_sqlite else postgresql).insert
        self.standing = _standing(database)
        self.reserve = reservations.insert()
        self.release = reservations.delete().where(reservations.c.id == sa.bindparam("claim"))
        self.record = insert(calls).on_conflict_do_nothing()
        self.recorded = sa.select(calls).where(calls.c.replay_key.in_(sa.bindparam("keys", expanding=True)))

        charge = insert(totals)
        sums = {name: totals.c[name] + charge.excluded[name] for name in ("nanodollars", "tokens")}
        self.charge = charge.on_conflict_do_update(index_elements=list(totals.primary_key), set_=sums)

        pause = insert(pauses).values(until=database.now + sa.bindparam("seconds"))
        self.pause = pause.on_conflict_do_update(
            index_elements=["upstream"],
            set_={"until": pause.excluded.until},
            where=pauses.c.until < pause.excluded.until,
        )

        recent = recent_attempts.c
        named, current = recent.upstream == sa.bindparam("name"), recent.at > database.now - sa.bindparam("window")
        self.recent = sa.select(sa.func.count(), sa.func.sum(recent.tokens)).where(named, current)
        self.add_recent = recent_attempts.insert().values(at=database.now)
        self.forget_recent = recent_attempts.delete().where(named, ~current)
        correct = recent_attempts.update().where(recent.id == sa.bindparam("claim"))
        self.correct_recent = correct.values(tokens=sa.bindparam("used"))


def _standing(database: Database) -> sa.CompoundSelect[*tuple[Any, ...]]:
    """A run's totals, with all reservations and pauses. One statement sees one moment, so nothing is counted twice."""

    def rows(kind: str, table: sa.Table) -> sa.Select[*tuple[Any, ...]]:
        columns = (table.c.get(column.name, sa.null()).label(column.name) for column in reservations.c)
        return sa.select(sa.literal_column(f"'{kind}'").label("kind"), *columns)

    return sa.union_all(
        rows("reserved", reservations),
        rows("spent", totals).where(totals.c.run == sa.bindparam("run")),
        rows("paused", pauses).where(pauses.c.until > database.now),
    )
