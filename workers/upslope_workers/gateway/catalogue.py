"""The models that a gateway has been asked for, each made ready once."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp

from upslope_evidence.errors import InputError
from upslope_evidence.ledger_rules import Limits
from upslope_evidence.model_spec import ModelSpec, Price
from upslope_workers import local
from upslope_workers.gateway.model import Model
from upslope_workers.gateway.upstream import Upstream, check_price, model_upstream, probe


class Catalogue:
    """Local servers run until `stack` closes."""

    def __init__(self, gateway: str, cache: Path, session: aiohttp.ClientSession, stack: AsyncExitStack) -> None:
        self._gateway = gateway
        self._cache = cache
        self._session = session
        self._stack = stack
        self._models: dict[ModelSpec, Model] = {}
        self._served: dict[str, tuple[Upstream, int]] = {}
        self._probed: set[Upstream] = set()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def prepare(self, specs: Iterable[ModelSpec]) -> None:
        # Local models go last, as they are slow to start. Namesakes share a server, so the longest context goes first.
        for spec in sorted(specs, key=lambda spec: (spec.provider == "local", -spec.context_limit)):
            upstream = (await self.model(spec)).upstream
            if spec.provider != "local" and upstream not in self._probed:
                await probe(self._session, spec, upstream)
                self._probed.add(upstream)

    async def model(self, spec: ModelSpec) -> Model:
        if spec not in self._models:
            async with self._locks[spec.name]:
                if spec not in self._models:
                    self._models[spec] = await self._make(spec)
        return self._models[spec]

    async def _make(self, spec: ModelSpec) -> Model:
        concurrency, window = spec.concurrency, None
        if spec.provider == "local":
            upstream, window = await self._serve(spec)
            queue, concurrency = f"{self._gateway} {spec.model}", min(concurrency or local.SLOTS, local.SLOTS)
        else:
            upstream = await asyncio.to_thread(model_upstream, spec)
            queue = f"{upstream.address} {spec.model}"
        limits = Limits(concurrency, spec.requests_per_minute, spec.tokens_per_minute)
        return await asyncio.to_thread(Model, spec, upstream, queue, limits, window)

    async def _serve(self, spec: ModelSpec) -> tuple[Upstream, int]:
        if spec.name not in self._served:
            server = local.serve(spec.model, self._cache / "models", context_tokens=spec.context_limit)
            address = await self._stack.enter_async_context(server)
            self._served[spec.name] = (Upstream(spec.name, address.rstrip("/")), spec.context_limit)
        return self._served[spec.name]


class TapeCatalogue(Catalogue):
    """For a gateway that sends nothing: its models have no address, key or server."""

    async def _make(self, spec: ModelSpec) -> Model:
        try:
            await asyncio.to_thread(check_price, spec)
        except InputError:  # Nothing is paid for, so no price is needed.
            spec = spec.model_copy(update={"price": Price(input=0, output=0)})
        return await asyncio.to_thread(Model, spec, Upstream(spec.name, ""), spec.name, Limits(), None)
