"""Turns what a caller asks of a model or a service into the exact request that goes upstream, with its worst cost."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlencode

from yarl import URL

from upslope_evidence.ledger import NANODOLLARS_PER_USD
from upslope_evidence.ledger_rules import Limits
from upslope_evidence.model_spec import ModelSpec, Service
from upslope_workers.gateway.bounds import ANTHROPIC_IMAGE_TOKENS, IMAGE_TOKENS, Bounds
from upslope_workers.gateway.features import features_of
from upslope_workers.gateway.upstream import Upstream, model_headers, service_upstream
from upslope_workers.gateway.wire import JSON_TYPE, Json, Metered, Refusal, Route, as_object, encode

SERVICE_ROUTE = "service"
MAX_OUTPUT_TOKENS = 10**9


@dataclass(frozen=True)
class Order:
    """`identity` is equal for calls that are the same, `recorded` is what is kept, and `queue` names shared limits.

    `meter` prices a reply, if it says what it used. `learn` takes the prompt's tokens, to bound later calls tightly.
    `greeting` makes a tiny, harmless call to the same model, whose outcome shows whether the model answers at all.
    """

    model: str
    route: str
    upstream: Upstream
    queue: str
    limits: Limits
    timeout_seconds: float
    method: str
    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes
    identity: bytes
    recorded: bytes
    worst: Metered
    meter: Callable[[Json], Metered | None]
    learn: Callable[[int], None] = lambda input_tokens: None
    hides_usage: bool = False
    abortable: bool = False
    greeting: "Callable[[], Order] | None" = None


class Model:
    """A model that can be called. Slow to make, because that loads the price list."""

    def __init__(self, spec: ModelSpec, upstream: Upstream, queue: str, limits: Limits, window: int | None) -> None:
        from upslope_workers.gateway.pricing import Pricing

        self.spec = spec
        self.upstream = upstream
        self._queue = queue
        self._limits = limits
        self._pricing = Pricing(spec)
        window = window or self._pricing.context_window
        image_tokens = ANTHROPIC_IMAGE_TOKENS if spec.provider == "anthropic" else IMAGE_TOKENS
        self._bounds = Bounds(window or spec.context_limit, window is not None, image_tokens)

    def order(self, route: Route, asked: Json, headers: Mapping[str, str]) -> Order:
        """Raises Refusal for a request that cannot be priced or contained."""
        body = self._complete(route, asked)
        bound = self._bounds.of(route, body)
        features = self._allowed(features_of(route, body) | bound.features | self._pricing.unpriced(body))
        # What an allowed feature adds to the prompt cannot be seen from here.
        input_tokens = bound.tokens + (self.spec.context_limit if features and self.spec.hosted else 0)
        output_tokens = _output_tokens(route, body)
        sent = encode(body)
        worst = Metered(input_tokens, output_tokens, self._pricing.worst(body, sent, input_tokens, output_tokens))
        free = route.name == "count_tokens"
        base = self.upstream.address if route.under_v1 else self.upstream.address.removesuffix("/v1")
        return Order(
            model=self.spec.name,
            route=route.name,
            upstream=self.upstream,
            queue=self._queue,
            limits=self._limits,
            timeout_seconds=self.spec.timeout_seconds,
            method="POST",
            url=URL(f"{base}/{route.path}"),
            headers=model_headers(self.spec, self.upstream, headers) | {"content-type": JSON_TYPE},
            body=sent,
            identity=encode(asked, canonical=True),
            recorded=self.upstream.scrub(sent),
            worst=Metered() if free else worst,
            meter=(lambda _: Metered()) if free else partial(self._pricing.meter, route.name, body),
            learn=partial(self._bounds.learn, bound),
            hides_usage=route.name == "chat" and not as_object(asked.get("stream_options")).get("include_usage"),
            abortable=self.spec.provider == "local" and not worst.nanodollars,
            greeting=lambda: self.order(route, _greeting(route, asked), headers),
        )

    def _complete(self, route: Route, asked: Json) -> Json:
        """Adds the settings without which a call could not be bounded or metered."""
        body = {name: value for name, value in asked.items() if value is not None or name not in route.caps}
        body["model"] = self.spec.model
        if route.caps and not any(cap in body for cap in route.caps):
            body[route.caps[-1 if self.spec.provider == "openai" else 0]] = self.spec.output_limit
        if route.name == "chat" and body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        if route.name == "responses" and not {"store", "previous_response_id", "conversation"} & set(self.spec.allow):
            body["store"] = body.get("store") or False
        # "auto" means the account's own setting, which may be a dearer tier.
        if route.caps and self._pricing.has_service_tiers and body.get("service_tier") in (None, "auto"):
            body["service_tier"] = "default"
        return body

    def _allowed(self, features: set[str]) -> set[str]:
        if refused := sorted(features - set(self.spec.allow)):
            names = ", ".join(name[:80] for name in refused[:10])
            raise Refusal(
                400,
                f"The gateway cannot price or contain {names}. Leave it out of the request, or allow it in the "
                f'experiment: {{name: "{self.spec.name}", allow: [{names}]}}',
            )
        return features


def _greeting(route: Route, asked: Json) -> Json:
    """If a route cannot take this, its complaint shows just as well that it is up and accepts the key."""
    if not route.caps:
        return {"input": "Hello."}
    turns = [{"role": "user", "content": "Hello."}]
    return {route.turns: turns, route.caps[-1]: 16, "stream": bool(asked.get("stream"))}


def _output_tokens(route: Route, body: Json) -> int:
    """Each cap covers reasoning too, and applies to each of `n` choices."""
    counts = {name: body[name] for name in (*route.caps, "n") if body.get(name) is not None}
    for name, count in counts.items():
        if type(count) is not int or not 0 < count <= MAX_OUTPUT_TOKENS:
            raise Refusal(400, f"{name} must be a whole number from 1 to {MAX_OUTPUT_TOKENS:,}.")
    choices: int = counts.pop("n", 1)
    longest: int = max(counts.values(), default=0)
    return choices * longest


def service_order(
    name: str, service: Service, method: str, target: str, headers: Mapping[str, str], body: bytes
) -> Order:
    """`target` is the raw path and query below the service's URL. Raises Refusal if the service does not allow it."""
    raw_path, _, raw_query = target.partition("?")
    path = _allowed_path(name, service, method, raw_path)
    upstream = service_upstream(name, service)
    pairs = [
        pair
        for pair in parse_qsl(raw_query, keep_blank_values=True, errors="surrogateescape")
        if pair[0] != service.query
    ]
    query = urlencode(pairs, errors="surrogateescape")
    sent = {
        header: value
        for header, value in headers.items()
        if header in ("content-type", "accept", "accept-language") or header.endswith("-version")
    }
    recorded = f"{method} {path or '/'}{'?' if query else ''}{query}\n\n".encode() + body
    if upstream.secret and service.query:
        query += f"{'&' if query else ''}{quote_plus(service.query)}={quote_plus(upstream.secret)}"
    elif upstream.secret:
        header, _, template = service.header.partition(":")
        sent[header.lower()] = template.strip().replace("{secret}", upstream.secret)
    address = upstream.address + path if path else service.url
    price = Metered(nanodollars=round(service.usd_per_call * NANODOLLARS_PER_USD))
    return Order(
        model=name,
        route=SERVICE_ROUTE,
        upstream=upstream,
        queue=upstream.address,
        limits=Limits(service.concurrency, service.requests_per_minute),
        timeout_seconds=service.timeout_seconds,
        method=method,
        url=URL(f"{address}?{query}" if query else address, encoded=True),
        headers=sent,
        body=body,
        identity=recorded,
        recorded=upstream.scrub(recorded),
        worst=price,
        meter=lambda _: price,
    )


def _allowed_path(name: str, service: Service, method: str, raw_path: str) -> str:
    path = unquote(raw_path)
    # Servers differ on whether they decode twice, take "\" for "/", or drop what follows ";", so none of it passes.
    if re.search(r"[\\;\x00-\x1f\x7f]|%[0-9a-fA-F]{2}|//|/\.[. ]*(/|$)", path):
        raise Refusal(400, f"A path of the service {name} may not hold dot segments, //, ;, \\ or doubled escapes.")
    if method not in service.methods:
        raise Refusal(405, f"The service {name} does not allow {method}. Add it to services.{name}.methods.")
    if not any(fnmatchcase(path.removeprefix("/"), pattern.removeprefix("/")) for pattern in service.paths):
        raise Refusal(403, f"The service {name} does not allow the path {path[:200]}. Add it to services.{name}.paths.")
    return quote(path, safe="/:@,=+")
