"""Where a model or a service is, and the secret that opens it."""

import json
import os
import re
import urllib.request
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote, quote_plus

import aiohttp
from yarl import URL

from upslope_evidence.errors import InputError
from upslope_evidence.model_spec import ModelSpec, Service

VENDOR_ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
ANTHROPIC_VERSION = "2023-06-01"
# A shorter model key is a placeholder, such as "x" or "EMPTY". Masking it would corrupt replies.
SHORTEST_KEY = 8
PROBE_SECONDS = 15


@dataclass(frozen=True)
class Upstream:
    """`label` names it to people. `variable` is the environment variable that `secret` comes from."""

    label: str
    address: str
    variable: str | None = None
    secret: str = field(default="", repr=False)
    masked: bool = True

    def scrub(self, content: bytes) -> bytes:
        for spelling in self._spellings:
            content = content.replace(spelling, b"[secret]")
        return content

    @cached_property
    def _spellings(self) -> list[bytes]:
        if not (self.secret and self.masked):
            return []
        escaped = json.dumps(self.secret)[1:-1]
        in_urls = (quote(self.secret), quote(self.secret, safe=""), quote_plus(self.secret))
        spellings = {self.secret, escaped, escaped.replace("/", "\\/"), *in_urls}
        return sorted((spelling.encode() for spelling in spellings), key=len, reverse=True)

    @cached_property
    def proxy(self) -> str | None:
        """Looked up once here, because aiohttp's `trust_env` would do it on a thread for each call."""
        url = URL(self.address)
        if url.host in ("127.0.0.1", "::1", "localhost") or urllib.request.proxy_bypass(url.host or ""):
            return None
        return urllib.request.getproxies().get(url.scheme)


def check_access(models: Iterable[ModelSpec], services: Mapping[str, Service]) -> None:
    """Raises InputError for a missing key or secret, or a hosted model with no known price. Makes no call."""
    for spec in models:
        if spec.provider != "local":
            model_upstream(spec)
        if spec.hosted:
            from upslope_workers.gateway.pricing import Pricing

            Pricing(spec)
    for name, service in services.items():
        service_upstream(name, service)


def model_upstream(spec: ModelSpec) -> Upstream:
    """Its address is an OpenAI-style base, which for Anthropic means with /v1."""
    prefix = spec.provider.upper()
    address = (spec.base_url or os.environ.get(f"{prefix}_BASE_URL") or VENDOR_ADDRESSES[spec.provider]).rstrip("/")
    _check_address(address, f"The base_url of {spec.name}" if spec.base_url else f"{prefix}_BASE_URL", spec.name)
    if spec.provider == "anthropic":
        address = address.removesuffix("/v1") + "/v1"
    variable = spec.api_key_env or f"{prefix}_API_KEY"
    key = _secret(variable, spec.name, spec.name, required=spec.hosted or bool(spec.api_key_env))
    return Upstream(spec.name, address, variable, key, masked=len(key) >= SHORTEST_KEY)


def service_upstream(name: str, service: Service) -> Upstream:
    label, key = f"service {name}", f"services.{name}"
    _check_address(service.url, f"The url of {label}", key)
    if not service.secret_env:
        return Upstream(label, service.url.rstrip("/"))
    if not service.query and not re.fullmatch(r"[\w-]+:.*\{secret\}.*", service.header):
        raise InputError(f'The header of {label} must look like "X-Api-Key: {{secret}}".', key=key)
    secret = _secret(service.secret_env, f"The {label}", key, required=True)
    return Upstream(label, service.url.rstrip("/"), service.secret_env, secret)


def _check_address(address: str, source: str, key: str) -> None:
    with suppress(ValueError):
        url = URL(address)
        if url.scheme in ("http", "https") and url.host and url.port and not (url.user or url.password or url.query):
            return
    raise InputError(f"{source} is not a plain address. Write it as http(s)://HOST[:PORT][/PATH].", key=key)


def _secret(variable: str, owner: str, key: str, *, required: bool) -> str:
    secret = os.environ.get(variable, "").strip()
    if required and not secret:
        raise InputError(f"{owner} needs a key, and {variable} is not set. Set it: export {variable}=...", key=key)
    if not (secret.isascii() and secret.isprintable()):
        raise InputError(f"{variable} holds a line break or another character that no key has. Set it again.", key=key)
    return secret


def model_headers(spec: ModelSpec, upstream: Upstream, given: Mapping[str, str]) -> dict[str, str]:
    """`given` are the caller's headers, of which only those that select an API version go on."""
    headers = {name: given[name] for name in ("anthropic-version", "anthropic-beta") if name in given}
    if spec.provider == "anthropic":
        headers.setdefault("anthropic-version", ANTHROPIC_VERSION)
        if headers["anthropic-version"] == ANTHROPIC_VERSION:  # Later versions take a bearer token.
            return headers | {"x-api-key": upstream.secret}
    return headers | ({"authorization": f"Bearer {upstream.secret}"} if upstream.secret else {})


async def probe(session: aiohttp.ClientSession, spec: ModelSpec, upstream: Upstream) -> None:
    """Lists the upstream's models, which is free. Raises InputError if it is unreachable or refuses the key."""
    try:
        async with session.get(
            f"{upstream.address}/models",
            headers=model_headers(spec, upstream, {}),
            proxy=upstream.proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=PROBE_SECONDS),
        ) as response:
            # A restricted key may be good for calls and still lack the scope to list models.
            refused = response.status == 401 and b"scopes" not in await response.content.read(4096)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise InputError(
            f"{spec.name} cannot be reached at {upstream.address} ({describe(error)}). "
            "Start the server, or correct its address.",
            key=spec.name,
        ) from None
    if refused:
        raise InputError(refused_key(upstream), key=spec.name)


def refused_key(upstream: Upstream) -> str:
    """The upstream's own words are left out, because they quote part of the key."""
    return f"{upstream.label} at {upstream.address} refuses the key in {upstream.variable}. Set it to a valid key."


def describe(error: BaseException) -> str:
    """Not the error's own text, which may hold a URL with a secret in it."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return "its TLS handshake or certificate failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "no connection could be made"
    return "the connection broke"
