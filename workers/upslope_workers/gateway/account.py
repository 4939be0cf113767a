"""What the calls of one grant share: their numbering for replay, their record and their fault."""

import asyncio
import hashlib
import itertools
import uuid
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import aiohttp

from upslope_evidence.errors import AccountError, TrialError, UpslopeError
from upslope_evidence.ledger import NANODOLLARS_PER_USD, Recording, Settlement
from upslope_evidence.ledger_rules import Amount, Payer
from upslope_workers.gateway.clerk import Clerk
from upslope_workers.gateway.grant import Grant
from upslope_workers.gateway.health import Health
from upslope_workers.gateway.orders import SERVICE_ROUTE, Order
from upslope_workers.gateway.permit import Call
from upslope_workers.gateway.sidecar import Sidecar
from upslope_workers.gateway.tape import Tape
from upslope_workers.gateway.traffic import Block
from upslope_workers.gateway.upstream import Upstream
from upslope_workers.gateway.wire import JSON_TYPE, Refusal, encode

if TYPE_CHECKING:
    from upslope_workers.gateway.exchange import Exchange

# Failed calls cost nothing, so a caller could otherwise fill the database with them.
MAX_FAILED_BYTES = 256 * 2**20
BYTES_PER_RECORD = 4 * 2**10


@dataclass(frozen=True)
class Shared:
    """What all calls of a gateway share. `under_way` holds the task of each replay key that is being paid for.

    `nanodollars_at_risk` is what each run has reserved for the attempts that would be lost with this process.
    """

    session: aiohttp.ClientSession
    clerk: Clerk
    sidecar: Sidecar
    patience_seconds: float
    share_at_risk: float
    health: Health
    tape: Tape | None = None
    nanodollars_at_risk: Counter[str] = field(default_factory=Counter)
    under_way: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    refused_accounts: dict[Upstream, tuple[float, AccountError]] = field(default_factory=dict)


class Account:
    """The gateway's own side of a grant."""

    def __init__(self, grant: Grant, shared: Shared) -> None:
        self.grant = grant
        self.shared = shared
        self.payer = Payer(grant.permit.run, grant.permit.role, grant.permit.trial or "")
        self.exchanges: set[Exchange] = set()
        self.held_bytes = 0
        self._replay_keys: set[str] = set()
        self._next_number: dict[str, int] = {}
        self._failed_bytes = 0

    def take_replay_key(self, order: Order, item: str | None) -> str:
        permit = self.grant.permit
        is_shared = permit.model_record and order.route != SERVICE_ROUTE
        record = (permit.family or permit.run, permit.model_record) if is_shared else (permit.run, permit.record)
        call = [*record, item, order.model, order.route]
        digest = hashlib.sha256(encode(call) + order.identity).hexdigest()
        number = next(
            n for n in itertools.count(self._next_number.get(digest, 0)) if f"{digest}:{n}" not in self._replay_keys
        )
        self._next_number[digest] = number + 1
        self._replay_keys.add(f"{digest}:{number}")
        self.grant.traffic.activity[item].rewinds.append(lambda: self.return_replay_key(f"{digest}:{number}"))
        return f"{digest}:{number}"

    def return_replay_key(self, key: str) -> None:
        """A failed call does not count as the nth, so its repeat is found again although no failure is repeated."""
        digest, _, number = key.partition(":")
        self._replay_keys.discard(key)
        self._next_number[digest] = min(self._next_number[digest], int(number))

    def trip(self, fault: UpslopeError) -> None:
        self.grant.trip(fault)
        for exchange in self.exchanges:
            exchange.stop(Refusal.of(fault))

    async def refuse(self, item: str | None, model: str, route: str, request: bytes, refusal: Refusal) -> None:
        """Records a call that was turned away before it became an order."""
        item = self.grant.traffic.attribute(item)
        if request:
            self.grant.traffic.activity[item].blocks.append(Block(model, str(refusal)))
        if self._failed_bytes <= MAX_FAILED_BYTES:
            fields = (model, route, refusal.status, JSON_TYPE, request, refusal.body, 0, 0, 0.0, 0.0)
            await self.record(item, Recording(uuid.uuid4().hex, self.payer, None, *fields), Amount(), None)

    async def record(
        self, item: str | None, recording: Recording, worst: Amount, settlement: Settlement | None
    ) -> None:
        """A reply that could not be stored is still delivered, since it is paid for. Its call names no blobs."""
        if recording.status >= 300:
            self._failed_bytes += BYTES_PER_RECORD + len(recording.request) + len(recording.response)
        if self._failed_bytes > MAX_FAILED_BYTES:
            self.trip(TrialError(f"Its failed calls come to over {MAX_FAILED_BYTES // 2**20} MiB. See why they fail."))
        error = await self.shared.clerk.write(settlement, recording)
        if error:
            self.trip(error)
        self.grant.add(item, call_of(recording, worst, stored=error is None))


def call_of(recording: Recording, worst: Amount, *, stored: bool = True, reused: bool = False) -> Call:
    request, response = (
        hashlib.sha256(body).hexdigest() if stored else "" for body in (recording.request, recording.response)
    )
    usage = (recording.input_tokens, recording.output_tokens, recording.usd, recording.seconds)
    reserved = (worst.nanodollars / NANODOLLARS_PER_USD, worst.tokens)
    replay = (recording.content_type, int(recording.replay_key.partition(":")[2]) if recording.replay_key else 0)
    names = (recording.model, recording.route, recording.status, request, response)
    return Call(*names, *usage, reused, *reserved, *replay, refused=recording.refused)
