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
from upslope_workers.gateway.formats import ROUTES, Route
from upslope_workers.gateway.formats.paths import Target, target_of
from upslope_workers.gateway.framing import writer_for
from upslope_workers.gateway.listing import describe_models
from upslope_workers.gateway.model import Model, Request
from upslope_workers.gateway.orders import SERVICE_ROUTE, Order, service_order
from upslope_workers.gateway.permit import ITEM_HEADER
from upslope_workers.gateway.wire import STREAM_TYPE, Refusal, decode

MAX_REQUEST_BYTES = 32 * 2**20
MAX_HELD_BYTES_PER_GRANT = 256 * 2**20

_PATH = re.compile(
    r"(?:/item/(?P<item>[^/?]+))?(?:/key/(?P<key>[^/?]+))?"
    r"(?:/service/(?P<token>[^/?]+)/(?P<service>[^/?]+)(?P<target>.*)|(?P<route>[^?]*).*)",
    re.DOTALL,
)
# A bearer token, or the access key that an AWS signature names.
_AUTHORIZATION = re.compile(r"(?:.*Credential=|\S+ +)([^/\s]+)")
_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key")
_PROVIDER_OF_API = {"gemini": "google"}
# boto3 chooses the class of an exception by this header.
_AMAZON_ERRORS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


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

    item: str | None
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
        guest = next((self.guests[token] for token in _tokens(request, path) if token in self.guests), None)
        if guest is None:
            message = "The gateway does not know this token, or it has expired. Use the key in OPENAI_API_KEY."
            return _whole(Ending.of(Refusal(401, message)))
        if request.method == "GET" and (listing := describe_models(path["route"] or "", guest.models)):
            return _whole(listing)
        target = target_of(path["route"] or "")
        route = target.route if target else None
        item = unquote(path["item"]) if path["item"] else request.headers.get(ITEM_HEADER)
        asked = _Asked(item, route=SERVICE_ROUTE if path["service"] else route.name if route else "unknown")
        try:
            order = await self._order(guest, request, path, target, asked)
            return await _deliver(request, route, Exchange(guest.account, order, item))
        except Refusal as refusal:
            for model in guest.ready.values():
                asked.body = model.upstream.scrub(asked.body)
            await guest.account.refuse(item, asked.model, asked.route, asked.body, refusal)
            return _whole(Ending.of(refusal), route)
        finally:
            guest.account.held_bytes -= asked.held_bytes

    async def _order(
        self, guest: Guest, request: web.BaseRequest, path: re.Match[str], target: Target | None, asked: _Asked
    ) -> Order:
        grant = guest.account.grant
        await _read(request, guest.account, asked)
        if path["service"]:
            order = _service_order(guest, request, path, asked)
        elif target and request.method == "POST":
            order = await _model_order(guest, request, target, asked)
        else:
            paths = ", ".join(dict.fromkeys(route.path for route in ROUTES.values()))
            raise Refusal(404, f"The gateway serves GET /v1/models, and POST with one of: {paths}.")
        if grant.token not in self.guests:
            raise Refusal(401, "The token expired while the request was being sent.")
        if grant.fault:
            raise Refusal.of(grant.fault)
        return order


def _tokens(request: web.BaseRequest, path: re.Match[str]) -> list[str | None]:
    """What stands in each of the places where a vendor's client puts its key."""
    authorization = _AUTHORIZATION.match(request.headers.get("authorization", ""))
    in_headers = [authorization and authorization[1], *map(request.headers.get, _KEY_HEADERS)]
    return [path["token"], path["key"], *in_headers, request.query.get("key")]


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


async def _model_order(guest: Guest, request: web.BaseRequest, target: Target, asked: _Asked) -> Order:
    route, body = target.route, decode(asked.body)
    name = target.model or body.get("model")
    if not (body and isinstance(name, str)):
        raise Refusal(400, 'The request must be a JSON object with a "model".')
    asked.model = _printable(name)
    if name not in guest.models:
        provider = "azure" if "api-version" in request.query else _PROVIDER_OF_API.get(route.api, route.api)
        raise Refusal(
            400,
            f"The model {asked.model} may not be called. The allowed ones are: {', '.join(guest.models) or 'none'}. "
            f'To allow it, add this line to models.workflow in the experiment: - "{provider}:{asked.model}"',
        )
    if route.api == "gemini" and route.always_streams and request.query.get("alt") != "sse":
        raise Refusal(400, "The gateway streams Gemini's replies only as events. Add ?alt=sse to the address.")
    asked.model, model = guest.models[name].name, await guest.model(name)
    permit = guest.account.grant.permit
    given = _headers(request) | {"api-version": request.query.get("api-version", "")}
    tokens = min(permit.tokens, permit.trial_tokens or permit.tokens)
    wanted = Request(route, body, given, permit.usd, tokens, is_workflow=permit.role == "workflow")
    try:
        if attachments := model.unmeasured(wanted):
            with guest.account.grant.waits.during(asked.item):
                await model.measure(attachments, guest.account.shared.session)
        return model.order(wanted)
    except (ValueError, RecursionError):
        raise Refusal(400, "The request holds NaN or infinity, or is nested too deeply.") from None


def _printable(name: str) -> str:
    return ascii(name[:200])[1:-1]


def _whole(ending: Ending, route: Route | None = None) -> web.Response:
    body, headers = ending.body, {"content-type": ending.content_type}
    if ending.content_type.startswith(STREAM_TYPE) and (writer := writer_for(route)).frame:
        body, headers = writer.write(body), {"content-type": writer.content_type}
    if ending.status >= 400 and ending.status != 429:
        headers["x-should-retry"] = "false"  # The gateway has already retried whatever was worth it.
    if route and route.api == "bedrock" and ending.status in _AMAZON_ERRORS:
        headers["x-amzn-errortype"] = _AMAZON_ERRORS[ending.status]
    return web.Response(status=ending.status, body=body, headers=headers)


async def _deliver(request: web.BaseRequest, route: Route | None, exchange: Exchange) -> web.StreamResponse:
    try:
        piece = await exchange.output.get()
        if isinstance(piece, Ending):
            return _whole(piece, route)
        writer = writer_for(route)
        response = web.StreamResponse(headers={"content-type": writer.content_type, "cache-control": "no-cache"})
        with suppress(ConnectionError):
            await response.prepare(request)
            while isinstance(piece, bytes):
                await response.write(writer.write(piece))
                piece = await exchange.output.get()
            await response.write_eof(writer.write(piece.body if piece.status < 300 else error_event(piece.body)))
        return response
    finally:
        if not exchange.task.done():
            exchange.abandon()
