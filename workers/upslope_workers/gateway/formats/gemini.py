"""Google's Gemini API."""

import re
from dataclasses import replace
from typing import Any

from upslope_workers.gateway.formats.openai import INPUT_ONLY
from upslope_workers.gateway.formats.route import Route, inline_part, objects, words
from upslope_workers.gateway.wire import Json, as_list, as_object

_FIELDS = words(
    "messages system tools toolConfig safetySettings labels service_tier modalities cacheControl response_format "
    "temperature topP topK candidateCount maxOutputTokens stopSequences responseLogprobs logprobs presencePenalty "
    "frequencyPenalty seed responseMimeType mediaResolution thinkingConfig"
)
_EMBEDDING_FIELDS = words("input model taskType title outputDimensionality embedContentConfig")
_SCHEMAS = ("responseSchema", "responseJsonSchema")
# The keys inside these belong to the caller, so they keep their spelling.
_OPAQUE = frozenset((*_SCHEMAS, "functionDeclarations", "args", "response", "labels", "partMetadata"))
_PART_SETTINGS = words("text thought thoughtSignature mediaResolution partMetadata")
_HELLO = {"role": "user", "parts": [{"text": "Hello."}]}


def _in_camel_case(value: Any) -> Any:
    """The API reads `max_output_tokens` as `maxOutputTokens`, so a check of one spelling would miss the other."""
    if isinstance(value, list):
        return [_in_camel_case(each) for each in value]
    if not isinstance(value, dict):
        return value
    renamed = {re.sub("_([a-z])", lambda found: found[1].upper(), name): each for name, each in value.items()}
    return {name: each if name in _OPAQUE else _in_camel_case(each) for name, each in renamed.items()}


def _view(body: Json) -> Json:
    is_wrapped = body.keys() == {"generateContentRequest"}  # As a request to count tokens may be.
    rest = dict(as_object(body["generateContentRequest"]) if is_wrapped else body)
    rest.pop("model", None)
    settings = dict(as_object(rest.pop("generationConfig", None)))
    restated = {
        "system": _parts(rest.pop("systemInstruction", None)),
        "messages": [
            {"role": turn.get("role", "user"), "content": _parts(turn)} for turn in objects(rest.pop("contents", None))
        ],
        "tools": [
            {"type": "function" if kind == "functionDeclarations" else kind, "definition": definition}
            for tool in objects(rest.pop("tools", None))
            for kind, definition in tool.items()
        ],
        "modalities": [str(kind).lower() for kind in as_list(settings.pop("responseModalities", None))],
        "response_format": [settings.pop(name) for name in _SCHEMAS if name in settings],
        "service_tier": rest.pop("serviceTier", None),
    }
    return rest | settings | restated


def _parts(content: Any) -> list[Json]:
    return [viewed for part in objects(as_object(content).get("parts")) for viewed in _part(part)]


def _part(part: Json) -> list[Json]:
    viewed = []
    if "text" in part or "thoughtSignature" in part:
        kind, field = ("thinking", "thinking") if part.get("thought") else ("text", "text")
        viewed.append({"type": kind, field: part.get("text"), "signature": part.get("thoughtSignature")})
    for name in part:
        value = as_object(part[name])
        if name == "inlineData":
            viewed.append(inline_part(value.get("mimeType"), value.get("data")))
        elif name == "fileData":
            viewed.append({"type": "document", "source": {"url": str(value.get("fileUri"))}})
        elif name == "functionCall":
            viewed.append({"type": "tool_use", "name": value.get("name"), "input": value.get("args")})
        elif name == "functionResponse":
            result = {"type": "text", "text": str(value.get("response"))}
            viewed.append({"type": "tool_result", "name": value.get("name"), "content": [result, *_parts(value)]})
        elif name not in _PART_SETTINGS:
            viewed.append({"type": name, "value": part[name]})
    return viewed


def _embedding_view(body: Json) -> Json:
    requests = objects(body.get("requests", body))
    settings = {name: value for request in requests for name, value in request.items() if name != "content"}
    titles = [request["title"] for request in requests if request.get("title")]
    return settings | {"input": [*titles, *(part for request in requests for part in _parts(request.get("content")))]}


GENERATE = Route(
    "generate",
    "gemini",
    "models/{model}:generateContent",
    _FIELDS,
    ("google", "default"),
    {"contents": [_HELLO]},
    caps=("generationConfig.maxOutputTokens",),
    choices="generationConfig.candidateCount",
    thinking=("generationConfig.thinkingConfig.thinkingBudget",),
    normalise=_in_camel_case,
    view=_view,
)
COUNT = replace(GENERATE, name="count_content", path="models/{model}:countTokens", usage=None, caps=())
EMBED = Route(
    "embed_content",
    "gemini",
    "models/{model}:embedContent",
    _EMBEDDING_FIELDS,
    INPUT_ONLY,
    {"content": _HELLO},
    normalise=_in_camel_case,
    view=_embedding_view,
)
ROUTES = (
    GENERATE,
    replace(GENERATE, name="generate_stream", path="models/{model}:streamGenerateContent", always_streams=True),
    COUNT,
    EMBED,
    replace(EMBED, name="embed_batch", path="models/{model}:batchEmbedContents", greeting={"requests": []}),
)
