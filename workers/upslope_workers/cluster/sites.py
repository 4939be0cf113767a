"""A worker's sites, kept open between a run's jobs and closed once the run has gone quiet."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from upslope_evidence.events import RunResumed, RunStarted
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.gateway import Gateway
from upslope_workers.site import Site, open_site

IDLE_SECONDS = 600


@dataclass
class _Entry:
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    site: Site | None = None
    users: int = 0
    used_at: float = 0


class Sites:
    def __init__(self, store: Store, gateway: Gateway, settings: Settings) -> None:
        self._store = store
        self._gateway = gateway
        self._settings = settings
        self._entries: dict[tuple[str, int], _Entry] = {}

    @asynccontextmanager
    async def use(self, run: str, resumes: int) -> AsyncIterator[Site]:
        """Raises InputError if this host cannot serve the run: it lacks a key, a mount, an interpreter or Docker."""
        entry = self._entries.setdefault((run, resumes), _Entry())
        entry.users += 1
        try:
            async with entry.opening:
                entry.site = entry.site or await self._open(run, resumes, entry.stack)
            yield entry.site
        finally:
            entry.users -= 1
            entry.used_at = time.monotonic()

    async def close_idle(self, *, everything: bool = False) -> None:
        for key, entry in list(self._entries.items()):
            is_over = everything or not await asyncio.to_thread(self._store.is_driven, key[0])
            if not entry.users and (is_over or time.monotonic() - entry.used_at > IDLE_SECONDS):
                await self._entries.pop(key).stack.aclose()

    async def _open(self, run: str, resumes: int, stack: AsyncExitStack) -> Site:
        [start] = self._store.find(RunStarted, run)
        experiment = self._store.find(RunResumed, run)[resumes - 1].experiment if resumes else start.experiment
        editor = [] if start.patches else [experiment.models.of("editor")]
        await self._gateway.prepare([*experiment.scoring_models, *filter(None, editor)])
        opened = open_site(run, start, experiment, self._store, self._gateway, self._settings, executes=True)
        return await stack.enter_async_context(opened)
