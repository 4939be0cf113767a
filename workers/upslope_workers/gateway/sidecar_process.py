"""The sidecar's own program. It ends when its gateway has gone and its last reply is on record."""

import asyncio
import signal
import socket
import sys
from contextlib import closing
from functools import partial

import aiohttp

import upslope_workers.gateway.pricing  # noqa: F401 (It is slow to load, and the first call would wait for it.)
from upslope_evidence.database import Database, patiently
from upslope_evidence.leases import Leases
from upslope_evidence.ledger import Ledger
from upslope_evidence.ledger_rules import Claim
from upslope_workers.gateway.attempt import Attempt, open_session
from upslope_workers.gateway.clerk import Clerk
from upslope_workers.gateway.orders import Order
from upslope_workers.gateway.sidecar import Channel


class _Sender:
    def __init__(self, channel: Channel, session: aiohttp.ClientSession, clerk: Clerk) -> None:
        self._channel = channel
        self._session = session
        self._clerk = clerk
        self._sending: dict[str, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        """A message is a claim with the order to send, or with None to abort it."""
        async with asyncio.TaskGroup() as calls:
            while message := await self._channel.receive():
                claim, order = message
                if order is not None:
                    calls.create_task(self._finish(self._begin(claim, order), claim))
                elif claim.id in self._sending:
                    self._sending[claim.id].cancel()
            self._channel.close()

    def _begin(self, claim: Claim, order: Order) -> Attempt:
        attempt = Attempt(order, partial(self._channel.send, claim.id))
        self._sending[claim.id] = asyncio.create_task(attempt.run(self._session))
        return attempt

    async def _finish(self, attempt: Attempt, claim: Claim) -> None:
        sending = self._sending[claim.id]
        await asyncio.wait([sending])
        del self._sending[claim.id]
        if not sending.cancelled() and sending.exception():
            attempt.lose(f"the gateway could not read its reply: {type(sending.exception()).__name__}")
        is_kept = attempt.is_final and claim.replay_key is not None
        recording = attempt.recording(claim.payer, claim.replay_key) if is_kept else None
        await self._clerk.write(attempt.settlement(claim), recording)
        self._channel.send(claim.id, attempt.outcome())


async def _serve(channel: Channel, name: str, database: Database, patience_seconds: float) -> None:
    ledger = Ledger(database)
    leases = Leases(database)
    lease = leases.acquire(name)
    assert lease is not None
    async with leases.keep(lease), open_session() as session:
        clerk = Clerk(ledger, name, patience_seconds)
        channel.send(name)
        await _Sender(channel, session, clerk).serve()
        if await clerk.close(patience_seconds):
            # What is left was reserved just before the gateway died, and never reached this process.
            patiently(partial(ledger.release_all, name))


async def _main() -> None:
    with closing(await Channel.over(socket.socket(fileno=sys.stdin.fileno()))) as channel:
        if settings := await channel.receive():
            name, database_url, patience_seconds = settings
            with closing(Database(database_url)) as database:
                await _serve(channel, name, database, patience_seconds)


if __name__ == "__main__":
    # A service manager signals every process of a unit, and the replies are needed most just then.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    asyncio.run(_main())
