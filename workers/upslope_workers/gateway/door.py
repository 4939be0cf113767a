"""The HTTP side of the gateway: who is calling, for which item, what they ask for, and writing the answer back."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from aiohttp import web

from upslope_evidence.errors import InputError, UpslopeError
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.account import Account
from upslope_workers.gateway.exchange import Ending, Exchange, error_event
from upslope_workers.gateway.orders import SERVICE_ROUTE, Model, Order, service_order
from upslope_workers.gateway.permit import ITEM_HEADER
from upslope_workers.gateway.wire import JSON_TYPE, ROUTES, STREAM_TYPE, Refusal, Route, decode, encode

MAX_REQUEST_BYTES = 32 * 2**20
MAX_HELD_BYTES_PER_GRANT = 256 * 2**20

_PATH = re.compile(
    r"(?:/item/(?P<item>[^/?]+))?"
    r"(?:/service/(?P<token>[^/?]+)/(?P<service>[^/?]+)(?P<target>.*)|(?:/v1)?/?(?P<route>[^?]*).*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Guest:
    """An open grant, with its models by the name that goes on the wire.

    A model is made ready at its first call, so one that is never called needs no key and is not started.
    """

    account: Account
    models: Mapping[str, ModelSpec]
    prepare: Callable[[ModelSpec], Awaitable[Model]]
    ready: dict[str, Model] = field(default_factory=dict)

    async def model(self, name: str) -> Model:
        if name not in self.ready:
            try:
                with self.account.grant.waits.during(None) if self.models[name].provider == "local" else nullcontext():
                    self.ready[name] = await self.prepare(self.models[name])
            except UpslopeError as error:
                self.account.trip(error)
                raise Refusal(403, str(error)) from None
        return self.ready[name]


@dataclass
class _Asked:
    """As much as is known of a call, for the record of its refusal."""

    model: str = ""
    route: str = ""
    body: bytes = b""
    held_bytes: int = 0


class Door:
    def __init__(self) -> None:
        self.guests: dict[str, Guest] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = _PATH.fullmatch(request.raw_path)
        assert path is not None
        bearer = request.headers.get("authorization", "").partition(" ")[2].strip()
        tokens = (path["token"], bearer, request.headers.get("x-api-key"))
        guest = next((self.guests[token] for token in tokens if token in self.guests), None)
        if guest is None:
            message = "The gateway does not know this token, or it has expired. Use the key in OPENAI_API_KEY."
            return _whole(Ending.of(Refusal(401, message)))
        if request.method == "GET" and path["route"] == "models":
            return _whole(Ending(200, JSON_TYPE, _model_list(guest)))
        item = unquote(path["item"]) if path["item"] else request.headers.get(ITEM_HEADER)
        asked = _Asked()
        try:
            order = await self._order(guest, request, path, asked)
            return await _deliver(request, Exchange(guest.account, order, item))
        except Refusal as refusal:
            for model in guest.ready.values():
                asked.body = model.upstream.scrub(asked.body)
            await guest.account.refuse(item, asked.model, asked.route, asked.body, refusal)
            return _whole(Ending.of(refusal))
        finally:
            guest.account.held_bytes -= asked.held_bytes

    async def _order(self, guest: Guest, request: web.BaseRequest, path: re.Match[str], asked: _Asked) -> Order:
        grant = guest.account.grant
        route = ROUTES.get(path["route"])
        asked.route = SERVICE_ROUTE if path["service"] else route.name if route else "unknown"
        await _read(request, guest.account, asked)
        if grant.token not in self.guests:
            raise Refusal(401, "The token expired while the request was being sent.")
        if path["service"]:
            order = _service_order(guest, request, path, asked)
        elif route and request.method == "POST":
            order = await _model_order(guest, request, route, asked)
        else:
            raise Refusal(404, f"The gateway serves GET /v1/models and POST /v1/ with one of: {', '.join(ROUTES)}.")
        if grant.fault:
            raise Refusal.of(grant.fault)
        return order


async def _read(request: web.BaseRequest, account: Account, asked: _Asked) -> None:
    if "content-encoding" in request.headers:
        raise Refusal(415, "The gateway does not take compressed requests. Send it without Content-Encoding.")
    chunks = []
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        asked.held_bytes += len(chunk)
        account.held_bytes += len(chunk)
        if asked.held_bytes > MAX_REQUEST_BYTES:
            raise Refusal(413, f"The request is over {MAX_REQUEST_BYTES // 2**20} MiB. Send less in one call.")
        if account.held_bytes > MAX_HELD_BYTES_PER_GRANT:
            raise Refusal(
                429, f"Over {MAX_HELD_BYTES_PER_GRANT // 2**20} MiB of requests are open. Send fewer at once."
            )
    asked.body = b"".join(chunks)


def _headers(request: web.BaseRequest) -> dict[str, str]:
    """Those that could be sent on."""
    return {name.lower(): value for name, value in request.headers.items() if value.isascii() and value.isprintable()}


def _service_order(guest: Guest, request: web.BaseRequest, path: re.Match[str], asked: _Asked) -> Order:
    name = unquote(path["service"])
    asked.model = _printable(name)
    service = guest.account.grant.permit.services.get(name)
    if service is None:
        raise Refusal(404, f"There is no service {asked.model}. Add it under `services` in the experiment.")
    try:
        return service_order(name, service, request.method, path["target"], _headers(request), asked.body)
    except InputError as error:
        raise Refusal(400, str(error)) from None


async def _model_order(guest: Guest, request: web.BaseRequest, route: Route, asked: _Asked) -> Order:
    body = decode(asked.body)
    name = body.get("model")
    if not isinstance(name, str):
        raise Refusal(400, 'The request must be a JSON object with a "model".')
    asked.model = _printable(name)
    if name not in guest.models:
        provider = "anthropic" if route.name in ("messages", "count_tokens") else "openai"
        raise Refusal(
            400,
            f"The model {asked.model} may not be called. The allowed ones are: {', '.join(guest.models) or 'none'}. "
            f'To allow it, add this line to models.workflow in the experiment: - "{provider}:{asked.model}"',
        )
    asked.model, model = guest.models[name].name, await guest.model(name)
    try:
        return model.order(route, body, _headers(request))
    except (ValueError, RecursionError):
        raise Refusal(400, "The request holds NaN or infinity, or is nested too deeply.") from None


def _printable(name: str) -> str:
    return ascii(name[:200])[1:-1]


def _model_list(guest: Guest) -> bytes:
    """In a shape that both vendors' SDKs read."""
    openai = {"object": "model", "created": 0, "owned_by": "upslope"}
    anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
    data = [{"id": name, "display_name": name, **openai, **anthropic} for name in guest.models]
    return encode({"object": "list", "data": data, "has_more": False})


def _whole(ending: Ending) -> web.Response:
    # The gateway has already retried whatever was worth it.
    retry = {"x-should-retry": "false"} if ending.status >= 400 and ending.status != 429 else {}
    return web.Response(status=ending.status, body=ending.body, headers={"content-type": ending.content_type, **retry})


async def _deliver(request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
    try:
        piece = await exchange.output.get()
        if isinstance(piece, Ending):
            return _whole(piece)
        response = web.StreamResponse(headers={"content-type": STREAM_TYPE, "cache-control": "no-cache"})
        with suppress(ConnectionError):
            await response.prepare(request)
            while isinstance(piece, bytes):
                await response.write(piece)
                piece = await exchange.output.get()
            await response.write_eof(piece.body if piece.status < 300 else error_event(piece.body))
        return response
    finally:
        if not exchange.task.done():
            exchange.abandon()
