"""One request to an upstream: what came back, what it cost, and whether to try again."""

import asyncio
import math
import socket
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp

from upslope_evidence.errors import AccountError, OutageError
from upslope_evidence.ledger import NANODOLLARS_PER_USD, Recording, Settlement
from upslope_evidence.ledger_rules import Claim, Payer
from upslope_workers.gateway.caps import RAN_OUT
from upslope_workers.gateway.framing import READERS
from upslope_workers.gateway.orders import SERVICE_ROUTE, Order
from upslope_workers.gateway.stream_opening import Opening
from upslope_workers.gateway.streams import Watcher, data_of
from upslope_workers.gateway.upstream import describe, refused_key
from upslope_workers.gateway.vendor_errors import (
    Cause,
    cause_of,
    is_bad_key,
    is_declined,
    message_of,
    retry_after,
    status_of,
)
from upslope_workers.gateway.wire import JSON_TYPE, STREAM_TYPE, Json, Metered, Refusal, as_object, decode

MAX_RESPONSE_BYTES = 64 * 2**20
CONNECT_SECONDS = 15
# Longer than any real reply. A stream that only sends keep-alive events would otherwise hold its reservation for ever.
MAX_REPLY_SECONDS = 4 * 3600
# Several times the speed of the models that reason without showing it.
MAX_TOKENS_PER_SECOND = 2_000
# A proxy gave up on these, while the model behind it may have gone on.
TIMEOUT_STATUSES = (504, 524)
# Under uvicorn's 5 s. A call on a connection that its server has just closed would be charged as of unknown usage.
IDLE_CONNECTION_SECONDS = 4
# A router drops a connection that stays quiet while a model thinks, and a dead peer would go unnoticed.
TCP_KEEPALIVE = ((socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 15), (socket.TCP_KEEPCNT, 6))


def open_session() -> aiohttp.ClientSession:
    """A client for upstreams, with no limit on connections and no cookies."""
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS, socket_factory=_open_socket)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _open_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in TCP_KEEPALIVE:
        opened.setsockopt(socket.IPPROTO_TCP, option, value)
    return opened


@dataclass
class Attempt:
    """Ends with a reply for the caller, a `refusal` in its place, or a `failure` that is worth another try.

    From when the request may have left until the upstream says what it used, `cost` is an upper bound and
    `is_confirmed` is false. A stream goes to `emit` as it arrives, except for its `tail`: a caller who has the last
    event expects the call to be on record.
    The order's time limit applies to each silence of the upstream, however long the whole reply takes.
    """

    order: Order
    emit: Callable[[bytes], None]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    cost: Metered = field(default_factory=Metered)
    is_confirmed: bool = True
    status: int = 0
    content_type: str = JSON_TYPE
    body: bytearray = field(default_factory=bytearray)
    tail: bytes = b""
    refusal: Refusal | None = None
    failure: str | None = None
    cause: Cause | None = None
    timed_out: bool = False
    has_emitted: bool = False
    pause_seconds: float = 0
    seconds: float = 0
    _received_bytes: int = 0
    _began: float = 0
    _is_read: bool = False
    _is_declined: bool = False

    @property
    def is_answered(self) -> bool:
        return self._is_read and self.status < 300 and self.failure is None and self.refusal is None

    @property
    def is_final(self) -> bool:
        """Whether it is answered, and not cut off by a cap that the gateway chose and can raise."""
        cap = self.order.cap
        return self.is_answered and not (cap and cap.has_cut(bytes(self.body), self.counted_output))

    @property
    def counted_output(self) -> int | None:
        return self.cost.output_tokens if self.is_confirmed else None

    @property
    def is_refused(self) -> bool:
        """Whether the vendor has said that it will not answer this input."""
        return self._is_declined if self.is_answered else self.cause in (Cause.MODERATION, Cause.TOO_LARGE)

    async def run(self, session: aiohttp.ClientSession) -> None:
        order = self.order
        try:
            headers = await order.upstream.signed(order.headers, order.method, order.url, order.body)
        except AccountError as error:
            self.refusal = Refusal.of(error)
            return
        self.charge(None)
        self._began = time.monotonic()
        try:
            async with await self._request(session, headers) as response:
                await self._receive(response)
                self._is_read = True
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                self.charge(Metered())
            elif isinstance(error, TimeoutError):
                self.timed_out = True
            self.failure = describe(error)
        except Refusal as refusal:
            self.refusal = refusal
        finally:
            self.seconds = time.monotonic() - self._began

    def charge(self, counted: Metered | None) -> None:
        """Sets the cost to the upstream's count or, if there is none, to the worst case."""
        self.cost = counted or self.order.worst
        self.is_confirmed = counted is not None

    def settlement(self, claim: Claim) -> Settlement:
        """What an unanswered attempt costs is the run's loss, and does not use up the trial's own tokens."""
        charged = claim if self.is_final else replace(claim, payer=replace(claim.payer, trial=""))
        return Settlement(charged, self.cost.amount, self.pause_seconds, self.is_confirmed)

    def recording(self, payer: Payer, replay_key: str | None) -> Recording:
        """The cost of a failed attempt is left out, or a trial that met an outage would look expensive."""
        cost = Metered() if self.failure else self.cost
        return Recording(
            id=self.id,
            payer=payer,
            replay_key=replay_key if self.is_answered else None,
            model=self.order.model,
            route=self.order.route,
            status=self.status,
            content_type=self.content_type,
            request=self.order.recorded,
            response=bytes(self.body),
            input_tokens=cost.input_tokens,
            output_tokens=cost.output_tokens,
            usd=cost.nanodollars / NANODOLLARS_PER_USD,
            seconds=self.seconds,
            refused=self.is_refused,
        )

    def outcome(self) -> dict[str, Any]:
        """What `run` has found, for the same attempt in another process to adopt."""
        return {name: value for name, value in vars(self).items() if name not in ("order", "emit")}

    def adopt(self, outcome: dict[str, Any]) -> None:
        vars(self).update(outcome)

    def lose(self, reason: str) -> None:
        """Ends an attempt that has failed on our own side. Like a rate limit, that says nothing about its input."""
        self.failure = reason
        self.cause = Cause.BUSY

    async def _request(self, session: aiohttp.ClientSession, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        order = self.order
        async with asyncio.timeout(order.timeout_seconds):
            return await session.request(
                order.method,
                order.url,
                headers=headers,
                data=order.body or None,
                proxy=order.upstream.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    max(MAX_REPLY_SECONDS, order.timeout_seconds), sock_connect=CONNECT_SECONDS
                ),
            )

    async def _receive(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        content_type = response.headers.get("content-type", JSON_TYPE).encode("ascii", "replace")
        self.content_type = self.order.upstream.scrub(content_type).decode()
        if self.status >= 300 and self.status not in TIMEOUT_STATUSES:
            self.charge(Metered())
        streams = READERS if self.order.route != SERVICE_ROUTE else (STREAM_TYPE,)
        if self.status < 300 and response.content_type in streams:
            self.content_type = STREAM_TYPE
            await self._relay(response)
            return
        whole = bytearray()
        while chunk := await self._read(response):
            whole += chunk
        self.body += self.order.upstream.scrub(bytes(whole))
        reply = decode(bytes(self.body))
        if self.status == 400 and RAN_OUT in self.body:
            self.charge(None)
        if self.status >= 300:
            self._judge(as_object(reply.get("error")) or reply, response.headers)
        elif self.order.route != SERVICE_ROUTE and (not reply or (reply.get("error") and not reply.get("usage"))):
            self._judge_late(as_object(reply.get("error")) or {"message": "it was not a model's reply"})
        else:
            self.charge(self.order.meter(reply))
            self._is_declined = self.order.route != SERVICE_ROUTE and is_declined(reply)

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        async with asyncio.timeout(self.order.timeout_seconds):
            chunk = await response.content.readany()
        self._received_bytes += len(chunk)
        if self._received_bytes > MAX_RESPONSE_BYTES:
            raise Refusal(502, f"The reply is over {MAX_RESPONSE_BYTES // 2**20} MiB. Ask for less in one call.")
        return chunk

    async def _relay(self, response: aiohttp.ClientResponse) -> None:
        splitter, watcher = READERS[response.content_type](), Watcher(self.order.hides_usage)
        opening = Opening()
        is_model = self.order.route != SERVICE_ROUTE
        try:
            while watcher.error is None:
                chunk, passed = await self._read(response), b""
                for event in map(self.order.upstream.scrub, splitter.feed(chunk)):
                    self.body += event
                    if is_model and not watcher.see(event):
                        continue
                    self._is_declined |= is_model and is_declined(decode(data_of(event)))
                    if watcher.ended or watcher.error is not None:
                        self.tail += opening.rest() + passed + event
                        passed = b""
                    else:
                        passed += opening.release(event) if is_model else event
                if passed and not self.order.holds_stream:
                    self.has_emitted = True
                    self.emit(passed)
                if not chunk:
                    break
        except (aiohttp.ClientError, TimeoutError):
            if not watcher.ended:
                raise
        finally:
            self.charge(self.order.meter(watcher.summary))
        if watcher.error is not None:
            self._judge_late(watcher.error)
        elif is_model and not watcher.ended:
            self.failure = "the stream stopped before its end"

    def _judge(self, error: Json, headers: Mapping[str, str]) -> None:
        """Reads an error status. A caller's own mistake and a moderation block are left as the reply."""
        upstream, is_model = self.order.upstream, self.order.route != SERVICE_ROUTE
        if self.status < 400:
            message = f"{upstream.label} at {upstream.address} redirects, which is never followed. Correct its address."
            raise Refusal.of(OutageError(message)) if is_model else Refusal(502, message)
        if (self.status == 401 and upstream.variable) or (is_model and is_bad_key(error)):
            raise Refusal.of(AccountError(refused_key(upstream)))
        self._judge_cause(cause_of(self.status, error, headers, is_model=is_model), error)
        if self.failure:
            self.failure = f"status {self.status}: {self.failure}"
            self.pause_seconds = 0 if self.cause is Cause.DENIED else retry_after(headers, error)
        elif not is_model:
            self.charge(self.order.worst)

    def _judge_late(self, error: Json) -> None:
        """Reads an error that came after a successful status, in a stream or in place of the reply."""
        self.status = status_of(error)
        if not self.is_confirmed:
            self._charge_until_now()
        self._judge_cause(cause_of(self.status, error, {}, is_model=True), error)
        if self.failure is None:
            raise Refusal(400, message_of(error))
        self.failure = f"its reply ended in an error: {self.failure}"

    def _judge_cause(self, cause: Cause, error: Json) -> None:
        self.cause = cause
        if cause is Cause.EXHAUSTED:
            raise Refusal.of(refused_account(self.order, message_of(error)))
        if cause is Cause.TOO_LARGE:
            problem = f"The call is larger than the account's rate limit for {self.order.upstream.label}"
            remedy = "Shorten the prompt, lower the output cap, or have the limit raised."
            raise Refusal(413, f"{problem} ({message_of(error)}). {remedy}")
        if cause in (Cause.DENIED, Cause.BUSY, Cause.FAILED):
            self.failure = message_of(error)

    def _charge_until_now(self) -> None:
        """Lowers the cost of an attempt that the upstream itself has ended, and so has stopped writing.

        It wrote at most a token for each byte that it sent, and hidden reasoning for as long as it ran.
        """
        worst = self.order.worst
        hidden_tokens = math.ceil((time.monotonic() - self._began) * MAX_TOKENS_PER_SECOND)
        output_tokens = min(worst.output_tokens, self._received_bytes + hidden_tokens)
        unwritten = (worst.output_tokens - output_tokens) * self.order.output_nanodollars // max(1, worst.output_tokens)
        self.cost = Metered(worst.input_tokens, output_tokens, worst.nanodollars - unwritten)


def refused_account(order: Order, reason: str) -> AccountError:
    remedy = "Check its credit, limits and permissions, then resume the run."
    return AccountError(f"{order.upstream.label} refuses the account ({reason}). {remedy}")
