"""Where a model or a service is, and the secret that opens it."""

import asyncio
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
from upslope_workers.gateway.providers import provider_of
from upslope_workers.gateway.providers.base import Signer
from upslope_workers.gateway.wire import decode

# A shorter model key is a placeholder, such as "x" or "EMPTY". Masking it would corrupt replies.
SHORTEST_KEY = 8
PROBE_SECONDS = 15
# AWS quotes the whole request, with its session token, when a signature does not match.
SESSION_TOKEN = re.compile(rb"(?<=x-amz-security-token:)(?:[\w+/=]|\\/)+")


@dataclass(frozen=True)
class Upstream:
    """`label` names it to people. `variable` is the environment variable that `secret` comes from.

    One with a `signer` has no secret of its own.
    """

    label: str
    address: str
    variable: str | None = None
    secret: str = field(default="", repr=False)
    masked: bool = True
    signer: Signer | None = field(default=None, repr=False, compare=False)

    async def signed(self, headers: Mapping[str, str], method: str, url: URL, body: bytes) -> Mapping[str, str]:
        """A signature expires, so it is made just before a request is sent. Raises AccountError if it cannot be."""
        if self.signer is None:
            return headers
        return {**headers, **await asyncio.to_thread(self.signer, method, str(url), body)}

    def scrub(self, content: bytes) -> bytes:
        for spelling in self._spellings:
            content = content.replace(spelling, b"[secret]")
        return SESSION_TOKEN.sub(b"[secret]", content) if self.signer else content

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
    """Raises InputError for a missing key or secret, or a model that may cost money and has no known price."""
    for spec in models:
        if spec.provider != "local":
            model_upstream(spec)
        check_price(spec)
    for name, service in services.items():
        service_upstream(name, service)


def check_price(spec: ModelSpec) -> None:
    """Raises InputError if the model may cost money and has no known price."""
    if not spec.price and provider_of(spec).may_charge():
        from upslope_workers.gateway.pricing import Pricing

        Pricing(spec)


def model_upstream(spec: ModelSpec) -> Upstream:
    provider = provider_of(spec)
    address, variables = provider.address(), " or ".join(provider.address_variables)
    if not address:
        raise InputError(f"{spec.name} has no address. Set {variables}, or give it a base_url.", key=spec.name)
    _check_address(address, f"The base_url of {spec.name}" if spec.base_url else variables, spec.name)
    if signer := provider.signer():
        return Upstream(spec.name, address, signer=signer)
    variable = provider.key_variable()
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


async def probe(session: aiohttp.ClientSession, spec: ModelSpec, upstream: Upstream) -> dict[str, int | None]:
    """Makes a free call, and returns the models that the upstream lists, with their context windows if it gives them.

    Raises InputError if it is unreachable or refuses the key.
    """
    provider = provider_of(spec)
    url = URL(f"{upstream.address}/{provider.probe_path}")
    try:
        async with session.get(
            url,
            headers=await upstream.signed(provider.headers(upstream.secret, None, {}), "GET", url, b""),
            proxy=upstream.proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=PROBE_SECONDS),
        ) as response:
            reply = await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise InputError(
            f"{spec.name} cannot be reached at {upstream.address} ({describe(error)}). "
            "Start the server, or correct its address.",
            key=spec.name,
        ) from None
    if provider.refuses_key(response.status, response.headers, reply):
        raise InputError(refused_key(upstream), key=spec.name)
    return provider.listed(decode(reply)) if response.status == 200 else {}


def refused_key(upstream: Upstream) -> str:
    """The upstream's own words are left out, because they quote part of the key."""
    place = f"{upstream.label} at {upstream.address}"
    if upstream.signer:
        return f"{place} refuses the credentials that it was called with. Renew them, or set others."
    return f"{place} refuses the key in {upstream.variable}. Set it to a valid key."


def describe(error: BaseException) -> str:
    """Not the error's own text, which may hold a URL with a secret in it."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return "its TLS handshake or certificate failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "no connection could be made"
    return "the connection broke"
