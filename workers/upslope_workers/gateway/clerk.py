"""Carries all of a gateway's ledger work to the database in batches, so that many calls share one durable commit."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from upslope_evidence.errors import OutageError, UpslopeError
from upslope_evidence.ledger import Ledger, Recording, Settlement
from upslope_evidence.ledger_rules import Amount, Claim, Ruling

# How often a waiting claim looks for room that time or another gateway has made.
POLL_SECONDS = 0.1
MAX_CLAIMS_PER_BATCH = 4_096


@dataclass
class _Ticket:
    claim: Claim
    answer: asyncio.Future[Ruling | Recording]
    on_wait: Callable[[], None]
    failing_since: float | None = None


@dataclass(frozen=True)
class _Entry:
    settlement: Settlement | None
    recording: Recording | None
    written: asyncio.Future[UpslopeError | None]
    since: float


class Clerk:
    def __init__(self, ledger: Ledger, gateway: str, patience_seconds: float) -> None:
        self._ledger = ledger
        self._gateway = gateway
        self._patience_seconds = patience_seconds
        self._tickets: list[_Ticket] = []
        self._entries: list[_Entry] = []
        self._wake = asyncio.Event()
        self._closing = False
        self._failed = False
        # Its own thread, because the loop's pool may be full of slow work.
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._task = asyncio.create_task(self._work())

    def claim(self, claim: Claim, on_wait: Callable[[], None]) -> asyncio.Future[Ruling | Recording]:
        """Never ends in WAIT. Ends in PAUSED, or raises OutageError, when patience runs out. Cancel it to withdraw."""
        ticket = _Ticket(claim, asyncio.get_running_loop().create_future(), on_wait)
        self._tickets.append(ticket)
        self._wake.set()
        return ticket.answer

    def write(self, settlement: Settlement | None, recording: Recording | None) -> asyncio.Future[UpslopeError | None]:
        """Ends in None once durable, or in the error when patience runs out. It is still written when it can be."""
        entry = _Entry(settlement, recording, asyncio.get_running_loop().create_future(), time.monotonic())
        self._entries.append(entry)
        self._wake.set()
        return entry.written

    async def close(self, timeout_seconds: float) -> bool:
        """Says whether everything has been written."""
        self._closing = True
        self._wake.set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._task
        finally:
            self._thread.shutdown(wait=False)
        return not self._entries

    async def _work(self) -> None:
        while self._entries or not self._closing:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS if self._tickets or self._entries else None):
                    await self._wake.wait()
            self._wake.clear()
            self._tickets = [ticket for ticket in self._tickets if not ticket.answer.done()]
            if self._tickets or self._entries:
                await self._post(self._tickets[:MAX_CLAIMS_PER_BATCH], self._entries[:])

    async def _post(self, tickets: list[_Ticket], entries: list[_Entry]) -> None:
        settlements = [entry.settlement for entry in entries if entry.settlement]
        recordings = [entry.recording for entry in entries if entry.recording]
        claims = [ticket.claim for ticket in tickets]
        post = partial(self._ledger.post, self._gateway, settlements, recordings, claims, again=self._failed)
        self._failed = True
        try:
            answers = await asyncio.get_running_loop().run_in_executor(self._thread, post)
        except OutageError as error:
            self._give_up(tickets, entries, error, self._patience_seconds)
            await asyncio.sleep(POLL_SECONDS)
            return
        except Exception as error:  # noqa: BLE001 (Every caller waits on this task, so it must not die.)
            self._give_up(tickets, entries, OutageError(f"The ledger could not be written: {error!r:.300}"), 0)
            # A reservation that stayed open would keep other calls waiting, so settlements get one try on their own.
            for settlement in settlements if recordings or claims else ():
                self.write(settlement, None)
        else:
            self._failed = False
            for ticket, answer in zip(tickets, answers, strict=True):
                self._answer(ticket, answer)
        del self._entries[: len(entries)]
        for entry in entries:
            if not entry.written.done():
                entry.written.set_result(None)

    def _answer(self, ticket: _Ticket, answer: Ruling | Recording) -> None:
        if ticket.answer.done():
            if answer is Ruling.RESERVED:
                self._release(ticket)
        elif answer is Ruling.WAIT or (answer is Ruling.PAUSED and not _has_failed_for(ticket, self._patience_seconds)):
            if answer is Ruling.WAIT:
                ticket.failing_since = None
            ticket.on_wait()
        else:
            ticket.answer.set_result(answer)

    def _give_up(self, tickets: list[_Ticket], entries: list[_Entry], error: OutageError, after_seconds: float) -> None:
        for entry in entries:
            if not entry.written.done() and time.monotonic() - entry.since >= after_seconds:
                entry.written.set_result(error)
        for ticket in tickets:
            if not ticket.answer.done() and _has_failed_for(ticket, after_seconds):
                ticket.answer.set_exception(error)
            if ticket.answer.done():
                self._release(ticket)  # The commit may have gone through, although its answer was lost.
            else:
                ticket.on_wait()

    def _release(self, ticket: _Ticket) -> None:
        self.write(Settlement(ticket.claim, Amount()), None)


def _has_failed_for(ticket: _Ticket, seconds: float) -> bool:
    ticket.failing_since = ticket.failing_since or time.monotonic()
    return time.monotonic() - ticket.failing_since >= seconds
