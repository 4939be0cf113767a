"""Pays for the attempts of one call: reserves each, sends it, and settles it."""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from upslope_evidence.errors import AccountError, BudgetError, OutageError, TrialError, UpslopeError, UpstreamError
from upslope_evidence.ledger import NANODOLLARS_PER_USD, Recording, Settlement
from upslope_evidence.ledger_rules import Amount, Claim, Ruling
from upslope_workers.gateway.account import Account
from upslope_workers.gateway.attempt import Attempt
from upslope_workers.gateway.orders import Order
from upslope_workers.gateway.permit import Permit
from upslope_workers.gateway.wire import Refusal

# After this an account is asked again, so that a long-lived worker notices that it has been topped up.
ACCOUNT_REFUSAL_SECONDS = 60
# A burst of quick calls is over sooner than the sidecar could start.
SIDECAR_AFTER_SECONDS = 0.5
POLL_SECONDS = 0.02


class Sender:
    """Has one attempt open at a time. Once it is stopped, whatever would wait or send raises the reason instead.

    `on_wait` is called whenever a limit holds the call back. `attempt` is the latest, not counting control calls.
    """

    def __init__(self, account: Account, on_wait: Callable[[], None]) -> None:
        self.attempt: Attempt | None = None
        self._account = account
        self._shared = account.shared
        self._on_wait = on_wait
        self._stopped: asyncio.Future[Refusal] = asyncio.get_running_loop().create_future()
        self._sending: asyncio.Task[None] | None = None
        self._settlement: Settlement | None = None
        self._nanodollars_at_risk = 0

    @property
    def is_in_flight(self) -> bool:
        return self._sending is not None and not self._sending.done()

    def stop(self, refusal: Refusal, *, abort: bool = False) -> None:
        """An attempt in flight is read to its end, since it is paid for, unless it is to be aborted."""
        if not self._stopped.done():
            self._stopped.set_result(refusal)
        if abort and self._sending:
            self._sending.cancel()

    async def wait(self, *awaited: asyncio.Future[Any], timeout: float | None = None) -> None:
        await asyncio.wait([self._stopped, *awaited], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._stopped.done():
            raise self._stopped.result()

    async def reserve(self, order: Order, replay_key: str | None) -> Claim | Recording:
        """Returns the reply instead, if one is on record. A call with no `replay_key` is not charged to the trial."""
        permit = self._account.grant.permit
        ceiling = Amount(round(min(permit.usd, 1e9) * NANODOLLARS_PER_USD), permit.tokens)
        claim = Claim(
            id=uuid.uuid4().hex,
            payer=self._account.payer if replay_key else replace(self._account.payer, trial=""),
            worst=order.worst.amount,
            ceiling=ceiling,
            upstream=order.queue,
            trial_tokens=permit.trial_tokens if replay_key else None,
            limits=order.limits,
            replay_key=replay_key,
            holder=await self._choose_holder(order.worst.nanodollars, ceiling.nanodollars),
        )
        pending = self._shared.clerk.claim(claim, self._on_wait)
        either: list[asyncio.Future[Any]] = [pending, self._stopped]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if pending.cancel():
            raise self._stopped.result()
        try:
            answer = pending.result()
        except OutageError as error:
            raise Refusal.of(error) from None
        if isinstance(answer, Recording):
            return answer
        if answer is not Ruling.RESERVED:
            raise Refusal.of(_fault_of(answer, claim, order, permit))
        self._settlement = Settlement(claim, Amount())
        return claim

    async def send(self, order: Order, claim: Claim, emit: Callable[[bytes], None]) -> Attempt:
        refused_at, refusal = self._shared.refused_accounts.get(order.upstream, (0, None))
        if refusal and time.monotonic() - refused_at < ACCOUNT_REFUSAL_SECONDS:
            raise Refusal.of(refusal)
        if self._stopped.done():
            raise self._stopped.result()
        attempt = Attempt(order, emit)
        if claim.replay_key:
            self.attempt = attempt
        work = self._shared.sidecar.run(attempt, claim) if claim.holder else attempt.run(self._shared.session)
        self._sending = asyncio.create_task(work)
        try:
            await asyncio.wait([self._sending])
        finally:
            self._settlement = attempt.settlement(claim)
        if self._sending.cancelled():
            raise self._stopped.result()
        self._sending.result()
        if attempt.refusal and isinstance(attempt.refusal.fault, AccountError):
            raise self.refuse_account(order, attempt.refusal.fault)
        return attempt

    async def send_control(self, order: Order) -> Attempt:
        """Sends a call whose only purpose is to see whether it is answered."""
        try:
            claim = await self.reserve(order, None)
            assert isinstance(claim, Claim)
            return await self.send(order, claim, lambda _: None)
        finally:
            self.settle()

    def refuse_account(self, order: Order, fault: AccountError) -> Refusal:
        self._shared.refused_accounts[order.upstream] = (time.monotonic(), fault)
        return Refusal.of(fault)

    def take_settlement(self) -> Settlement | None:
        """Ends the open attempt. The caller must write its settlement at once."""
        settlement = self._settlement
        self._settlement = None
        self._shared.nanodollars_at_risk[self._account.payer.run] -= self._nanodollars_at_risk
        self._nanodollars_at_risk = 0
        return settlement

    def settle(self) -> None:
        if settlement := self.take_settlement():
            self._shared.clerk.write(settlement, None)

    async def _choose_holder(self, nanodollars: int, ceiling: int) -> str | None:
        """The sidecar's name, if a kill would otherwise leave too much of the budget unconfirmed."""
        shared = self._shared
        run = self._account.payer.run
        limit = shared.share_at_risk * ceiling
        began = time.monotonic()
        while 0 < nanodollars <= ceiling and shared.nanodollars_at_risk[run] + nanodollars > limit:
            if shared.sidecar.name:
                return shared.sidecar.name
            if nanodollars > limit or time.monotonic() - began > SIDECAR_AFTER_SECONDS:
                shared.sidecar.start()
            self._on_wait()
            await self.wait(timeout=POLL_SECONDS)
        shared.nanodollars_at_risk[run] += nanodollars
        self._nanodollars_at_risk = nanodollars
        return None


def _fault_of(ruling: Ruling, claim: Claim, order: Order, permit: Permit) -> UpslopeError:
    if ruling is Ruling.PAUSED:
        return UpstreamError(f"{order.upstream.label} keeps asking its callers to wait.")
    usd, tokens = claim.worst.nanodollars / NANODOLLARS_PER_USD, claim.worst.tokens
    call = f"a call to {order.upstream.label} that could take ${usd:.4f} and {tokens:,} tokens"
    if ruling is Ruling.OVER_TRIAL_TOKENS:
        return TrialError(
            f"The trial's {permit.trial_tokens:,} tokens leave no room for {call}. "
            "Use fewer, or raise budget.trial.tokens."
        )
    key, ceiling = ("usd", f"${permit.usd:g}") if ruling is Ruling.OVER_USD else ("tokens", f"{permit.tokens:,} tokens")
    if claim.worst.nanodollars > claim.ceiling.nanodollars or tokens > permit.tokens:
        return TrialError(
            f"The whole budget of ${permit.usd:g} and {permit.tokens:,} tokens is too small for {call}. "
            f"Shorten the prompt, lower the call's output cap, or raise budget.{key}."
        )
    return BudgetError(f"What is left of the budget of {ceiling} cannot pay for {call}. Raise budget.{key} to go on.")
