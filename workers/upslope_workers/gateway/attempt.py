"""One request to an upstream: what came back, what it cost, and whether to try again."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

import aiohttp

from upslope_evidence.errors import AccountError, OutageError
from upslope_workers.gateway.orders import SERVICE_ROUTE, Order
from upslope_workers.gateway.streams import Splitter, Watcher
from upslope_workers.gateway.upstream import describe, refused_key
from upslope_workers.gateway.wire import JSON_TYPE, STREAM_TYPE, Json, Metered, Refusal, as_object, decode

MAX_RESPONSE_BYTES = 64 * 2**20
MAX_PAUSE_SECONDS = 900
CONNECT_SECONDS = 15
EXHAUSTED_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "billing_hard_limit_reached",
    "billing_error",
    "enforced_spend_limit_reached",
    "linked_organization_spend_limit_reached",
)
EXHAUSTED_MESSAGES = ("Your credit balance is too low", "You have reached your specified")
MISTAKE_CODES = ("invalid_request_error", "invalid_prompt", "context_length_exceeded", "exceed_context_size_error", 400)
# A proxy gave up on these, while the model behind it may have gone on.
TIMEOUT_STATUSES = (504, 524)


@dataclass
class Attempt:
    """Ends with a reply for the caller, a `refusal` in its place, or a `failure` that is worth another try.

    `cost` is the worst case from when the request may have left until the upstream says otherwise. A stream goes to
    `emit` as it arrives, except for its `tail`: a caller who has the last event expects the call to be on record.
    """

    order: Order
    emit: Callable[[bytes], None]
    cost: Metered = field(default_factory=Metered)
    status: int = 0
    content_type: str = JSON_TYPE
    body: bytearray = field(default_factory=bytearray)
    tail: bytes = b""
    refusal: Refusal | None = None
    failure: str | None = None
    pause_seconds: float = 0
    _received_bytes: int = 0

    async def run(self, session: aiohttp.ClientSession) -> None:
        order = self.order
        self.cost = order.worst
        try:
            async with session.request(
                order.method,
                order.url,
                headers=order.headers,
                data=order.body or None,
                proxy=order.upstream.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=order.timeout_seconds, sock_connect=CONNECT_SECONDS),
            ) as response:
                await self._receive(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                self.cost = Metered()
            self.failure = describe(error)
        except Refusal as refusal:
            self.refusal = refusal

    async def _receive(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        content_type = response.headers.get("content-type", JSON_TYPE).encode("ascii", "replace")
        self.content_type = self.order.upstream.scrub(content_type).decode()
        if self.status >= 300 and self.status not in TIMEOUT_STATUSES:
            self.cost = Metered()
        if self.status < 300 and response.content_type == STREAM_TYPE:
            await self._relay(response)
            return
        whole = bytearray()
        while chunk := await self._read(response):
            whole += chunk
        self.body += self.order.upstream.scrub(bytes(whole))
        reply = decode(bytes(self.body))
        if self.status >= 300:
            self._judge(as_object(reply.get("error")) or reply, response.headers)
        elif self.order.route != SERVICE_ROUTE and (not reply or (reply.get("error") and not reply.get("usage"))):
            self.failure = "its answer was not a model's reply"
        else:
            self.cost = self.order.meter(reply) or self.order.worst

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        chunk = await response.content.readany()
        self._received_bytes += len(chunk)
        if self._received_bytes > MAX_RESPONSE_BYTES:
            raise Refusal(502, f"The reply is over {MAX_RESPONSE_BYTES // 2**20} MiB. Ask for less in one call.")
        return chunk

    async def _relay(self, response: aiohttp.ClientResponse) -> None:
        splitter, watcher = Splitter(), Watcher(self.order.hides_usage)
        is_model = self.order.route != SERVICE_ROUTE
        try:
            while watcher.error is None:
                chunk, passed = await self._read(response), b""
                for event in map(self.order.upstream.scrub, splitter.feed(chunk)):
                    self.body += event
                    if is_model and not watcher.see(event):
                        continue
                    if watcher.ended or watcher.error is not None:
                        self.tail += event
                    else:
                        passed += event
                if passed:
                    self.emit(passed)
                if not chunk:
                    break
        except (aiohttp.ClientError, TimeoutError):
            if not watcher.ended:
                raise
        finally:
            self.cost = self.order.meter(watcher.summary) or self.order.worst
        if watcher.error is not None:
            self._judge_stream(watcher.error)
        elif is_model and not watcher.ended:
            self.failure = "the stream stopped before its end"

    def _judge(self, error: Json, headers: Mapping[str, str]) -> None:
        """Leaves a caller's own mistake as the reply."""
        upstream, is_model = self.order.upstream, self.order.route != SERVICE_ROUTE
        if self.status < 400:
            message = f"{upstream.label} at {upstream.address} redirects, which is never followed. Correct its address."
            raise Refusal.of(OutageError(message)) if is_model else Refusal(502, message)
        if self.status == 401 and upstream.variable:
            raise Refusal.of(AccountError(refused_key(upstream)))
        if self.status == 402 or (is_model and (self.status == 403 or _is_exhausted(error))):
            raise self._account_refusal(error)
        if self.status in (408, 429) or (self.status >= 500 and self.status != 501):
            self.failure = f"status {self.status}: {_words(error)}"
            self.pause_seconds = _retry_after(headers)
        elif not is_model:
            self.cost = self.order.worst

    def _judge_stream(self, error: Json) -> None:
        if _is_exhausted(error):
            raise self._account_refusal(error)
        if error.get("type") in MISTAKE_CODES or error.get("code") in MISTAKE_CODES:
            raise Refusal(400, _words(error))
        self.failure = f"the stream ended in an error: {_words(error)}"

    def _account_refusal(self, error: Json) -> Refusal:
        label = self.order.upstream.label
        remedy = "Check its credit, limits and permissions, then resume the run."
        return Refusal.of(AccountError(f"{label} refuses the account ({_words(error)}). {remedy}"))


def _is_exhausted(error: Json) -> bool:
    codes = (error.get("code"), error.get("type"), as_object(error.get("details")).get("error_code"))
    return any(code in EXHAUSTED_CODES for code in codes) or _words(error).startswith(EXHAUSTED_MESSAGES)


def _words(error: Json) -> str:
    return " ".join(str(error.get("message") or "no reason given").split())[:300]


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, to_seconds in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError):
            return float(min(max(0, to_seconds(headers[name])), MAX_PAUSE_SECONDS))
    return 0
