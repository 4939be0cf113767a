"""What each run has spent and reserved, and the record of its calls. All gateways on a database share it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa

from upslope_evidence.blobs import Blobs
from upslope_evidence.database import Database
from upslope_evidence.leases import Leases
from upslope_evidence.ledger_rules import Amount, Claim, Payer, Ruling, Tally
from upslope_evidence.ledger_tables import Statements, calls

NANODOLLARS_PER_USD = 10**9
WINDOW_SECONDS = 60.0
Rows = list[sa.Row[*tuple[Any, ...]]]


@dataclass(frozen=True)
class Spend:
    """`usd` is what upstreams have counted. `unconfirmed_usd` is the most that attempts with no count may have cost.

    `tokens` includes the tokens of both.
    """

    usd: float = 0.0
    tokens: int = 0
    unconfirmed_usd: float = 0.0

    @property
    def charged_usd(self) -> float:
        """What counts against the budget."""
        return self.usd + self.unconfirmed_usd


@dataclass(frozen=True)
class Settlement:
    """Swaps a reservation for what the attempt cost, and keeps all callers off its upstream for `pause_seconds`.

    A cost that is not `confirmed` is an upper bound, which stands in for a count that never came.
    """

    claim: Claim
    cost: Amount
    pause_seconds: float = 0
    confirmed: bool = True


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
    refused: bool = False


class Ledger:
    """Spend leaves out the open reservations of live gateways, and counts those of dead ones as unconfirmed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._blobs = Blobs(database)
        self._leases = Leases(database)
        self._sql = Statements(database)

    def spend(self, run: str, trial: str | None = None) -> Spend:
        return _total(self._rows(run, "role") if trial is None else self._rows(run, "trial", trial))

    def spend_by_role(self, run: str) -> dict[str, Spend]:
        return _by_name(self._rows(run, "role"))

    def spend_by_trial(self, run: str) -> dict[str, Spend]:
        """Calls that belong to no trial are left out."""
        return _by_name(self._rows(run, "trial"))

    def usd_in_flight(self, run: str) -> list[float]:
        """The reservation of each of the run's attempts that a live process, on any host, has yet to settle."""
        with self._database.read() as connection:
            rows = connection.execute(self._sql.reserved, {"run": run}).all()
        is_live = cache(self._leases.is_held)
        return [row.nanodollars / NANODOLLARS_PER_USD for row in rows if is_live(row.gateway)]

    def release_all(self, holder: str) -> None:
        """Frees the holder's open reservations. The caller must know that none of them was sent."""
        with self._database.write() as connection:
            connection.execute(self._sql.release_all, {"holder": holder})

    def post(
        self,
        gateway: str,
        settlements: Sequence[Settlement] = (),
        recordings: Sequence[Recording] = (),
        claims: Sequence[Claim] = (),
        *,
        again: bool = False,
    ) -> list[Ruling | Recording]:
        """Writes a batch in one durable transaction, and answers each claim with a ruling or the reply on record.

        `gateway` names a lease that the caller holds. After an error, whose commit may have gone through all the same,
        post the batch `again`: nothing in it is then counted twice.
        """
        touched = [*claims, *(settlement.claim for settlement in settlements)]
        locks = {f"ledger:{claim.payer.run}" for claim in touched}
        locks |= {f"upstream:{claim.upstream}" for claim in touched if any(vars(claim.limits).values())}
        with self._database.write(*locks) as connection:
            if again:
                self._settle(connection, [Settlement(claim, Amount()) for claim in claims])
            if settlements:
                self._settle(connection, settlements)
            if recordings:
                self._record(connection, recordings)
            answers = self._rule(connection, gateway, claims) if claims else []
        # Replies are read after the commit: they may be large, or part of this very batch.
        return [answer if isinstance(answer, Ruling) else self._recorded(answer) for answer in answers]

    def _rows(self, run: str, by: str, only: str | None = None) -> Rows:
        with self._database.read() as connection:
            rows = connection.execute(self._sql.spend[by], {"run": run, "only": only}).all()
        is_live = cache(self._leases.is_held)
        return [row for row in rows if row.gateway is None or not is_live(row.gateway)]

    def _settle(self, connection: sa.Connection, settlements: Sequence[Settlement]) -> None:
        costs = []
        for settlement in settlements:
            claim, cost = settlement.claim, settlement.cost
            if not connection.execute(self._sql.release, {"claim": claim.id}).rowcount:
                continue
            if cost != Amount():
                unconfirmed = 0 if settlement.confirmed else cost.nanodollars
                costs.append({**vars(claim.payer), **vars(cost), "unconfirmed_nanodollars": unconfirmed})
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

    def _recorded(self, id: str) -> Recording:
        with self._database.read() as connection:
            row = connection.execute(sa.select(calls).where(calls.c.id == id)).one()
        fields = row._asdict()
        fields.update(request=self._blobs.get(row.request), response=self._blobs.get(row.response))
        return Recording(payer=Payer(fields.pop("run"), fields.pop("role"), fields.pop("trial")), **fields)

    def _rule(self, connection: sa.Connection, gateway: str, claims: Sequence[Claim]) -> list[Ruling | str]:
        """For each claim a ruling, or the id of the call that answers it."""
        tally, recorded = self._tally(connection, gateway, claims)
        answers = [recorded.get(claim.replay_key) or tally.rule(claim) for claim in claims]
        granted = [claim for claim, answer in zip(claims, answers, strict=True) if answer is Ruling.RESERVED]
        if granted:
            connection.execute(self._sql.reserve, [_reservation(claim, gateway) for claim in granted])
        for claim in granted:
            if claim.limits.per_minute:
                connection.execute(self._sql.forget_recent, {"name": claim.upstream, "window": WINDOW_SECONDS})
                row = {"id": claim.id, "upstream": claim.upstream, "tokens": claim.worst.tokens}
                connection.execute(self._sql.add_recent, row)
        return answers

    def _tally(self, connection: sa.Connection, gateway: str, claims: Sequence[Claim]) -> tuple[Tally, dict[Any, str]]:
        """With the ids of recorded calls, by replay key."""
        tally = Tally(gateway, cache(lambda name: name == gateway or self._leases.is_held(name)))
        recorded = {}
        wanted = {
            "runs": list({claim.payer.run for claim in claims}),
            "trials": list({claim.payer.trial for claim in claims}),
            "keys": [claim.replay_key for claim in claims if claim.replay_key] or [""],
        }
        for kind, name, owner, run, trial, nanodollars, tokens, count in connection.execute(self._sql.standing, wanted):
            if kind == "reserved":
                tally.add_reserved(owner, name, run, trial, Amount(nanodollars, tokens), count)
            elif kind == "spent":
                tally.add_spent(run, Amount(nanodollars, tokens))
            elif kind == "spent by trial":
                tally.add_spent_by_trial(run, trial, tokens)
            elif kind == "paused":
                tally.add_pause(name)
            elif kind == "in flight":
                tally.add_in_flight(owner, name)
            else:
                recorded[name] = owner
        for upstream in {claim.upstream for claim in claims if claim.limits.per_minute}:
            requests, tokens = connection.execute(self._sql.recent, {"name": upstream, "window": WINDOW_SECONDS}).one()
            tally.add_recent(upstream, requests, tokens or 0)
        return tally, recorded


def _reservation(claim: Claim, gateway: str) -> dict[str, Any]:
    names = {"id": claim.id, "gateway": claim.holder or gateway, "upstream": claim.upstream}
    return {**names, **vars(claim.payer), **vars(claim.worst), "replay_key": claim.replay_key}


def _total(rows: Rows) -> Spend:
    unconfirmed = sum(row.unconfirmed for row in rows)
    confirmed = sum(row.nanodollars for row in rows) - unconfirmed
    return Spend(confirmed / NANODOLLARS_PER_USD, sum(row.tokens for row in rows), unconfirmed / NANODOLLARS_PER_USD)


def _by_name(rows: Rows) -> dict[str, Spend]:
    groups: dict[str, Rows] = defaultdict(list)
    for row in rows:
        groups[row.name].append(row)
    return {name: _total(rows) for name, rows in groups.items() if name}
