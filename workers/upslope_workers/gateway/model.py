"""Turns what a caller asks of a model into the exact request that goes upstream, with its worst cost."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import aiohttp
from yarl import URL

from upslope_evidence.errors import AccountError
from upslope_evidence.ledger_rules import Limits
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.attachments import Attachment, Sizes
from upslope_workers.gateway.bounds import Bound, Bounds, attachments_in
from upslope_workers.gateway.caps import GENEROUS_SHARE, SMALLEST_TOKENS, Cap, Caps
from upslope_workers.gateway.features import features_of
from upslope_workers.gateway.formats import Route, openai
from upslope_workers.gateway.orders import Order
from upslope_workers.gateway.providers import provider_of
from upslope_workers.gateway.providers.base import positive
from upslope_workers.gateway.replies import text_of
from upslope_workers.gateway.upstream import Upstream
from upslope_workers.gateway.wire import JSON_TYPE, Json, Metered, Refusal, decode, encode, value_at, with_value

MAX_OUTPUT_TOKENS = 10**9
SMALLEST_FILLED_IN_TOKENS = 32_000
COUNT_SECONDS = 30
# A text is worth a call to count it when its bytes would reserve this share of the budget.
COUNTED_TEXT_SHARE = 1 / 32


@dataclass(frozen=True)
class Request:
    """What a caller asks. `usd` and `tokens` are the whole budgets that the call draws on.

    `is_workflow` says that it comes from the user's code, which may have left its cap to a framework.
    """

    route: Route
    body: Json
    headers: Mapping[str, str] = field(default_factory=dict)
    usd: float = math.inf
    tokens: float = math.inf
    is_workflow: bool = False


@dataclass(frozen=True)
class _Checked:
    """A request that may be sent. `body` lacks only the cap that the gateway may add."""

    request: Request
    body: Json
    view: Json
    bound: Bound
    input_tokens: int


class Model:
    """A model that can be called. Slow to make, because that loads the price list."""

    def __init__(self, spec: ModelSpec, upstream: Upstream, queue: str, limits: Limits, window: int | None) -> None:
        from upslope_workers.gateway.pricing import Pricing

        self.spec = spec
        self.upstream = upstream
        self._queue = queue
        self._limits = limits
        self._provider = provider_of(spec)
        self._pricing = Pricing(spec)
        window = window or self._pricing.context_window
        self._sizes = Sizes(window or spec.context_limit, self._provider.image_tokens())
        self._bounds = Bounds(window, self._sizes)
        free_tokens = spec.output_limit if self._pricing.is_free and not spec.hosted else None
        self._caps = Caps(free_tokens, window, is_rate_limited=spec.tokens_per_minute is not None)

    def unmeasured(self, request: Request) -> list[Attachment]:
        """The request's attachments that `measure` would let it reserve less for."""
        route = request.route
        attachments = attachments_in(route, route.view(route.normalise(request.body))) if route.caps else []
        return [
            each
            for each in attachments
            if each.kind != "text" or self._pricing.usd(len(each.data), 0) > COUNTED_TEXT_SHARE * request.usd
            if not self._sizes.is_known(each)
        ]

    async def measure(self, attachments: list[Attachment], session: aiohttp.ClientSession) -> None:
        for attachment in attachments:
            await self._sizes.measure(attachment, partial(self._count, session))

    def order(self, request: Request) -> Order:
        """Raises Refusal for a request that cannot be priced or contained."""
        checked = self._check(request)
        route = request.route
        filled_in = self._filled_in_cap(checked)
        if not route.caps or (route.caps_in(checked.body) and not filled_in):
            return self._order(checked, checked.body)
        if self.spec.max_output_tokens:
            return self._order(checked, self._with_cap(route, checked.body, self.spec.max_output_tokens))
        thinking_tokens = self._provider.thinking_tokens(route, checked.body)
        cap = self._caps.first(self._affordable(checked), thinking_tokens, streams=route.streams(checked.body))
        return self._capped_order(checked, cap.at_most(filled_in) if filled_in else cap)

    def _filled_in_cap(self, checked: _Checked) -> int | None:
        """A required cap that is too large to reserve. LangChain and LiteLLM put the model's own limit there."""
        request = checked.request
        given = positive(checked.body.get("max_tokens"))
        if given and request.is_workflow and request.route.requires_cap and not self.spec.max_output_tokens:
            least = max(SMALLEST_FILLED_IN_TOKENS, GENEROUS_SHARE * self._affordable(checked))
            return given if given >= least else None
        return None

    def _check(self, request: Request) -> _Checked:
        route = request.route
        if route.api not in self._provider.apis:
            formats = " or ".join(self._provider.apis)
            raise Refusal(404, f"{self.spec.name} cannot be called in the {route.api} format. Use that of {formats}.")
        body = self._complete(route, route.normalise(request.body))
        view = route.view(body)
        bound = self._bounds.of(route, view)
        known = route.fields | self._provider.extra_fields
        features = self._allowed(features_of(view, known) | bound.features | self._pricing.unpriced(view))
        # What an allowed feature adds to the prompt cannot be seen from here.
        input_tokens = bound.tokens + (self.spec.context_limit if features and not self._pricing.is_free else 0)
        return _Checked(request, body, view, bound, input_tokens)

    def _complete(self, route: Route, asked: Json) -> Json:
        """Adds the settings without which a call could not be bounded or metered."""
        body = {name: value for name, value in asked.items() if value is not None or name not in route.caps}
        body = with_value(body, "model", None if "{model}" in route.path else self.spec.model)
        if route is openai.CHAT and body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        if route is openai.RESPONSES and not {"store", "previous_response_id", "conversation"} & set(self.spec.allow):
            body["store"] = body.get("store") or False
        return self._provider.adapt(route, body, self._pricing)

    def _allowed(self, features: set[str]) -> set[str]:
        if refused := sorted(features - set(self.spec.allow)):
            names = ", ".join(name[:80] for name in refused[:10])
            raise Refusal(
                400,
                f"The gateway cannot price or contain {names}. Leave it out of the request, or allow it in the "
                f'experiment: {{name: "{self.spec.name}", allow: [{names}]}}',
            )
        return features

    def _affordable(self, checked: _Checked) -> int:
        """The longest reply that the whole budget could pay for after this prompt, for each of its choices."""
        request = checked.request
        prompt_usd = self._pricing.usd(checked.input_tokens, 0)
        usd_per_token = (self._pricing.usd(checked.input_tokens, 1000) - prompt_usd) / 1000
        by_usd = (request.usd - prompt_usd) / usd_per_token if usd_per_token else math.inf
        tokens = min(by_usd, request.tokens - checked.input_tokens, MAX_OUTPUT_TOKENS)
        return int(tokens) // (positive(value_at(checked.body, request.route.choices)) or 1)

    def _with_cap(self, route: Route, body: Json, tokens: int) -> Json:
        return with_value(body, self._provider.chat_cap if route is openai.CHAT else route.caps[0], tokens)

    def _capped_order(self, checked: _Checked, cap: Cap) -> Order:
        def resized(status: int, reply: bytes, output_tokens: int | None) -> Order | None:
            other = self._caps.next(cap, status, reply, output_tokens)
            return self._capped_order(checked, other) if other else None

        order = self._order(checked, self._with_cap(checked.request.route, checked.body, cap.tokens))
        return replace(order, cap=cap, resized=resized)

    def _order(self, checked: _Checked, body: Json) -> Order:
        from upslope_workers.gateway.metering import Meter
        from upslope_workers.gateway.pricing import TIER_FIELDS

        request, view = checked.request, checked.view
        route, sent = request.route, encode(body)
        output_tokens = _output_tokens(route, body)
        nanodollars = self._pricing.worst(view, sent, checked.input_tokens, output_tokens)
        worst = Metered(checked.input_tokens, output_tokens, nanodollars) if route.usage else Metered()
        # Where the upstream may drop part of the prompt, a low count of it proves nothing.
        words = len(text_of([view.get("system"), view.get(route.turns)]).split()) if checked.bound.fingerprint else 0
        tiers = {name: view[name] for name in TIER_FIELDS if name in view}
        return Order(
            model=self.spec.name,
            route=route.name,
            upstream=self.upstream,
            queue=self._queue,
            limits=self._limits,
            timeout_seconds=self.spec.timeout_seconds,
            method="POST",
            url=self._url(route, request.headers),
            headers=self._headers(route, request.headers),
            body=sent,
            identity=encode(request.body, canonical=True),
            recorded=self.upstream.scrub(sent),
            worst=worst,
            output_nanodollars=max(0, worst.nanodollars - self._pricing.worst(view, sent, checked.input_tokens, 0)),
            meter=Meter(self._pricing, route.usage, tiers, worst, words) if route.usage else _free,
            learn=partial(self._bounds.learn, checked.bound),
            hides_usage=route is openai.CHAT and not value_at(request.body, "stream_options.include_usage"),
            abortable=self.spec.provider == "local" and not worst.nanodollars,
            greeting=partial(self._greeting, route, request.headers, streams=bool(body.get("stream"))),
        )

    def _greeting(self, route: Route, headers: Mapping[str, str], *, streams: bool) -> Order:
        body = self._with_cap(route, route.greeting, SMALLEST_TOKENS) if route.caps else route.greeting
        return self.order(Request(route, body | {"stream": True} if streams else body, headers))

    def _url(self, route: Route, given: Mapping[str, str]) -> URL:
        # Already encoded, since a signature covers the path exactly as it is sent.
        return URL(self._provider.url(str(URL(self.upstream.address)).rstrip("/"), route, given), encoded=True)

    def _headers(self, route: Route, given: Mapping[str, str]) -> dict[str, str]:
        return self._provider.headers(self.upstream.secret, route, given) | {"content-type": JSON_TYPE}

    async def _count(self, session: aiohttp.ClientSession, attachment: Attachment) -> int | None:
        """Asks the vendor for the tokens in a text or a PDF. None if it does not say."""
        asked = self._provider.count_request(attachment) if attachment.is_countable else None
        if asked is None or not self.upstream.address:
            return None
        route, body = asked
        url, sent, proxy = self._url(route, {}), encode(body), self.upstream.proxy
        try:
            async with asyncio.timeout(COUNT_SECONDS):
                headers = await self.upstream.signed(self._headers(route, {}), "POST", url, sent)
                async with session.post(url, headers=headers, data=sent, proxy=proxy, allow_redirects=False) as reply:
                    counts = decode(await reply.read()) if reply.status == 200 else {}
        except (aiohttp.ClientError, TimeoutError, AccountError):
            return None
        return positive(counts.get("input_tokens", counts.get("totalTokens")))


def _free(reply: Json) -> Metered:
    return Metered()


def _output_tokens(route: Route, body: Json) -> int:
    """Each cap covers reasoning too, and applies to each of the choices."""
    caps, choices = route.caps_in(body), value_at(body, route.choices)
    for name, count in (caps | ({} if choices is None else {route.choices: choices})).items():
        if type(count) is not int or not 0 < count <= MAX_OUTPUT_TOKENS:
            raise Refusal(400, f"{name} must be a whole number from 1 to {MAX_OUTPUT_TOKENS:,}.")
    tokens: int = (choices or 1) * max(caps.values(), default=0)
    return tokens
