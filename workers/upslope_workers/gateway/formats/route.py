"""What the gateway needs to know of an endpoint in order to bound, meter and record its calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from upslope_workers.gateway.wire import Json, as_list, as_object, value_at, with_value

Api = Literal["openai", "anthropic", "gemini", "bedrock", "ollama"]


def unchanged(body: Json) -> Json:
    return body


@dataclass(frozen=True)
class Route:
    """One endpoint. A field's name may be a dotted path.

    - `path` is below the upstream's address. If it holds `{model}`, the body does not name the model.
    - `fields` are those that a request may have. Any other is a feature that the model must allow.
    - `usage` is the provider and API flavour under which genai-prices reads the reply. None: the call is free.
    - `caps` limit the reply's length, `choices` asks for several replies, and `thinking` for a reasoning budget.
    - `normalise` gives each field one spelling. Its result is what is sent.
    - `view` restates a request as `system`, `tools` and `turns` with typed parts, as OpenAI and Anthropic write them.
      It is only for inspection, and must keep all of the request's text.
    - `greeting` is the smallest valid request.
    """

    name: str
    api: Api
    path: str
    fields: frozenset[str]
    usage: tuple[str, str] | None
    greeting: Json
    turns: str = "messages"
    caps: tuple[str, ...] = ()
    choices: str = "n"
    thinking: tuple[str, ...] = ()
    requires_cap: bool = False
    always_streams: bool = False
    under_v1: bool = True
    normalise: Callable[[Json], Json] = unchanged
    view: Callable[[Json], Json] = unchanged

    def __hash__(self) -> int:
        return hash(self.name)

    def streams(self, body: Json) -> bool:
        return self.always_streams or bool(body.get("stream"))

    def caps_in(self, body: Json) -> dict[str, Any]:
        return {cap: value for cap in self.caps if (value := value_at(body, cap)) is not None}

    def without_caps(self, body: Json) -> Json:
        for cap in self.caps:
            body = with_value(body, cap, None)
        return body


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def objects(value: Any) -> list[Json]:
    return [as_object(each) for each in as_list(value)]


def inline_part(media_type: Any, data: Any) -> Json:
    """An image or file whose bytes are in the request, as a part of a view."""
    kind = str(media_type).partition("/")[0]
    kind = {"image": "image", "audio": "input_audio", "video": "video"}.get(kind, "document")
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}
