"""A permit in use: its token, its finished calls, the time they were held back, and what stopped it."""

import asyncio
import re
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from upslope_evidence.errors import UpslopeError
from upslope_workers.gateway.permit import Call, Permit
from upslope_workers.gateway.providers import provider_of
from upslope_workers.gateway.traffic import Traffic


class Grant:
    """`fault` is sticky, and is set before the caller hears of it. A grant with a fault refuses new calls."""

    def __init__(self, permit: Permit) -> None:
        self.permit = permit
        self.token = f"upslope-{secrets.token_hex(24)}"
        self.fault: UpslopeError | None = None
        self.waits = Waits()
        self.traffic = Traffic(self.waits.is_waiting)
        self._tripped = asyncio.Event()
        self._calls: defaultdict[str | None, list[Call]] = defaultdict(list)

    def env(self, base_url: str) -> dict[str, str]:
        """The variables for a process that reaches the gateway's socket at `base_url`."""
        base_url = base_url.rstrip("/")
        services = {
            f"UPSLOPE_SERVICE_{re.sub('[^A-Z0-9]', '_', name.upper())}": (
                f"{base_url}/service/{self.token}/{quote(name, safe='')}"
            )
            for name in self.permit.services
        }
        providers = (provider_of(spec).variables(base_url, self.token) for spec in self.permit.models)
        return {
            **{name: value for variables in providers for name, value in variables.items()},
            "OPENAI_BASE_URL": f"{base_url}/v1",
            "OPENAI_API_BASE": f"{base_url}/v1",
            "OPENAI_API_KEY": self.token,
            "ANTHROPIC_BASE_URL": base_url,
            "ANTHROPIC_API_BASE": base_url,
            "ANTHROPIC_API_URL": base_url,
            "ANTHROPIC_API_KEY": self.token,
            "UPSLOPE_GATEWAY_URL": base_url,
            **services,
        }

    def calls(self, item: str | None) -> list[Call]:
        """Removes and returns the finished calls of `item` (None: of no item), refused and failed ones too."""
        return self._calls.pop(item, [])

    async def tripped(self) -> UpslopeError:
        await self._tripped.wait()
        assert self.fault is not None
        return self.fault

    def waited_seconds(self, item: str | None) -> float:
        """Wall time so far in which limits or retries held back a call of `item` or of no item. None: any call."""
        return self.waits.seconds(item)

    def add(self, item: str | None, call: Call) -> None:
        self._calls[item].append(call)
        if call.status < 300:
            self.traffic.note_answer(call.model)

    def trip(self, fault: UpslopeError) -> None:
        self.fault = self.fault or fault
        self._tripped.set()


class Waits:
    """Stopwatches that count overlapping waits once."""

    def __init__(self) -> None:
        self._waiting: Counter[str | None] = Counter()
        self._since = time.monotonic()
        self._any_seconds = 0.0
        self._unattributed_seconds = 0.0
        self._own_seconds: defaultdict[str | None, float] = defaultdict(float)

    @contextmanager
    def during(self, item: str | None) -> Iterator[None]:
        self._advance()
        self._waiting[item] += 1
        try:
            yield
        finally:
            self._advance()
            self._waiting -= Counter([item])

    def is_waiting(self, item: str | None) -> bool:
        return item in self._waiting

    def seconds(self, item: str | None) -> float:
        self._advance()
        return self._any_seconds if item is None else self._unattributed_seconds + self._own_seconds.get(item, 0)

    def _advance(self) -> None:
        now = time.monotonic()
        elapsed, self._since = now - self._since, now
        if self._waiting:
            self._any_seconds += elapsed
        if None in self._waiting:
            self._unattributed_seconds += elapsed
        else:
            for item in self._waiting:
                self._own_seconds[item] += elapsed
