"""Serves the simulated model on loopback, and keeps the one account that every system is measured by."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from benchmarks.search.landscapes import Landscape
from benchmarks.search.model import WORKER, Model, Reply


@dataclass(frozen=True)
class Reading:
    usd: float
    items: int
    seconds: float


class Meter:
    """`handovers` holds each change of the candidate that the system would hand over, within the budget."""

    def __init__(self, landscape: Landscape) -> None:
        self.usd_by_role: dict[str, float] = {}
        self.calls_by_role: Counter[str] = Counter()
        self.handovers: list[tuple[Reading, str]] = []
        self.faults: list[str] = []
        self.over = threading.Event()
        self._landscape = landscape
        self._lock = threading.RLock()
        self._items = 0
        self._began = self.paid_at = time.monotonic()

    def start_clock(self) -> None:
        self._began = self.paid_at = time.monotonic()

    def reading(self) -> Reading:
        with self._lock:
            return Reading(sum(self.usd_by_role.values()), self._items, time.monotonic() - self._began)

    def charge(self, role: str, usd: float, *, calls: int = 0, items: int = 0) -> None:
        with self._lock:
            self.usd_by_role[role] = self.usd_by_role.get(role, 0) + usd
            self.calls_by_role[role] += calls
            self._items += items
            self.paid_at = time.monotonic() if usd else self.paid_at
            if self.reading().usd > self._landscape.budget_usd:
                self.over.set()

    def count_items(self, items: int) -> None:
        self.charge("items", items * self._landscape.item_usd, items=items)

    def hand_over(self, candidate: str) -> None:
        with self._lock:
            if not self.over.is_set():
                self.handovers.append((self.reading(), candidate))


class Server:
    """`pace` multiplies every latency. With `cached`, a repeated call to the worker gets the same reply free."""

    def __init__(self, model: Model, meter: Meter, *, pace: float, cached: bool) -> None:
        self._model = model
        self._meter = meter
        self._pace = pace
        self._cached = cached
        self._replies: dict[str, tuple[Reply, float]] = {}

    @contextmanager
    def running(self) -> Iterator[str]:
        """Yields its address."""
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            site, loop = runner.run(self._open()), runner.get_loop()
            thread = threading.Thread(target=loop.run_forever)
            thread.start()
            try:
                yield f"http://127.0.0.1:{site.addresses[0][1]}"
            finally:
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
                runner.run(site.cleanup())

    async def _open(self) -> web.ServerRunner:
        site = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=2)
        await site.setup()
        await web.TCPSite(site, "127.0.0.1", 0, backlog=512).start()
        return site

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if request.method == "POST":
            with suppress(ConnectionError):  # The system was stopped at its budget.
                return web.json_response(await self._route(request.path, await request.json()))
        return web.Response(status=404)

    async def _route(self, path: str, body: Any) -> Any:
        match path:
            case "/start":
                return self._meter.start_clock()
            case "/items":
                return self._meter.count_items(body)
            case "/best":
                return self._meter.hand_over(body)
        try:
            return await self._complete(body)
        except (LookupError, TypeError, ValueError) as error:  # A system would carry on, and the run mean nothing.
            self._meter.faults.append(f"The simulated model could not read a request: {error!r}")
            self._meter.over.set()
            raise

    async def _complete(self, body: dict[str, Any]) -> dict[str, Any]:
        reply, due = self._reply(body)
        while (left := due - time.monotonic()) > 0 and not self._meter.over.is_set():
            await asyncio.sleep(min(left, 0.25))
        usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
        return {
            "id": "simulated",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply.text}}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }

    def _reply(self, body: dict[str, Any]) -> tuple[Reply, float]:
        """A call is charged as it arrives, since it is paid for whether or not its caller waits."""
        key = str(body["messages"]) if self._cached and body["model"] == WORKER else None
        if key in self._replies:
            return self._replies[key]
        reply = self._model.answer(body)
        self._meter.charge(reply.role, reply.usd, calls=1)
        answered = reply, time.monotonic() + self._pace * reply.seconds
        if key:
            self._replies[key] = answered
        return answered
