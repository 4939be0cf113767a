"""The exact request that goes upstream, with its worst cost, and how a call to a service becomes one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlencode

from yarl import URL

from upslope_evidence.ledger import NANODOLLARS_PER_USD
from upslope_evidence.ledger_rules import Limits
from upslope_evidence.model_spec import Service
from upslope_workers.gateway.caps import Cap
from upslope_workers.gateway.upstream import Upstream, service_upstream
from upslope_workers.gateway.wire import Json, Metered, Refusal

SERVICE_ROUTE = "service"


@dataclass(frozen=True)
class Order:
    """`identity` is equal for calls that are the same, `recorded` is what is kept, and `queue` names shared limits.

    `meter` prices a reply, if it says what it used. `learn` takes the prompt's tokens, to bound later calls tightly.
    `greeting` makes a tiny, harmless call to the same model, whose outcome shows whether the model answers at all.
    `output_nanodollars` is the part of the worst cost that a reply of no length would save.
    `cap` is the output cap, if the gateway chose it. `resized` then takes an attempt's status, reply and output tokens,
    and returns the order to send instead if the cap was too small or too large.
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
    output_nanodollars: int = 0
    cap: Cap | None = None
    resized: "Callable[[int, bytes, int | None], Order | None] | None" = None

    @property
    def holds_stream(self) -> bool:
        """Whether a streamed reply is kept from the caller until it is whole."""
        return self.cap is not None and not self.cap.is_live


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
