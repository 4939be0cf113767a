"""A gateway's life: its socket, its lease, its grants, and winding down without losing a paid reply."""

import asyncio
import logging
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Self

from aiohttp import web

from upslope_evidence.database import Database
from upslope_evidence.leases import Leases
from upslope_evidence.ledger import Ledger
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.account import Account, Shared
from upslope_workers.gateway.attempt import open_session
from upslope_workers.gateway.catalogue import Catalogue, TapeCatalogue
from upslope_workers.gateway.clerk import Clerk
from upslope_workers.gateway.door import Door, Guest
from upslope_workers.gateway.exchange import Exchange
from upslope_workers.gateway.grant import Grant
from upslope_workers.gateway.health import Health
from upslope_workers.gateway.permit import Permit
from upslope_workers.gateway.sidecar import Sidecar
from upslope_workers.gateway.tape import Tape
from upslope_workers.gateway.upstream import check_access

MAX_SOCKET_FOLDER_BYTES = 60
FLUSH_SECONDS = 5

# A candidate's malformed HTTP is not to put tracebacks on a terminal that has asked for no log.
logger = logging.getLogger(__name__)
logger.addHandler(logging.NullHandler())


class Gateway:
    """Serves on the unix socket `socket` for the length of an `async with` block.

    `patience_seconds` is how long a call rides out a failing upstream or database. `drain_seconds` is how long the end
    of the block waits for replies that are still being read. Those that take longer are charged at their worst case;
    `finish_calls` waits for them all. `share_at_risk` is the most of a run's budget that this process may hold in
    reservations. Calls beyond that go through the sidecar.
    With a `tape`, it answers from that alone, and sends nothing.
    """

    socket: Path

    def __init__(
        self,
        database: Database,
        cache: Path,
        *,
        patience_seconds: float = 120,
        drain_seconds: float = 5,
        share_at_risk: float = 0.1,
        tape: Tape | None = None,
    ) -> None:
        self._tape = tape
        self._database = database
        self._cache = cache
        self.patience_seconds = patience_seconds
        self._drain_seconds = drain_seconds
        self._share_at_risk = share_at_risk
        self._name = f"gateway:{uuid.uuid4().hex}"
        self._door = Door()
        self._draining: dict[asyncio.Task[None], Exchange] = {}

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            leases = Leases(self._database)
            lease = await asyncio.to_thread(leases.acquire, self._name)
            assert lease is not None
            await stack.enter_async_context(leases.keep(lease))
            clerk = Clerk(Ledger(self._database), self._name, self.patience_seconds)
            stack.push_async_callback(clerk.close, FLUSH_SECONDS)
            session = await stack.enter_async_context(open_session())
            sidecar = Sidecar(self._database.url, self.patience_seconds)
            stack.push_async_callback(sidecar.close)
            health = Health(self.patience_seconds)
            self._shared = Shared(
                session, clerk, sidecar, self.patience_seconds, self._share_at_risk, health, self._tape
            )
            servers = await stack.enter_async_context(AsyncExitStack())
            self._catalogue = (TapeCatalogue if self._tape else Catalogue)(self._name, self._cache, session, servers)
            await self._listen(stack)
            stack.push_async_callback(self._drain)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def prepare(self, models: Iterable[ModelSpec]) -> None:
        """Starts each local model. Raises InputError if another is unreachable or refuses its key. Spends nothing."""
        await self._catalogue.prepare(models)

    @asynccontextmanager
    async def grant(self, permit: Permit) -> AsyncIterator[Grant]:
        """Raises InputError if a service lacks its secret. The token dies with the block; paid calls are recorded."""
        check_access((), permit.services)
        # Where two models share a name on the wire, the first has it.
        models = {spec.model: spec for spec in reversed(permit.models)}
        grant = Grant(permit)
        self._door.guests[grant.token] = Guest(
            Account(grant, self._shared), dict(reversed(models.items())), self._catalogue.model
        )
        try:
            yield grant
        finally:
            self._revoke(grant.token)

    def calls_in_flight(self, run: str | None = None) -> int:
        """How many replies are still being read for grants that have ended: those of one run, or of all."""
        return sum(exchange.is_in_flight for exchange in self._draining.values() if run in (None, exchange.run))

    def abandon_calls(self, run: str | None = None) -> None:
        """Stops reading those replies. What they may have cost becomes unconfirmed spend."""
        for exchange in self._draining.values():
            if run in (None, exchange.run):
                exchange.abandon(abort=True)

    async def finish_calls(self, on_wait: Callable[[int], object]) -> None:
        """Waits for those replies, after telling `on_wait` how many there are. Cancelling this abandons them."""
        try:
            if count := self.calls_in_flight():
                on_wait(count)
            await self._wait_for_draining(None)
        finally:
            self.abandon_calls()

    async def _listen(self, stack: AsyncExitStack) -> None:
        # A socket's path may have about 100 bytes, and $TMPDIR alone can be longer.
        parent = None if len(tempfile.gettempdir().encode()) <= MAX_SOCKET_FOLDER_BYTES else "/tmp"
        self.socket = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="upslope-", dir=parent))) / "gateway"
        server = web.Server(
            self._door.handle, handler_cancellation=True, logger=logger, access_log=None, auto_decompress=False
        )
        runner = web.ServerRunner(server, shutdown_timeout=0.5)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.UnixSite(runner, self.socket, backlog=1024).start()
        self.socket.chmod(0o666)  # Its folder keeps it private. A sandbox that is given it may run as another user.

    def _revoke(self, token: str) -> None:
        if guest := self._door.guests.pop(token, None):
            for exchange in guest.account.exchanges:
                exchange.abandon()
                self._draining[exchange.task] = exchange
                exchange.task.add_done_callback(self._draining.pop)

    async def _drain(self) -> None:
        for token in list(self._door.guests):
            self._revoke(token)
        try:
            await self._wait_for_draining(self._drain_seconds)
        finally:
            self.abandon_calls()
            await self._wait_for_draining(FLUSH_SECONDS)
            for task in self._draining:
                task.cancel()

    async def _wait_for_draining(self, timeout_seconds: float | None) -> None:
        if self._draining:
            await asyncio.wait(list(self._draining), timeout=timeout_seconds)
