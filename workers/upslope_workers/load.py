"""Letting one item run while no other item of its run does on this host, to see whether load is what slows it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext


class Load:
    """Turns are given in the order of asking."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._running = 0
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._abandoned: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def shared(self, waiting: Callable[[], AbstractContextManager[None]]) -> AsyncIterator[None]:
        with waiting() if self._queue.locked() else nullcontext():
            async with self._queue:
                self._running += 1
                self._is_idle.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._is_idle.set()

    @asynccontextmanager
    async def alone(
        self, waiting: Callable[[], AbstractContextManager[None]], patience_seconds: float
    ) -> AsyncIterator[bool]:
        """Also waits for the abandoned calls, which a server is still working on, and says whether they ended."""
        with waiting():
            await self._queue.acquire()
        try:
            with waiting():
                await self._is_idle.wait()
                if self._abandoned:
                    await asyncio.wait(self._abandoned, timeout=patience_seconds)
            yield all(call.done() for call in self._abandoned)
        finally:
            self._queue.release()

    def note_abandoned(self, calls: Iterable[asyncio.Task[None]]) -> None:
        for call in calls:
            self._abandoned.add(call)
            call.add_done_callback(self._abandoned.discard)
