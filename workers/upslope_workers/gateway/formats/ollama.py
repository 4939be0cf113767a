"""Ollama's own API, which its client, LangChain and LiteLLM use in place of the OpenAI routes that it also has."""

from dataclasses import replace

from upslope_workers.gateway.formats.openai import HELLO, INPUT_ONLY
from upslope_workers.gateway.formats.route import Route, inline_part, objects, words
from upslope_workers.gateway.wire import Json, as_list, value_at, with_value

_FIELDS = words(
    "model messages system tools format options stream keep_alive think raw suffix logprobs top_logprobs truncate shift"
)
_CAP = "options.num_predict"


def _normalise(body: Json) -> Json:
    """A reply streams unless the request says otherwise, and a cap below one means no cap."""
    cap = value_at(body, _CAP)
    if isinstance(cap, int) and cap < 1:
        body = with_value(body, _CAP, None)
    return body | {"stream": body.get("stream") is not False}


def _view(body: Json) -> Json:
    rest = dict(body)
    turns = objects(rest.pop("messages", None))
    turns.append({"role": "user", "content": rest.pop("prompt", None), "images": rest.pop("images", None)})
    return rest | {"messages": [_turn(turn) for turn in turns if any(turn[name] for name in turn if name != "role")]}


def _turn(turn: Json) -> Json:
    images = [inline_part("image/*", data) for data in as_list(turn.get("images"))]
    calls = [{"type": "function"} | call for call in objects(turn.get("tool_calls"))]
    return turn | {"content": [turn.get("content"), *images], "images": None, "tool_calls": calls}


CHAT = Route(
    "ollama_chat",
    "ollama",
    "api/chat",
    _FIELDS,
    ("openai", "chat"),
    {"messages": HELLO, "stream": False},
    caps=(_CAP,),
    under_v1=False,
    normalise=_normalise,
    view=_view,
)
EMBED = Route(
    "ollama_embed",
    "ollama",
    "api/embed",
    words("model input truncate options keep_alive dimensions"),
    INPUT_ONLY,
    {"input": "Hello."},
    under_v1=False,
)
ROUTES = (
    CHAT,
    replace(CHAT, name="ollama_generate", path="api/generate", greeting={"prompt": "Hello.", "stream": False}),
    EMBED,
)
