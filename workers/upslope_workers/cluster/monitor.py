"""What a long-lived process shows its operator: JSON logs, Prometheus metrics and a health check."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import prometheus_client as prometheus
from aiohttp import web
from pythonjsonlogger.json import JsonFormatter

from upslope_evidence.errors import InputError

UNWELL_SECONDS = 30


class Monitor:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        self._well_at = -math.inf
        prometheus.ProcessCollector(registry=self.registry)

    def is_well(self) -> None:
        """Call this each time that the process has reached all that it depends on."""
        self._well_at = time.monotonic()

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        prometheus.Gauge(f"upslope_{name}", meaning, registry=self.registry).set_function(read)

    def counter(self, name: str, meaning: str, label: str) -> prometheus.Counter:
        return prometheus.Counter(f"upslope_{name}", meaning, [label], registry=self.registry)

    @asynccontextmanager
    async def listening(self, address: str | None) -> AsyncIterator[None]:
        """Serves /metrics and /health at HOST:PORT, or at PORT on loopback."""
        app = web.Application()
        app.add_routes([web.get("/metrics", self._metrics), web.get("/health", self._health)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            if address:
                await _listen(runner, address)
            yield
        finally:
            await runner.cleanup()

    async def _metrics(self, _: web.Request) -> web.Response:
        body = prometheus.generate_latest(self.registry)
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE_PLAIN_0_0_4})

    async def _health(self, _: web.Request) -> web.Response:
        is_well = time.monotonic() - self._well_at < UNWELL_SECONDS
        return web.Response(text="ok\n" if is_well else "no database or broker\n", status=200 if is_well else 503)


async def _listen(runner: web.AppRunner, address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        await web.TCPSite(runner, host.strip("[]") or "127.0.0.1", int(port)).start()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"--monitor {address}: {error}. Give a free PORT or HOST:PORT.") from None


def run_service(serve: Callable[[Monitor, asyncio.Event], Awaitable[None]], address: str | None) -> None:
    """Runs `serve`, whose event is set on SIGTERM or Ctrl-C. A second signal cancels it."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(["levelname", "name", "message"], timestamp=True))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for ours in ("upslope", "upslope_workers"):
        logging.getLogger(ours).setLevel(logging.INFO)

    async def main() -> None:
        monitor, stopping = Monitor(), asyncio.Event()
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancel() if stopping.is_set() else stopping.set()
            )
        with suppress(asyncio.CancelledError):
            async with monitor.listening(address):
                await serve(monitor, stopping)

    asyncio.run(main())
