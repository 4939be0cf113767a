"""The most tokens that a prompt can come to, without a tokeniser.

No token is shorter than a byte, so a prompt's size in bytes bounds it. That is about four times too high, so a
conversation that has been sent before is taken at the upstream's own count, and only its new turns in bytes.
Images, files and very long texts count as `attachments` has measured them.
"""

import hashlib
import json
import re
import unicodedata
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from upslope_workers.gateway.attachments import Attachment, Sizes
from upslope_workers.gateway.features import contents_of
from upslope_workers.gateway.formats import Route
from upslope_workers.gateway.wire import Json, as_list

# Text that an upstream adds: a chat template with its default system prompt, and its instructions on tools.
TEMPLATE_TOKENS = 512
TOOL_USE_TOKENS = 1_024
TOKENS_PER_INPUT = 64
REMEMBERED_PROMPTS = 20_000

# Agents move this marker to the last turn on each call, which does not make it another conversation.
_CACHE_MARKER = re.compile(rb'"cache_control":\{(?:"ttl":"(?:5m|1h)",)?"type":"ephemeral"\},?')


@dataclass(frozen=True)
class Bound:
    """`fingerprint` names the prompt, or is empty if nothing can be learnt from it. `features` are in its turns."""

    tokens: int
    fingerprint: bytes
    features: frozenset[str]


class Bounds:
    """For one model. `window` is the longest prompt that it takes, if that is known. A `body` is a request's view."""

    def __init__(self, window: int | None, sizes: Sizes) -> None:
        self._window = window
        self._sizes = sizes
        self._counted: OrderedDict[bytes, int] = OrderedDict()

    def of(self, route: Route, body: Json) -> Bound:
        if not route.caps:
            return self._of_inputs(body)
        settings = {name: value for name, value in body.items() if name != route.turns and name not in route.caps}
        chain = hashlib.sha256(route.name.encode())
        features: set[str] = set()
        tokens = _hidden_tokens(body)
        markers = 0
        for turn in (settings, *as_list(body.get(route.turns))):
            text = _spelled(turn)
            size, found = self._size(text, [body.get("system"), body.get("instructions")] if turn is settings else turn)
            features |= found
            unmarked = _CACHE_MARKER.sub(b"", text)
            markers += len(text) - len(unmarked)
            chain.update(unmarked)
            counted = self._counted.get(chain.digest())
            tokens = tokens + size if counted is None else counted + markers + TEMPLATE_TOKENS
        # Where the upstream may drop turns, its count is not that of the whole prompt.
        trimmed = body.get("context_management") or body.get("truncation") == "auto"
        tokens = min(tokens, self._window or tokens)
        return Bound(tokens, b"" if trimmed else chain.digest(), frozenset(features))

    def learn(self, bound: Bound, input_tokens: int) -> None:
        if bound.fingerprint and input_tokens:
            self._counted[bound.fingerprint] = input_tokens
        if len(self._counted) > REMEMBERED_PROMPTS:
            self._counted.popitem(last=False)

    def _of_inputs(self, body: Json) -> Bound:
        """Each input has special tokens of its own, and a query is read again with each document."""
        queries = [body.get(name) for name in ("query", "queries", "text_1") if name in body]
        inputs = [part for name in ("input", "documents", "text_2") for part in as_list(body.get(name))]
        count = sum(not isinstance(part, int) for part in inputs)
        tokens, features = self._size(_spelled(body), [queries, inputs, body.get("messages"), body.get("system")])
        each = TOKENS_PER_INPUT + (self._size(_spelled(queries), queries)[0] if queries else 0)
        return Bound(TEMPLATE_TOKENS + tokens + count * each, b"", frozenset(features))

    def _size(self, text: bytes, parts: Any) -> tuple[int, set[str]]:
        contents = contents_of(parts)
        media = sum(map(self._sizes.correction, contents.attachments))
        # Some tokenisers normalise first, which can lengthen a text.
        normal = text if text.isascii() else unicodedata.normalize("NFKC", text.decode()).encode()
        return max(len(text), len(normal)) + media, contents.features


def attachments_in(route: Route, body: Json) -> list[Attachment]:
    return contents_of([body.get(name) for name in ("system", "instructions", route.turns)]).attachments


def _hidden_tokens(body: Json) -> int:
    tools = as_list(body.get("tools") or body.get("functions"))
    # A tool that the vendor defines, such as its text editor, brings a description that the request does not show.
    built_in = sum(isinstance(tool, dict) and tool.get("type") not in (None, "function", "custom") for tool in tools)
    structured = any(body.get(name) for name in ("response_format", "text", "output_config", "output_format"))
    return TEMPLATE_TOKENS + TOOL_USE_TOKENS * (bool(tools) + built_in + structured)


def _spelled(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode(
        errors="backslashreplace"
    )
