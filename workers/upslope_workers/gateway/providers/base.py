"""The interface of a provider. Its defaults are those of a server that speaks OpenAI's format."""

import ipaddress
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, urlsplit

from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.attachments import Attachment, ImageTokens
from upslope_workers.gateway.formats import Route
from upslope_workers.gateway.formats.route import Api, objects
from upslope_workers.gateway.wire import Json, value_at

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI
    from pydantic_ai.models import Model

    from upslope_workers.gateway.pricing import Pricing

# Our own clients reach the gateway by its socket, so the host in their addresses means nothing.
GATEWAY = "http://gateway"
PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc")

# Takes a request's method, URL and body, and returns the headers that authenticate it at this moment. It may block.
Signer = Callable[[str, str, bytes], Mapping[str, str]]


@dataclass(frozen=True)
class Connection:
    """How Upslope's own calls reach the gateway. The gateway owns time limits and retries, so no SDK gets either."""

    socket: Path
    token: str
    http: "httpx2.AsyncClient"

    @property
    def options(self) -> dict[str, Any]:
        """For the clients of OpenAI's and Anthropic's SDKs."""
        return {"api_key": self.token, "http_client": self.http, "max_retries": 0, "timeout": None}

    def openai_client(self) -> "AsyncOpenAI":
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=f"{GATEWAY}/v1", **self.options)


class Provider(ABC):
    """Everything that differs between vendors, for one model. A provider's SDK is imported only where it is used."""

    # The formats in which the model can be called.
    apis: ClassVar[tuple[Api, ...]] = ("openai", "anthropic")
    # Where its address and key come from, when the model has no `base_url` or `api_key_env`.
    address_variables: ClassVar[tuple[str, ...]] = ()
    default_address: ClassVar[str] = ""
    key_variables: ClassVar[tuple[str, ...]] = ()
    # Variables that would lead its clients past the gateway, so that no sandbox gets them.
    withheld_variables: ClassVar[tuple[str, ...]] = ()
    # Its name in genai-prices.
    price_list: ClassVar[str | None] = None
    # The field that takes the cap which the gateway adds to a chat completion.
    chat_cap: ClassVar[str] = "max_tokens"
    # Request fields that only this provider has, and that add nothing to the price.
    extra_fields: ClassVar[frozenset[str]] = frozenset()
    # A GET below the address that is free and needs the key.
    probe_path: ClassVar[str] = "models"

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    # Reaching the upstream

    def address(self) -> str:
        """The address that paths are added to. Empty if none is set."""
        return (self.spec.base_url or first_set(self.address_variables) or self.default_address).rstrip("/")

    def key_variable(self) -> str:
        names = (self.spec.api_key_env,) if self.spec.api_key_env else self.key_variables
        return next((name for name in names if os.environ.get(name, "").strip()), names[0])

    def signer(self) -> Signer | None:
        """What authenticates calls when there is no key. Raises InputError if it lacks its own credentials."""
        return None

    def url(self, address: str, route: Route, given: Mapping[str, str]) -> str:
        """`given` are the caller's headers, with Azure's `api-version` from its query."""
        base = address if route.under_v1 else address.removesuffix("/v1")
        return f"{base}/{route.path.format(model=quote(self.spec.model, safe=''))}"

    def headers(self, key: str, route: Route | None, given: Mapping[str, str]) -> dict[str, str]:
        """Of the caller's headers, only those that select an API version go on. A probe has no route."""
        headers = {name: given[name] for name in ("anthropic-version", "anthropic-beta") if name in given}
        return headers | ({"authorization": f"Bearer {key}"} if key else {})

    def refuses_key(self, status: int, headers: Mapping[str, str], reply: bytes) -> bool:
        """Reads the probe's reply. A restricted key may be good for calls and still lack the scope to list models."""
        return status == 401 and b"scopes" not in reply

    def listed(self, probed: Json) -> dict[str, int | None]:
        """The models in the probe's reply, each with its context window if that is given. Empty if it is not a list."""
        models = [] if probed.get("has_more") else objects(probed.get("data"))
        return {str(each.get("id")): positive(each.get("max_model_len")) for each in models}

    # Bounding a call

    def may_charge(self) -> bool:
        """Whether calls may cost money, so that the model needs a price."""
        has_key = bool(self.spec.api_key_env or first_set(self.key_variables))
        return self.spec.hosted or has_key or is_public(self.address())

    def image_tokens(self) -> ImageTokens:
        # This model bills an image as 33 times as many tokens as its siblings do.
        return ImageTokens(least=ImageTokens.most) if "gpt-4o-mini" in self.spec.model else ImageTokens()

    def thinking_tokens(self, route: Route, body: Json) -> int:
        """The room for reasoning that a request asks for, which a cap must leave."""
        return max((positive(value_at(body, path)) or 0 for path in route.thinking), default=0)

    def count_request(self, attachment: Attachment) -> tuple[Route, Json] | None:
        """A free call whose reply gives the tokens in a file or a text, if the provider has one."""
        return None

    def adapt(self, route: Route, body: Json, pricing: "Pricing") -> Json:
        """Adds the settings without which this provider might charge more than the reservation."""
        return body

    # Calling it through the gateway

    def variables(self, gateway_url: str, token: str) -> dict[str, str]:
        """What makes this provider's clients in a sandbox call the gateway, besides OpenAI's and Anthropic's."""
        return {}

    @abstractmethod
    def client(self, connection: Connection) -> "Model":
        """The model for the search's own calls."""


def first_set(variables: tuple[str, ...]) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")


def positive(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None


def is_public(address: str) -> bool:
    """Goes by the address as it is written, so that the answer is the same on every host."""
    try:
        host = urlsplit(address).hostname or ""
    except ValueError:
        return True
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.rstrip(".").endswith(PRIVATE_SUFFIXES)


def with_max_tokens(body: Json) -> Json:
    """For a server that ignores `max_completion_tokens`, and would write without limit."""
    rest = {name: value for name, value in body.items() if name != "max_completion_tokens"}
    return rest | {"max_tokens": body["max_completion_tokens"]} if "max_completion_tokens" in body else body
